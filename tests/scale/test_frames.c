/* Random data takes two shortcuts: it is not compressed, and not copied. Neither may cost space or safety. */
#include "blkd/schema/frame.h"
#include "tests/rig/prng.h"
#include "tests/rig/rig.h"

#define FRAME_BYTES ((size_t)FRAME_BLOCKS_MAX * BLOCK_BYTES)
enum {
	SEEDS = 50
};

static uint8_t data[FRAME_BYTES];

static size_t stored_len(void)
{
	struct frame frame = { .count = FRAME_BLOCKS_MAX, .data = data, .len = FRAME_BYTES }, decoded;
	AUTO_BUF struct buf out = { 0 };

	frame_encode(&out, &frame, NULL, NULL);
	assert_int_equal(frame_decode(out.data, out.len, &(struct keyring){ 0 }, &decoded, NULL), 0);
	assert_memory_equal(decoded.data, data, FRAME_BYTES);
	free(decoded.data);
	return out.len;
}

static void check_shrinks(void (*corrupt)(void))
{
	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		prng_fill(&(struct prng){ seed }, data, FRAME_BYTES);
		assert_in_range(stored_len(), FRAME_BYTES, FRAME_BYTES + 512);
		corrupt();
		assert_in_range(stored_len(), 0, FRAME_BYTES / 16 * 15);
	}
}

static void zero_the_tails(void)
{
	for (size_t end = BLOCK_BYTES; end <= FRAME_BYTES; end += BLOCK_BYTES)
		memset(data + end - 500, 0, 500);
}

static void repeat_a_quarter(void)
{
	memcpy(data + FRAME_BYTES / 4, data, FRAME_BYTES / 4);
}

static void narrow_the_alphabet(void)
{
	for (size_t i = 0; i < FRAME_BYTES; i++)
		data[i] %= 128;
}

static void partly_random_frames_shrink(void **state)
{
	(void)state;
	check_shrinks(zero_the_tails);
	check_shrinks(repeat_a_quarter);
	check_shrinks(narrow_the_alphabet);
}

static void a_borrowed_frame_is_verified_too(void **state)
{
	struct frame frame = { .count = FRAME_BLOCKS_MAX, .data = data, .len = FRAME_BYTES }, decoded;
	AUTO_BUF struct buf out = { 0 };
	struct keyring keyring = { 0 };

	(void)state;
	prng_fill(&(struct prng){ 1 }, data, FRAME_BYTES);
	frame_encode(&out, &frame, NULL, NULL);
	assert_int_equal(frame_borrow(out.data, out.len, &keyring, &decoded, NULL), 0);
	assert_true(decoded.is_borrowed);
	assert_memory_equal(decoded.data, data, FRAME_BYTES);
	assert_int_equal(frame_borrow(out.data, out.len - 1, &keyring, &decoded, NULL), -EBADMSG);
	for (size_t at = 0; at < out.len; at += at < 512 ? 1 : 509) {
		out.data[at] ^= 1;
		assert_int_equal(frame_borrow(out.data, out.len, &keyring, &decoded, NULL), -EBADMSG);
		assert_null(decoded.data);
		out.data[at] ^= 1;
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(partly_random_frames_shrink),
		cmocka_unit_test(a_borrowed_frame_is_verified_too),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
