/* What needs no daemon: wrong usage, --help against the manual pages, and completion. */
#include <string.h>

#include "base/mem.h"
#include "tests/blkctl/expect.h"
#include "tools/blkctl/cli.h"

static void wrong_usage_exits_2_and_says_why(void)
{
	static const char *const cases[][7] = {
		{ "a command is needed" },
		{ "did you mean \"snapshot\"?", "snapshto" },
		{ "did you mean \"list\"?", "lsit" },
		{ "did you mean --size?", "create", "a", "--szie", "1M" },
		{ "create needs --size", "create", "a" },
		{ "--size needs a value", "create", "a", "--size" },
		{ "not a size", "create", "a", "--size", "-1" },
		{ "local|store", "create", "a", "--size=1M", "--durability=high" },
		{ "KEY=VALUE", "create", "a", "--size=1M", "--label", "x" },
		{ "not valid UTF-8", "set", "a", "--label", "x=\xff" },
		{ "\"../\\x1b[2J\" is not a valid volume name", "info", "../\033[2J" },
		{ "a volume is needed", "checkpoint", "a@b" },
		{ "write a@NAME", "snapshot", "a" },
		{ "either the new names or --count", "fork", "a" },
		{ "resize needs VOLUME SIZE", "resize", "a" },
		{ "unexpected argument \"b\"", "info", "a", "b" },
		{ "not a time", "status", "--timeout", "5" },
		{ "takes no value", "status", "--json=no" },
		{ "something to change", "set", "a" },
		{ "cannot be written to a pipe", "export", "a", "-", "--format", "qcow2" },
	};
	struct node *node = node_new((struct node_spec){ 0 });

	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		expect_exit(command_run(node_command(node, cases[i] + 1)), 2, cases[i][0]);
}

static void a_missing_daemon_is_a_failure(void)
{
	struct node *node = node_new((struct node_spec){ 0 });
	const char *other = temp_path("other.sock");

	CTL_FAILS(node, rig_format("cannot reach the daemon at %s", node->socket), "status");
	CTL_FAILS(node, other, "--socket", other, "gc");
	CTL_FAILS(node, "--socket takes one value", "--socket", node->socket, "--socket", other, "gc");
	CTL_FAILS(node, "longer than 107", "list", "--socket", rig_format("%s%0108d", other, 0));
}

static void expect_options_in(const char *help, const char *manual)
{
	size_t count = 0;

	for (const char *at = help; (at = strstr(at, "\n  --")); count++) {
		at += strlen("\n  ");
		assert_contains(manual, rig_format("*%.*s*", (int)strcspn(at, " "), at));
	}
	assert_true(count > 0);
}

static void every_option_is_in_its_manual_page(void)
{
	const char *manual = temp_read("docs/man/blkctl.1.scd", NULL), *overview = RUN_OK("blkctl", "--help");

	expect_options_in(RUN_OK("blkd", "--help"), temp_read("docs/man/blkd.8.scd", NULL));
	expect_options_in(RUN_OK("blkbench", "--help"), temp_read("docs/man/blkbench.1.scd", NULL));
	for (const struct command *command = commands; command->name; command++) {
		assert_contains(overview, rig_format("\n  %s ", command->name));
		assert_contains(manual, rig_format("\n*%s*", command->name));
		expect_options_in(RUN_OK("blkctl", command->name, "--help"), manual);
	}
	assert_string_equal(RUN_OK("blkd", "--version") + strlen("blkd"),
			    RUN_OK("blkctl", "--version") + strlen("blkctl"));
}

static const char *complete(const char *words)
{
	return RUN_OK(
		"bash", "-c",
		rig_format("%s\nCOMP_WORDS=(blkctl %s); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _blkctl; "
			   "echo \"${COMPREPLY[*]}\"",
			   RUN_OK("blkctl", "completion", "bash"), words));
}

static void bash_completes_commands_and_options(void)
{
	assert_string_equal(complete("--socket x re"), "resize residency recover retire rejoin\n");
	assert_string_equal(complete("fork a --e"), "--ephemeral --expires\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(wrong_usage_exits_2_and_says_why),
		rig_test(a_missing_daemon_is_a_failure),
		rig_test(every_option_is_in_its_manual_page),
		rig_test(bash_completes_commands_and_options),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
