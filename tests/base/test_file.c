/* Reading, replacing and making real files and folders. */
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

/* Returns the file's text, or else the error's. */
static const char *read_as_text(const char *data, size_t len)
{
	const char *path = temp_path("file");
	AUTO_BUF struct buf text = { 0 };
	struct err err;

	temp_write(path, data, len);
	return rig_format("%s", file_read_text(path, 16, &text, &err) < 0 ? err.text : (char *)text.data);
}

#define READ_AS_TEXT(literal) read_as_text(literal, sizeof(literal) - 1)

static void text_reads_as_people_save_it(void)
{
	char padded[] = " \ta b\r\n";

	assert_string_equal(READ_AS_TEXT("\xef\xbb\xbfx\r\ny\rz\n"), "x\ny\nz\n");
	assert_string_equal(READ_AS_TEXT(""), "");
	assert_string_equal(READ_AS_TEXT("0123456789abcdef"), "0123456789abcdef");
	assert_contains(READ_AS_TEXT("0123456789abcdefg"), "larger than the limit of 16 B");
	assert_contains(READ_AS_TEXT("\xff\xfex\0"), "UTF-16");
	assert_contains(READ_AS_TEXT("x\0y"), "NUL");
	assert_string_equal(str_trim(padded), "a b");
}

static void what_is_no_plain_file_is_named(void)
{
	AUTO_BUF struct buf out = { 0 };
	struct err err;

	assert_int_equal(file_read(temp_path("absent"), MIB, &out, &err), -ENOENT);
	assert_contains(err.text, "/absent: No such file");
	assert_int_equal(file_read(temp_dir(), MIB, &out, &err), -EISDIR);
	assert_int_equal(file_read("/dev/zero", MIB, &out, &err), -EFBIG);
}

static void folders_are_made_with_their_parents(void)
{
	const char *path = temp_path("a/b/c/"), *file = temp_path("file");
	struct stat info;
	struct err err;

	assert_int_equal(dir_make(path, 0700, NULL), 0);
	assert_int_equal(dir_make(path, 0700, NULL), 0);
	assert_int_equal(stat(path, &info), 0);
	assert_int_equal(info.st_mode, S_IFDIR | 0700);
	temp_write(file, "", 0);
	assert_int_equal(dir_make(file, 0700, &err), -ENOTDIR);
	assert_int_equal(dir_make(rig_format("%s/below", file), 0700, &err), -ENOTDIR);
	assert_true(dir_make("", 0700, &err) < 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(text_reads_as_people_save_it),
		rig_test(what_is_no_plain_file_is_named),
		rig_test(folders_are_made_with_their_parents),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
