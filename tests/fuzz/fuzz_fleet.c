/*
 * Fuzzes the parsers of peers' messages and of hot sets' lists. What they accept must mean the same after it
 * is encoded and decoded again.
 */
#include "base/check.h"
#include "blkd/pack/peer_wire.h"
#include "blkd/schema/hot_set.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static struct buf with_magic(const char *magic, const uint8_t *data, size_t len)
{
	struct buf bytes = { 0 };

	buf_put(&bytes, magic, 4);
	if (len)
		buf_put(&bytes, data, len);
	return bytes;
}

static void try_question(const uint8_t *data, size_t len)
{
	AUTO_BUF struct buf bytes = with_magic("BKQ1", data, len), encoded = { 0 };
	struct peer_question question, again = { 0 };

	if (question_decode(reader_of(bytes.data, bytes.len), &question, NULL) == 0) {
		question_encode(&encoded, &question);
		ASSERT(question_decode(reader_of(encoded.data, encoded.len), &again, NULL) == 0);
		ASSERT(again.wants.len == question.wants.len && again.wants.len <= PEER_BLOCKS_MAX);
	}
	for (size_t i = 0; i < again.wants.len; i++)
		ASSERT(want_covers(&again.wants.items[i], question.wants.items[i].ptr.addr));
	free(question.wants.items);
	free(again.wants.items);
}

static void try_answer(const uint8_t *data, size_t len)
{
	AUTO_BUF struct buf bytes = with_magic("BKA1", data, len);
	struct reader parts[3];
	uint64_t id;

	if (answer_decode(reader_of(bytes.data, bytes.len), &id, parts, ARRAY_LEN(parts)))
		ASSERT(parts[2].at + parts[2].left == bytes.data + bytes.len);
}

static void try_hot_list(const uint8_t *data, size_t len)
{
	AUTO_BUF struct buf bytes = with_magic("BKT1", data, len), encoded = { 0 };
	AUTO_HOT_SET struct hot_set set = { 0 }, again = { 0 };

	vec_push(&set.bundles, (struct hot_bundle){ 0 });
	vec_push(&again.bundles, (struct hot_bundle){ 0 });
	if (!hot_list_decode(reader_of(bytes.data, bytes.len), &set))
		return;
	hot_list_encode(&encoded, &set);
	ASSERT(hot_list_decode(reader_of(encoded.data, encoded.len), &again));
	ASSERT(again.entries.len == set.entries.len);
	for (size_t i = 0; i < set.entries.len; i++)
		ASSERT(addr_equal(again.entries.items[i].addr, set.entries.items[i].addr));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	try_question(data, len);
	try_answer(data, len);
	try_hot_list(data, len);
	return 0;
}
