/*
 * A build of XXH3 that prefetches the next block, a cache line at a time, while it sums the current one. The
 * processor's own prefetcher stops at the end of a page. Only this file is compiled for AVX2.
 */
#include "base/checksum.h"

#define XXH_INLINE_ALL
#define XXH_PREFETCH_DIST 4096
#include <xxhash.h>

uint64_t checksum_prefetching_avx2(const void *data, size_t len)
{
	return XXH3_64bits(data, len);
}
