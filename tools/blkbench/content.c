/* Each word is a hash of its position and the stamp, so misplaced, stale and torn data are all detected. */
#include "tools/blkbench/content.h"

#include "base/table.h"

static uint64_t word_at(uint64_t key, size_t index)
{
	return hash_u64(key + index);
}

static uint64_t key_of(uint64_t offset_bytes, uint64_t stamp)
{
	return hash_u64(hash_u64(offset_bytes + 1) ^ stamp);
}

void content_fill(void *out, size_t len, uint64_t offset_bytes, uint64_t stamp)
{
	uint64_t *words = out, key = key_of(offset_bytes, stamp);

	words[0] = stamp;
	for (size_t i = 1; i < len / sizeof(*words); i++)
		words[i] = word_at(key, i);
}

uint64_t content_stamp(const void *data)
{
	return *(const uint64_t *)data;
}

size_t content_check(const void *data, size_t len, uint64_t offset_bytes, uint64_t stamp)
{
	const uint64_t *words = data;
	uint64_t key = key_of(offset_bytes, stamp);

	if (words[0] != stamp)
		return 0;
	for (size_t i = 1; i < len / sizeof(*words); i++) {
		if (words[i] != word_at(key, i))
			return i * sizeof(*words);
	}
	return len;
}
