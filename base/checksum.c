/* Picks the fastest build of XXH3 that the library and the CPU offer. */
#include "base/checksum.h"

#include <xxhash.h>

/* These choose the vector unit at run time. They are weak because not every libxxhash has them. */
__attribute__((weak)) XXH64_hash_t XXH3_64bits_dispatch(const void *data, size_t len);
__attribute__((weak)) XXH64_hash_t XXH3_64bits_withSeed_dispatch(const void *data, size_t len,
								 XXH64_hash_t seed);

uint64_t checksum(const void *data, size_t len)
{
	return (XXH3_64bits_dispatch ?: XXH3_64bits)(data, len);
}

uint64_t checksum_streaming(const void *data, size_t len)
{
	return __builtin_cpu_supports("avx2") ? checksum_prefetching_avx2(data, len) : checksum(data, len);
}

uint64_t checksum_seeded(const void *data, size_t len, uint64_t seed)
{
	return (XXH3_64bits_withSeed_dispatch ?: XXH3_64bits_withSeed)(data, len, seed);
}
