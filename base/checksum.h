/* Checksums, with XXH3. The values are stored on disk and in the store, so they must never change. */
#pragma once

#include "base/util.h"

uint64_t checksum(const void *data, size_t len);
uint64_t checksum_seeded(const void *data, size_t len, uint64_t seed);

enum {
	CHECKSUM_COPY_BYTES = 4096
};

/*
 * Copies one block of CHECKSUM_COPY_BYTES, and returns the checksum of the copy, even if another thread
 * changes the source meanwhile. Two more things can overlap with that, in the same pass; either pointer may
 * be NULL:
 *
 * - What `to` held before goes to `displaced`. So a run of blocks can pass through one private buffer, and
 *   each leaves it only after its checksum has been compared.
 * - The block at `upcoming` is prefetched, since the processor's own prefetcher stops at the end of a page.
 */
uint64_t checksum_copy(void *to, const void *from, void *displaced, const void *upcoming);
/* Only checksum_copy may call this, because it first checks that the CPU has AVX2. */
uint64_t checksum_copy_avx2(uint8_t *to, const uint8_t *from, uint8_t *displaced, const uint8_t *upcoming);
