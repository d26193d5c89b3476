#include "base/checksum.h"

#include <xxhash.h>

/* Turns the calls below into their run-time dispatch. */
#include <xxh_x86dispatch.h>

uint64_t checksum(const void *data, size_t len)
{
	return XXH3_64bits(data, len);
}

uint64_t checksum_streaming(const void *data, size_t len)
{
	return __builtin_cpu_supports("avx2") ? checksum_prefetching_avx2(data, len) : checksum(data, len);
}

uint64_t checksum_seeded(const void *data, size_t len, uint64_t seed)
{
	return XXH3_64bits_withSeed(data, len, seed);
}
