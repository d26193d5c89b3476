/*
 * blkctl, a thin client of the daemon's API. It exits with 0 on success, 1 on failure and 2 on wrong usage.
 */
#include <string.h>

#include "base/version.h"
#include "tools/blkctl/cli.h"
#include "tools/blkctl/files/confined/start.h"
#include "tools/blkctl/files/protocol.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/teardown.h"
#include "tools/blkctl/temp_daemon.h"

static void check_arguments(const struct cli *cli)
{
	const struct command *command = cli->command;

	if (!command)
		cli_misuse(cli, "a command is needed, such as status, create or list");
	if (cli->args.len < command->min_count)
		cli_misuse(cli, "%s needs %s", command->name, command->arguments);
	if (cli->args.len > command->max_count)
		cli_misuse(cli, "unexpected argument \"%.64s\"", cli->args.items[command->max_count]);
	if (!json_object_get(cli->globals, "store") && (json_object_get(cli->globals, "key_files") ||
							json_object_get(cli->globals, "instance_metadata")))
		cli_misuse(cli, "--key-file and --instance-metadata go only with --store");
	if (json_object_get(cli->globals, "store") && json_object_get(cli->globals, "socket"))
		cli_misuse(cli, "give either --socket or --store");
}

static int run(struct cli *cli)
{
	uint64_t timeout_ns = cli_timeout_ns(cli);

	check_arguments(cli);
	teardown_install(timeout_ns);
	if (!json_object_get(cli->globals, "store"))
		cli->client = client_new(json_string_value(json_object_get(cli->globals, "socket")));
	else if (temp_daemon_start(cli) < 0)
		return cli->err.code;
	client_set_timeout(cli->client, timeout_ns);
	return cli->command->run(cli);
}

static bool works_without_daemon(const struct command *command)
{
	static const char *const names[] = { "list", "info",   "tree",	 "extents", "diff", "usage",
					     "pack", "verify", "export", "ls",	    "cat",  "cp" };

	for (size_t i = 0; i < ARRAY_LEN(names); i++)
		if (strcmp(command->name, names[i]) == 0)
			return true;
	return false;
}

int main(int argc, char **argv)
{
	static struct cli cli;
	int rc = 0;

	if (argc == 2 && strcmp(argv[1], CONFINED_ARGUMENT) == 0)
		confined_start();
	cli_parse(&cli, argv + MIN(argc, 1));
	if (json_object_get(cli.globals, "help"))
		help_print(cli.command);
	else if (json_object_get(cli.globals, "version"))
		puts("blkctl " BLKD_VERSION);
	else
		rc = run(&cli);
	if (rc == 0 && (fflush(stdout) != 0 || ferror(stdout)))
		rc = err_sys(&cli.err, "cannot write the result");
	if (rc < 0)
		print_notice("%s", cli.err.text);
	if (rc == -ECONNREFUSED && works_without_daemon(cli.command))
		print_notice("with --store URL, %s needs no daemon", cli.command->name);
	teardown_finish();
	return rc < 0;
}
