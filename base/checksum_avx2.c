/*
 * XXH3 of exactly 4 KiB, with a copy woven into it. The library cannot do that, so this follows the
 * algorithm's specification, and takes only the constants and the last step from the library. Only this file
 * is compiled for AVX2.
 *
 * XXH3 adds each stripe of 64 bytes into eight accumulators, with a key that slides along its secret. After
 * each round of 16 stripes but the last, it scrambles them. The very last stripe has a key of its own.
 */
#include "base/checksum.h"

#include <immintrin.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
	HALF_BYTES = 32, /* of a stripe: one register */
	STRIPE_BYTES = 64,
	ROUND_BYTES = 1024,
	/* Offsets in the secret. */
	KEY_STEP = 8,
	SCRAMBLE_KEY = 128,
	LAST_KEY = 121,
	MERGE_KEY = 11,
};

static inline __m256i load(const void *from)
{
	return _mm256_loadu_si256(from);
}

static inline __m256i accumulate(__m256i sums, __m256i data, const uint8_t *key)
{
	__m256i keyed = _mm256_xor_si256(data, load(key));

	sums = _mm256_add_epi64(sums, _mm256_shuffle_epi32(data, _MM_SHUFFLE(1, 0, 3, 2)));
	return _mm256_add_epi64(sums, _mm256_mul_epu32(keyed, _mm256_srli_epi64(keyed, 32)));
}

static inline __m256i scramble(__m256i sums, const uint8_t *key)
{
	__m256i prime = _mm256_set1_epi64x(XXH_PRIME32_1);
	__m256i mixed = _mm256_xor_si256(_mm256_xor_si256(sums, _mm256_srli_epi64(sums, 47)), load(key));
	__m256i high = _mm256_mul_epu32(_mm256_srli_epi64(mixed, 32), prime);

	return _mm256_add_epi64(_mm256_mul_epu32(mixed, prime), _mm256_slli_epi64(high, 32));
}

/* Copies half a stripe, and returns the bytes that it stored. */
static inline __m256i copy_half(uint8_t *to, const uint8_t *from, uint8_t *displaced, size_t at)
{
	__m256i data = load(from + at);

	__asm__("" : "+x"(data)); /* keeps the compiler from reading the source a second time */
	if (displaced)
		_mm256_storeu_si256((void *)(displaced + at), load(to + at));
	_mm256_storeu_si256((void *)(to + at), data);
	return data;
}

uint64_t checksum_copy_avx2(uint8_t *to, const uint8_t *from, uint8_t *displaced, const uint8_t *upcoming)
{
	uint64_t sums[] = XXH3_INIT_ACC;
	__m256i low = load(sums), high = load(sums + 4);

	for (size_t round = 0; round < CHECKSUM_COPY_BYTES; round += ROUND_BYTES) {
		if (round) {
			low = scramble(low, XXH3_kSecret + SCRAMBLE_KEY);
			high = scramble(high, XXH3_kSecret + SCRAMBLE_KEY + HALF_BYTES);
		}
		for (size_t at = round, key = 0; at < round + ROUND_BYTES;
		     at += STRIPE_BYTES, key += KEY_STEP) {
			if (at == CHECKSUM_COPY_BYTES - STRIPE_BYTES)
				key = LAST_KEY;
			__builtin_prefetch(upcoming + at, 0, 2);
			low = accumulate(low, copy_half(to, from, displaced, at), XXH3_kSecret + key);
			high = accumulate(high, copy_half(to, from, displaced, at + HALF_BYTES),
					  XXH3_kSecret + key + HALF_BYTES);
		}
	}
	_mm256_storeu_si256((void *)sums, low);
	_mm256_storeu_si256((void *)(sums + 4), high);
	return XXH3_mergeAccs(sums, XXH3_kSecret + MERGE_KEY, CHECKSUM_COPY_BYTES * XXH_PRIME64_1);
}
