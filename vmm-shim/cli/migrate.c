/* `blkvm migrate`: a client of the machine's snapshot service, which does the work in snapshot/move.c. */
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/units.h"
#include "client/names.h"
#include "vmm-shim/cli/commands.h"
#include "vmm-shim/cli/remote.h"
#include "vmm-shim/snapshot/client.h"

/* For the signal handler. */
static int service_fd;
static volatile sig_atomic_t caught;

/* The service still answers, as it may be too late to cancel. */
static void cancel(int signal)
{
	caught = signal;
	shutdown(service_fd, SHUT_WR);
}

static int move(const struct remote *remote, const json_t *request, json_t **result, struct err *err)
{
	const struct sigaction action = { .sa_handler = cancel,
					  .sa_flags = (int)(SA_RESTART | SA_RESETHAND) };
	int rc = remote_call(remote, "GET", "/", NULL, NULL, err);
	AUTO_CLOSE int fd = service_fd = rc < 0 ? rc : snapshot_client_send(remote->api_path, request, err);
	char byte;

	if (fd < 0)
		return fd;
	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	rc = snapshot_client_await(fd, result, err);
	/* The connection lasts until the machine has removed its volumes and its sockets. */
	while (rc == 0 && read(fd, &byte, 1) > 0)
		continue;
	return rc;
}

int command_migrate(int argc, char **argv)
{
	struct remote remote = { 0 };
	uint64_t timeout_ns = 300 * NS_PER_S, max_pause_ns = 30 * NS_PER_S;
	const char *to = NULL;
	bool as_json = false;
	const struct arg args[] = {
		{ "api-sock", "PATH", "the machine's API socket", .text = &remote.api_path },
		{ "to", "NODE", "the node on which `blkvm resume NAME --incoming` waits", .text = &to },
		{ "timeout", "TIME", "give up after this long (5m)", .duration_ns = &timeout_ns },
		{ "max-pause", "TIME", "give up if the guest has been paused for this long (30s)",
		  .duration_ns = &max_pause_ns },
		{ "json", NULL, "print JSON, with the rounds and the pause", .flag = &as_json },
		{ 0 },
	};
	struct usage usage = {
		"migrate --api-sock PATH --to NODE [OPTION]...",
		"Moves a sandbox that `blkvm resume` started to another node, while it runs. If the\n"
		"move fails or is interrupted, the guest keeps running where it is.",
		args,
		NULL,
		0,
		EXIT_USAGE
	};
	AUTO_JSON json_t *request = NULL;
	AUTO_JSON json_t *result = NULL;
	struct err err;

	remote_parse(&remote, &usage, argc, argv);
	if (!to)
		args_refuse(&usage, "--to is missing");
	if (name_check(to, "node", &err) < 0)
		args_refuse(&usage, "%s", err.text);
	request = json_pack("{s:s s:I s:I}", "to", to, "timeout_ns",
			    (json_int_t)MIN(timeout_ns ?: INT64_MAX, INT64_MAX), "max_pause_ns",
			    (json_int_t)MIN(max_pause_ns ?: INT64_MAX, INT64_MAX));
	if (move(&remote, request, &result, &err) < 0)
		return args_fail(&err, caught ? 128 + caught : EXIT_FAILURE);
	if (as_json)
		json_dumpf(result, stdout, JSON_REAL_PRECISION(6));
	else
		printf("%s runs on node %s now, after a pause of %.2f s", reply_text(result, "name"), to,
		       json_number_value(json_object_get(result, "paused_seconds")));
	putchar('\n');
	return EXIT_SUCCESS;
}
