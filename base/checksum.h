/* XXH3, on the widest vector unit that the CPU has. The values are stored, so they never change. */
#pragma once

#include "base/util.h"

uint64_t checksum(const void *data, size_t len);
uint64_t checksum_seeded(const void *data, size_t len, uint64_t seed);
