/* XXH3, on the widest vector unit that the CPU has. The values are stored, so they never change. */
#pragma once

#include "base/util.h"

uint64_t checksum(const void *data, size_t len);
uint64_t checksum_seeded(const void *data, size_t len, uint64_t seed);
/* The same as checksum, and quicker for a caller that will want the following 4 KiB next. */
uint64_t checksum_streaming(const void *data, size_t len);
/* For checksum_streaming alone, which knows whether the CPU can run it. */
uint64_t checksum_prefetching_avx2(const void *data, size_t len);
