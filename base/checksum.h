/* Checksums, with XXH3. The values are stored on disk and in the store, so they must never change. */
#pragma once

#include "base/util.h"

uint64_t checksum(const void *data, size_t len);
uint64_t checksum_seeded(const void *data, size_t len, uint64_t seed);
/* The same value as checksum. It prefetches the next 4 KiB, which speeds up a run of adjacent blocks. */
uint64_t checksum_streaming(const void *data, size_t len);
/* Only checksum_streaming may call this, because it first checks that the CPU has AVX2. */
uint64_t checksum_prefetching_avx2(const void *data, size_t len);
