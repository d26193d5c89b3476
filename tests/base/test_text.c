/* What people write and read: sizes, times, names, errors and log lines. */
#include <fcntl.h>
#include <jansson.h>
#include <string.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/units.h"
#include "client/names.h"
#include "tests/rig/process.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

typedef int parser(const char *text, uint64_t *value, struct err *err);

static void reads_as(parser *parse, uint64_t expected, const char *const *texts)
{
	for (uint64_t value; *texts; texts++)
		if (parse(*texts, &value, NULL) < 0 || value != expected)
			rig_fail("\"%s\" is misread", *texts);
}

static void refuses(parser *parse, const char *const *texts)
{
	struct err err;

	for (uint64_t value; *texts; texts++) {
		if (parse(*texts, &value, &err) != -EINVAL)
			rig_fail("\"%s\" is accepted", *texts);
		assert_contains(err.text, rig_format("\"%s\"", *texts));
	}
}

static void sizes(void)
{
	reads_as(size_parse, 10 * GIB, LIST("10G", "10GiB", "10 gb", " 10g\r\n", "10240M", "10737418240"));
	reads_as(size_parse, 1536 * GIB, LIST("1.5T", "1.50 TiB"));
	reads_as(size_parse, UINT64_MAX, LIST("18446744073709551615"));
	refuses(size_parse,
		LIST("", "G", "-1", "1.5", "1e3", "0x10", "1,5G", "1.2.3G", "10 G B", "10Gx",
		     "18446744073709551616", "16384P", "99999999999999999999999999999999999999999P"));
	assert_string_equal(size_text(0).text, "0 B");
	assert_string_equal(size_text(1536).text, "1.5 KiB");
	assert_string_equal(size_text(64 * TIB).text, "64 TiB");
	assert_string_equal(size_text(UINT64_MAX).text, "16.0 EiB");
}

static void times(void)
{
	reads_as(duration_parse, 500 * NS_PER_MS, LIST("500ms", "0.5s", "500 MS"));
	reads_as(duration_parse, 7200 * NS_PER_S, LIST("2h", "120m"));
	reads_as(duration_parse, 0, LIST("0", "0s"));
	refuses(duration_parse, LIST("", "10", "s", "-1s", "1h30m", "999999d"));
	assert_string_equal(duration_text(90 * NS_PER_S).text, "1.5m");
	assert_string_equal(duration_text(0).text, "0s");
	assert_string_equal(time_text(1000000000 * NS_PER_S + 7 * NS_PER_MS).text,
			    "2001-09-09T01:46:40.007Z");
}

static int parse_percent(const char *text, uint64_t *value, struct err *err)
{
	return count_parse(text, 1, 100, value, err);
}

static void counts(void)
{
	reads_as(parse_percent, 100, LIST("100", " 0100 "));
	refuses(parse_percent, LIST("", "0", "101", "1.5", "1k", "-1", "18446744073709551617"));
}

static void names(void)
{
	const char *longest = rig_format("%0128d@%0128d", 1, 2);
	const char *const *wrong = LIST("", "@s", "v@", "v@s@t", ".v", "-v", "a/b", "a b", "a\n", "\xc3\xa9",
					rig_format("%0129d", 1), rig_format("v@%0129d", 1));
	struct ref_name ref;
	struct err err;

	assert_int_equal(ref_parse("Vol.1_a-b@s", &ref, NULL), 0);
	assert_string_equal(ref.volume, "Vol.1_a-b");
	assert_string_equal(ref.snapshot, "s");
	assert_int_equal(ref_parse("v", &ref, NULL), 0);
	assert_string_equal(ref_text(&ref).text, "v");
	assert_int_equal(ref_parse(longest, &ref, NULL), 0);
	assert_string_equal(ref_text(&ref).text, longest);
	for (; *wrong; wrong++)
		assert_int_equal(ref_parse(*wrong, &ref, &err), -EINVAL);
	assert_contains(err.text, "snapshot name");
}

static void errors_gather_context(void)
{
	struct err err;

	errno = ENOENT;
	assert_int_equal(err_sys(&err, "cannot open %s", "100%s"), -ENOENT);
	assert_int_equal(err_prefix(&err, "volume %s", "v"), -ENOENT);
	assert_string_equal(err.text, "volume v: cannot open 100%s: No such file or directory");
}

static const char *logged(bool as_json, const char *text)
{
	const char *path = temp_path("log");
	int saved = dup(STDERR_FILENO), fd = creat(path, 0600);

	dup2(fd, STDERR_FILENO);
	diag_configure(DIAG_WARN, as_json);
	diag_info("below the level");
	diag_warn("%s", text);
	dup2(saved, STDERR_FILENO);
	close(saved);
	close(fd);
	return temp_read(path, NULL);
}

static void one_call_is_one_log_line(void)
{
	char flood[5000] = { 0 };
	json_t *line = json_loads(logged(true, "a\n\"b\\\xff"), 0, NULL);

	assert_string_equal(json_string_value(json_object_get(line, "message")), "a\n\"b\\\xc3\xbf");
	json_decref(line);
	assert_string_equal(strchr(logged(false, "a\nb\033[2J"), ' '), " warning: a\\x0ab\\x1b[2J\n");
	memset(flood, '\n', sizeof(flood) - 1);
	assert_string_equal(strchr(logged(true, flood), '\n'), "\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(sizes),
		rig_test(times),
		rig_test(counts),
		rig_test(names),
		rig_test(errors_gather_context),
		rig_test(one_call_is_one_log_line),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
