#include "base/checksum.h"

#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h> /* turns the calls below into their run-time dispatch */
#endif

uint64_t checksum(const void *data, size_t len)
{
	return XXH3_64bits(data, len);
}

uint64_t checksum_seeded(const void *data, size_t len, uint64_t seed)
{
	return XXH3_64bits_withSeed(data, len, seed);
}
