/* The byte order of stored records, and decoding of input that is cut short or wrong. */
#include "base/wire.h"
#include "tests/rig/rig.h"

static const uint8_t record[] = { 1, 3, 2, 7, 6, 5, 4, 15, 14, 13, 12, 11, 10, 9, 8, 0xac, 2, 2, 'h', 'i' };

static bool record_reads_back(struct reader *in)
{
	char text[3];
	bool same = read_u8(in) == 1;

	same &= read_u16(in) == 0x0203;
	same &= read_u32(in) == 0x04050607;
	same &= read_u64(in) == 0x08090a0b0c0d0e0f;
	same &= read_varint(in) == 300;
	read_str(in, text, sizeof(text));
	return same && text[0] == 'h' && text[1] == 'i' && !text[2];
}

static void records_are_little_endian(void)
{
	AUTO_BUF struct buf out = { 0 };
	struct reader in = reader_of(record, sizeof(record));

	buf_put_u8(&out, 1);
	buf_put_u16(&out, 0x0203);
	buf_put_u32(&out, 0x04050607);
	buf_put_u64(&out, 0x08090a0b0c0d0e0f);
	buf_put_varint(&out, 300);
	buf_put_str(&out, "hi");
	assert_int_equal(out.len, sizeof(record));
	assert_memory_equal(out.data, record, sizeof(record));
	assert_true(record_reads_back(&in) && !in.bad && in.left == 0);
}

static void every_cut_of_a_record_is_bad(void)
{
	for (size_t len = 0; len < sizeof(record); len++) {
		struct reader in = reader_of(record, len);

		assert_false(record_reads_back(&in));
		assert_true(in.bad);
	}
}

static void varints_hold_64_bits_and_no_more(void)
{
	static const char *const too_large[] = { "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02",
						 "\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01" };

	for (unsigned bits = 0; bits < 64; bits++) {
		AUTO_BUF struct buf out = { 0 };

		buf_put_varint(&out, UINT64_MAX >> bits);

		struct reader in = reader_of(out.data, out.len);

		assert_int_equal(read_varint(&in), UINT64_MAX >> bits);
		assert_true(!in.bad && in.left == 0);
	}
	for (size_t i = 0; i < ARRAY_LEN(too_large); i++) {
		struct reader in = reader_of(too_large[i], 11);

		read_varint(&in);
		assert_true(in.bad);
	}
}

static void strings_that_are_too_long_or_hold_a_nul_are_bad(void)
{
	struct reader too_long = reader_of("\3abc", 4), with_nul = reader_of("\2a\0", 3);
	char text[3];

	read_str(&too_long, text, sizeof(text));
	assert_true(too_long.bad);
	assert_string_equal(text, "");
	read_str(&with_nul, text, sizeof(text));
	assert_true(with_nul.bad);
}

static void hex_takes_either_case_and_nothing_else(void)
{
	uint8_t bytes[2];
	char text[5];

	assert_true(hex_decode(bytes, 2, "aF09"));
	hex_encode(text, bytes, 2);
	assert_string_equal(text, "af09");
	assert_false(hex_decode(bytes, 2, "ag09"));
	assert_false(hex_decode(bytes, 2, "af"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(records_are_little_endian),
		rig_test(every_cut_of_a_record_is_bad),
		rig_test(varints_hold_64_bits_and_no_more),
		rig_test(strings_that_are_too_long_or_hold_a_nul_are_bad),
		rig_test(hex_takes_either_case_and_nothing_else),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
