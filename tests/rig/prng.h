/* Seeded random numbers, so that a failing test can be replayed. */
#pragma once

#include <string.h>

#include "base/table.h"

/* Any state will do: struct prng prng = { seed }. */
struct prng {
	uint64_t state;
};

static inline uint64_t prng_next(struct prng *prng)
{
	prng->state += UINT64_C(0x9e3779b97f4a7c15);
	return hash_u64(prng->state);
}

static inline uint64_t prng_below(struct prng *prng, uint64_t limit)
{
	return prng_next(prng) % limit;
}

static inline bool prng_one_in(struct prng *prng, uint64_t count)
{
	return prng_below(prng, count) == 0;
}

/* Left uninstrumented, as tests fill hundreds of MiB. */
__attribute__((no_sanitize("address", "thread", "undefined"))) static inline void
prng_fill(struct prng *prng, void *out, size_t len)
{
	uint64_t word = prng_next(prng) | 1;

	for (size_t done = 0; done < len; done += sizeof(word)) {
		word ^= word << 13;
		word ^= word >> 7;
		word ^= word << 17;
		if (len - done >= sizeof(word))
			__builtin_memcpy((char *)out + done, &word, sizeof(word));
		else
			memcpy((char *)out + done, &word, len - done);
	}
}
