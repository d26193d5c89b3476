/* `blkvm snapshot`: a client of the machine's snapshot service (snapshot/service.h), which does the work. */
#include "vmm-shim/cli/snapshot.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "vmm-shim/channel/frame.h"
#include "vmm-shim/cli/commands.h"
#include "vmm-shim/snapshot/service.h"

#define NOT_GIVEN UINT64_MAX

struct snapshot_options {
	struct remote remote;
	struct snapshot_params params;
	uint64_t every_ns;
	const char *daemon_socket;
	bool wait, as_json;
};

static int take_scope(void *options, const char *value, struct err *err)
{
	if (strcmp(value, "all") != 0 && strcmp(value, "disk") != 0)
		return err_set(err, -EINVAL, "it must be all or disk, not \"%s\"", value);
	((struct snapshot_options *)options)->params.disks_only = strcmp(value, "disk") == 0;
	return 0;
}

static int take_keep(void *options, const char *value, struct err *err)
{
	return count_parse(value, 1, KEEP_MAX, &((struct snapshot_options *)options)->params.keep, err);
}

static json_t *compose(const struct snapshot_options *options)
{
	const struct snapshot_params *params = &options->params;
	const char *named = options->daemon_socket ? options->daemon_socket : getenv("BLKD_SOCKET");
	AUTO_FREE char *whole = named ? realpath(named, NULL) : NULL;
	json_t *request = json_pack("{s:s s:b s:I}", "name", params->name, "disks_only", params->disks_only,
				    "keep", (json_int_t)params->keep);

	if (named)
		json_object_set_new(request, "daemon", json_string(whole && named[0] != '/' ? whole : named));
	if (options->every_ns != NOT_GIVEN)
		json_object_set_new(request, "every_ns", json_integer((json_int_t)options->every_ns));
	return request;
}

int remote_send_to_service(const struct remote *remote, const json_t *request, struct err *err)
{
	AUTO_FREE char *path = str_format("%s" SNAPSHOT_SOCKET_SUFFIX, remote->api_path);
	AUTO_FREE char *text = json_dumps(request, 0);
	AUTO_JSON json_t *instance = NULL;
	int fd = remote_call(remote, "GET", "/", NULL, &instance, err);

	if (fd < 0)
		return fd;
	fd = unix_dial(path);
	if (fd < 0)
		return err_set(err, fd, "no machine has started there, or its socket %s is gone", path);
	fcntl(fd, F_SETFL, 0);
	frame_send_text(fd, FRAME_DATA, text ? text : "");
	return fd;
}

int remote_await_service(int fd, json_t **result, struct err *err)
{
	AUTO_FRAME struct frame answer = { 0 };
	int rc = frame_receive(fd, &answer, err);

	if (rc == -ECONNRESET)
		return err_set(err, rc, "the machine has ended");
	if (rc == 0)
		*result = json_loads(frame_text(&answer), 0, NULL);
	return rc == 0 && !json_is_object(*result) ? frame_refuse(&answer, err) : rc;
}

static int ask_service(const struct snapshot_options *options, json_t **result, struct err *err)
{
	AUTO_JSON json_t *request = compose(options);
	AUTO_CLOSE int fd = remote_send_to_service(&options->remote, request, err);

	return fd < 0 ? fd : remote_await_service(fd, result, err);
}

/* Like blkctl, this has no timeout, and so waits through an outage of the store. */
static int await_durable(const char *name, json_t *result, struct err *err)
{
	struct volume_set daemon = { json_string_value(json_object_get(result, "daemon")) };
	struct daemon_request request = { "POST", "volumes", name, "/checkpoint", .is_endless = true };
	int rc = daemon_call(&daemon, &request, NULL, err);

	return rc < 0 ? err_prefix(err, "%s is taken, but may not be durable", name) : 0;
}

static void report(const struct snapshot_options *options, json_t *result)
{
	json_t *ref = json_sprintf("%s@%lld", options->params.name,
				   json_integer_value(json_object_get(result, "number")));

	json_object_del(result, "daemon");
	json_object_set_new(result, "ref", ref);
	if (options->as_json) {
		json_dumpf(result, stdout, JSON_REAL_PRECISION(6));
		putchar('\n');
		return;
	}
	puts(options->params.keep ? json_string_value(ref) : options->params.name);
	if (json_is_false(json_object_get(result, "frozen")))
		fputs("blkvm: no agent froze the filesystems, so they are as after a power cut\n", stderr);
}

static int take(const struct snapshot_options *options, struct err *err)
{
	AUTO_JSON json_t *result = NULL;
	int rc = ask_service(options, &result, err);

	if (rc < 0)
		return options->every_ns
			       ? err_prefix(err, "cannot take the snapshot %s", options->params.name)
			       : rc;
	if (options->every_ns == 0)
		return 0;
	rc = options->wait ? await_durable(options->params.name, result, err) : 0;
	if (rc == 0)
		report(options, result);
	return rc;
}

int command_snapshot(int argc, char **argv)
{
	struct snapshot_options options = { .every_ns = NOT_GIVEN };
	const struct arg args[] = {
		{ "api-sock", "PATH", "the machine's API socket", .text = &options.remote.api_path },
		{ "scope", "all|disk", "save memory, devices and disks, or only the disks (all)",
		  .take = take_scope },
		{ "wait", NULL, "return only when the snapshot is durable in the store",
		  .flag = &options.wait },
		{ "keep", "N", "add to the series NAME, and keep only its latest N snapshots",
		  .take = take_keep },
		{ "every", "TIME", "add to the series at this interval; 0 stops that",
		  .duration_ns = &options.every_ns },
		{ "socket", "PATH", "the socket of blkd's API ($BLKD_SOCKET)",
		  .text = &options.daemon_socket },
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
	STR_SET(options.params.name, name);
	if (options.every_ns != NOT_GIVEN && !options.params.keep)
		options.params.keep = KEEP_DEFAULT;
	return take(&options, &err) < 0 ? args_fail(&err, EXIT_FAILURE) : EXIT_SUCCESS;
}
