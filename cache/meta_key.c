/*
 * Encodes keys, for the real RocksDB and the fake alike. The numbers are big-endian so that they sort as
 * bytes.
 */
#include <endian.h>
#include <string.h>

#include "cache/meta.h"

struct meta_key meta_key_of(enum meta_space space, uint64_t a, uint64_t b, uint64_t c)
{
	uint64_t parts[] = { htobe64(a), htobe64(b), htobe64(c) };
	struct meta_key key = { { (uint8_t)space } };

	memcpy(key.bytes + 1, parts, sizeof(parts));
	return key;
}
