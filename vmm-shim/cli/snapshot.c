/* `blkvm snapshot`: a client of the machine's snapshot service (snapshot/service.h), which does the work. */
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "vmm-shim/cli/commands.h"
#include "vmm-shim/cli/remote.h"
#include "vmm-shim/snapshot/client.h"

struct snapshot_options {
	struct remote remote;
	struct snapshot_order order;
	bool as_json;
};

static int take_scope(void *options, const char *value, struct err *err)
{
	if (strcmp(value, "all") != 0 && strcmp(value, "disk") != 0)
		return err_set(err, -EINVAL, "it must be all or disk, not \"%s\"", value);
	((struct snapshot_options *)options)->order.params.disks_only = strcmp(value, "disk") == 0;
	return 0;
}

static int take_keep(void *options, const char *value, struct err *err)
{
	return count_parse(value, 1, KEEP_MAX, &((struct snapshot_options *)options)->order.params.keep, err);
}

static void report(const struct snapshot_options *options, json_t *result)
{
	const struct snapshot_order *order = &options->order;
	bool is_series = order->params.keep || order->every_ns != SNAPSHOT_NOT_GIVEN;

	if (options->as_json) {
		json_dumpf(result, stdout, JSON_REAL_PRECISION(6));
		putchar('\n');
		return;
	}
	puts(is_series ? reply_text(result, "ref") : order->params.name);
	if (json_is_false(json_object_get(result, "frozen")))
		fputs("blkvm: no agent froze the filesystems, so they are as after a power cut\n", stderr);
}

static int take(const struct snapshot_options *options, struct err *err)
{
	AUTO_JSON json_t *result = NULL;
	int rc = remote_call(&options->remote, "GET", "/", NULL, NULL, err);

	if (rc < 0)
		return err_prefix(err, "cannot take the snapshot %s", options->order.params.name);
	rc = snapshot_client_take(options->remote.api_path, &options->order, &result, err);
	if (result)
		report(options, result);
	return rc;
}

int command_snapshot(int argc, char **argv)
{
	struct snapshot_options options = { .order = { .every_ns = SNAPSHOT_NOT_GIVEN,
						       .daemon_socket = getenv("BLKD_SOCKET") } };
	const struct arg args[] = {
		{ "api-sock", "PATH", "the machine's API socket", .text = &options.remote.api_path },
		{ "scope", "all|disk", "save memory, devices and disks, or only the disks (all)",
		  .take = take_scope },
		{ "wait", NULL, "return only when the snapshot is durable in the store",
		  .flag = &options.order.wait },
		{ "keep", "N", "add to the series NAME, and keep only its latest N snapshots",
		  .take = take_keep },
		{ "every", "TIME", "add to the series at this interval; 0 stops that",
		  .duration_ns = &options.order.every_ns },
		{ "socket", "PATH", "the socket of blkd's API ($BLKD_SOCKET)",
		  .text = &options.order.daemon_socket },
		{ "json", NULL, "print JSON, with the bytes written and the pause",
		  .flag = &options.as_json },
		{ 0 },
	};
	struct usage usage = { "snapshot --api-sock PATH NAME [OPTION]...",
			       "Saves a machine, which keeps running. Only what has changed is written.",
			       args,
			       &options,
			       1,
			       EXIT_USAGE };
	const char *name = remote_parse(&options.remote, &usage, argc, argv)[0];
	struct err err;

	if (name_check(name, "snapshot", &err) < 0)
		args_refuse(&usage, "%s", err.text);
	STR_SET(options.order.params.name, name);
	return take(&options, &err) < 0 ? args_fail(&err, EXIT_FAILURE) : EXIT_SUCCESS;
}
