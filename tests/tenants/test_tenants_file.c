/* The file of --tenants as people write it, right and wrong, and what `blkd --check` says of it. */
#include <string.h>

#include "blkd/daemon/tenants_file.h"
#include "tests/daemon/findings.h"
#include "tests/dedup/disks.h"

#define ACME "[acme]\nprefix = acme-\nsocket = acme/s\n"

static int read_text(const char *text, struct tenants_file *out, struct err *err)
{
	const char *dir = temp_dir();
	struct config config = { .tenants_file = rig_format("%s/t.ini", dir),
				 .socket = "/run/blkd/blkd.sock",
				 .socket_dir = "/run/blkd/blkd.d",
				 .listen = "127.0.0.1:1" };

	temp_write(config.tenants_file, text, strlen(text));
	temp_write(rig_format("%s/token", dir), "one\n", 4);
	temp_write(rig_format("%s/same", dir), " one\r\n", 6);
	temp_write(rig_format("%s/full", dir), "full", 4);
	return tenants_file_read(&config, &(struct secrets){ .token = "full" }, out, err);
}

static void a_file_from_another_editor_reads_like_a_clean_one(void)
{
	AUTO_TENANTS_FILE struct tenants_file file = { 0 };
	const struct tenant *acme, *zeta;
	struct err err;

	if (read_text("\xef\xbb\xbf; two tenants\r\n[ zeta ] # by token\r\n\tPrefix: \"zeta-\"\r\n  "
		      "Token_File = token\r\n"
		      "[acme]\r\nsocket=/run//blkd/./acme/s\r\nprefix = acme- ; ours\r\nshared = tools-, "
		      "base- base-old-\r\n"
		      "shared = acme-public-\r\nMAX VOLUMES = 0\r\nmax-size = 1.5 TiB\r\ngroup = root",
		      &file, &err) < 0)
		rig_fail("%s", err.text);
	acme = &file.tenants.list.items[0];
	zeta = &file.tenants.list.items[1];
	assert_string_equal(acme->folder, "/run/blkd/acme");
	assert_int_equal(acme->readable_count, 3);
	assert_string_equal(acme->readable[2].text, "tools-");
	assert_int_equal(acme->max_volumes, 0);
	assert_int_equal(acme->max_size_bytes, 3 * TIB / 2);
	assert_int_equal(acme->mode, 0660);
	assert_string_equal(zeta->name, "zeta");
	assert_string_equal(zeta->prefix.text, "zeta-");
	assert_string_equal(zeta->folder, "/run/blkd/blkd.d/zeta");
	assert_int_equal(zeta->max_volumes, UINT64_MAX);
	assert_false(acme->shares_folder || zeta->shares_folder);
}

static void a_wrong_file_is_refused_with_its_cause(void)
{
	static const char *const cases[][2] = {
		{ "prefix = a-\n", "line 1: prefix belongs to no tenant" },
		{ "[acme]\n", "[acme] has no prefix" },
		{ "[acme]\nprefix = a-\n", "no way in" },
		{ "[acme]\nprefix =\n", "line 2: prefix: the value is empty" },
		{ "[acme]\nprefix = acme-*\n", "no name begins with \"acme-*\"" },
		{ "[acme]\nprefix = 123456789012345678901234567890123\n", "longer than 32" },
		{ "[acme]\nprefix = acme.\n", "would also cover acme.fenced-ID" },
		{ ACME "shared = base.v1.f\n", "would also cover base.v1.fenced-ID" },
		{ "[a/b]\n", "not a valid tenant name" },
		{ "[acme\n", "line 1: expected NAME = VALUE" },
		{ ACME "prefix = b-\n", "line 4: prefix is set a second time" },
		{ ACME "max-volume = 1\n", "unknown setting \"max-volume\"" },
		{ ACME "max-volumes = -1\n", "line 4: max-volumes" },
		{ ACME "max-size = much\n", "line 4: max-size" },
		{ ACME "mode = 0999\n", "octal" },
		{ ACME "group = no-such-group\n", "no group" },
		{ ACME "key = 0123456789abcdef\n", "no --key-file has the id" },
		{ ACME "key = token\n", "neither exactly 32 bytes nor 64 hex digits" },
		{ ACME "key = 0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\n",
		  "the key itself" },
		{ ACME "token-file = absent\n", "absent" },
		{ ACME "token-file = full\n", "the daemon's own tokens" },
		{ ACME "[b]\nprefix = acme-b-\nsocket = b/s\n", "prefixes of [acme] and [b] overlap" },
		{ ACME "[b]\nprefix = a\nsocket = b/s\n", "prefixes of [b] and [acme] overlap" },
		{ ACME "[b]\nprefix = acme-\nsocket = b/s\n", "overlap" },
		{ ACME "[b]\nprefix = b-\nsocket = ./acme//s\n", "the same socket" },
		{ ACME "token-file = token\n[b]\nprefix = b-\ntoken-file = same\n", "the same token" },
		{ "[a]\nsocket = /run/blkd//blkd.sock\n", "control socket" },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		AUTO_TENANTS_FILE struct tenants_file file = { 0 };
		struct err err;

		assert_true(read_text(cases[i][0], &file, &err) < 0);
		assert_contains(err.text, cases[i][1]);
	}
}

static struct node *node_with(const char *text)
{
	return node_new((struct node_spec){ .options = LIST("--tenants", temp_file(text)) });
}

static void the_check_agrees_with_the_daemon(void)
{
	expect_both_work(node_with(ACME "[b]\nprefix = b-\nsocket = acme/t\n"), "tenants", "warning",
			 "a folder of its own");
	expect_both_fail(node_with(rig_format("[a]\nprefix = a-\ntoken-file = %s\n", temp_file("token"))),
			 "tenants", "without --listen");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_file_from_another_editor_reads_like_a_clean_one),
		rig_test(a_wrong_file_is_refused_with_its_cause),
		rig_test(the_check_agrees_with_the_daemon),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
