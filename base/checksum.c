/* Picks the fastest build of XXH3 that the library and the CPU offer. */
#include "base/checksum.h"

#include <string.h>
#include <xxhash.h>

/* These choose the vector unit at run time. They are weak because not every libxxhash has them. */
__attribute__((weak)) XXH64_hash_t XXH3_64bits_dispatch(const void *data, size_t len);
__attribute__((weak)) XXH64_hash_t XXH3_64bits_withSeed_dispatch(const void *data, size_t len,
								 XXH64_hash_t seed);

uint64_t checksum(const void *data, size_t len)
{
	return (XXH3_64bits_dispatch ?: XXH3_64bits)(data, len);
}

uint64_t checksum_copy(void *to, const void *from, void *displaced, const void *upcoming)
{
	if (__builtin_cpu_supports("avx2"))
		return checksum_copy_avx2(to, from, displaced, upcoming ? upcoming : to);
	if (displaced)
		memcpy(displaced, to, CHECKSUM_COPY_BYTES);
	return checksum(memcpy(to, from, CHECKSUM_COPY_BYTES), CHECKSUM_COPY_BYTES);
}

uint64_t checksum_seeded(const void *data, size_t len, uint64_t seed)
{
	return (XXH3_64bits_withSeed_dispatch ?: XXH3_64bits_withSeed)(data, len, seed);
}
