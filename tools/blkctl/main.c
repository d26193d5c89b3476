/*
 * blkctl, a thin client of the daemon's API. It exits with 0 on success, 1 on failure and 2 on wrong usage.
 */
#include <string.h>

#include "base/file.h"
#include "base/version.h"
#include "client/node_url.h"
#include "tools/blkctl/cli.h"
#include "tools/blkctl/files/confined/start.h"
#include "tools/blkctl/files/protocol.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/teardown.h"
#include "tools/blkctl/temp_daemon.h"

/* These name their own nodes, and send the token to those. */
static bool asks_many_nodes(const struct command *command)
{
	return strcmp(command->name, "place") == 0 || strcmp(command->name, "extender") == 0;
}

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
	if (!!cli_global(cli, "socket") + !!cli_global(cli, "store") + !!cli_global(cli, "url") > 1)
		cli_misuse(cli, "give either --socket or --store or --url");
	if (cli_global(cli, "url") && !cli_global(cli, "token_file"))
		cli_misuse(cli, "--url needs --token-file");
	if (!cli_global(cli, "url") && !asks_many_nodes(command) &&
	    (cli_global(cli, "token_file") || cli_global(cli, "tls_ca") || cli_global(cli, "tls_name")))
		cli_misuse(cli, "--token-file, --tls-ca and --tls-name go only with --url");
}

static int open_remote(struct cli *cli, const char *url)
{
	struct node_access access = { NULL, cli_global(cli, "tls_ca"), cli_global(cli, "tls_name") };
	int rc;

	if (node_url_check(url, &cli->err) < 0)
		cli_misuse(cli, "--url: %s", cli->err.text);
	rc = node_access_check(&access, &cli->err);
	if (rc == 0)
		rc = file_read_token(cli_global(cli, "token_file"), &cli->token, &cli->err);
	access.token = cli->token;
	if (rc == 0)
		rc = node_target_new(url, &access, &cli->target, &cli->err);
	if (rc == 0)
		cli->client = client_new_remote(url, cli->target);
	return rc;
}

static int open_client(struct cli *cli)
{
	if (cli_global(cli, "store"))
		return temp_daemon_start(cli);
	if (cli_global(cli, "url") && !asks_many_nodes(cli->command))
		return open_remote(cli, cli_global(cli, "url"));
	cli->client = client_new(cli_global(cli, "socket"));
	return 0;
}

static int run(struct cli *cli)
{
	uint64_t timeout_ns = cli_timeout_ns(cli);

	check_arguments(cli);
	teardown_install(timeout_ns);
	if (open_client(cli) < 0)
		return cli->err.code;
	client_set_timeout(cli->client, timeout_ns);
	return cli->command->run(cli);
}

static bool works_without_daemon(const struct command *command)
{
	static const char *const names[] = { "list",   "info",	 "tree", "extents", "diff", "usage", "pack",
					     "verify", "export", "ls",	 "cat",	    "cp",   "nodes" };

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
