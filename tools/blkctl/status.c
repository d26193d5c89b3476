/* The status command. It succeeds whenever the daemon answers, even if the store is failing. */
#include <inttypes.h>
#include <unistd.h>

#include "base/wire.h"
#include "tools/blkctl/call.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"

/* Together these make the 30 seconds of --wait. The pause is short so that scripts go on promptly. */
#define WAIT_TRIES 1500
#define WAIT_PAUSE_US 20000

static void print_store(const json_t *store)
{
	print_field("Store", "%s", reply_text(store, "url"));
	if (*reply_text(store, "problem"))
		print_field("Store health", "failing for %s: %s",
			    reply_duration(store, "failing_seconds").text, reply_text(store, "problem"));
	else if (reply_count(store, "stuck_requests"))
		print_field("Store health",
			    "it answers, but some requests keep failing (%" PRIu64
			    " now); the daemon's log says why",
			    reply_count(store, "stuck_requests"));
	else
		print_field("Store health", "ok");
	print_field("Traffic", "%s up, %s down, %" PRIu64 " errors", reply_size(store, "uploaded_bytes").text,
		    reply_size(store, "downloaded_bytes").text, reply_count(store, "errors"));
}

static void print_cache(const json_t *cache)
{
	json_t *device;
	size_t i;

	print_field("Cache", "%s log and %s read cache of %s, on %s", reply_size(cache, "log_bytes").text,
		    reply_size(cache, "cached_bytes").text, reply_size(cache, "size_bytes").text,
		    reply_text(cache, "io_engine"));
	json_array_foreach(json_object_get(cache, "devices"), i, device) {
		if (*reply_text(device, "problem"))
			print_field("Device", "not in use: %s", reply_text(device, "problem"));
		else
			print_field("Device", "%s adds %s", reply_text(device, "path"),
				    reply_size(device, "size_bytes").text);
	}
	print_field("Problem", "%s", reply_text(cache, "problem"));
	if (json_is_true(json_object_get(cache, "writes_waiting")))
		print_field("Problem", "the log is full, so writes wait for the store");
}

static void print_membership(const json_t *status)
{
	print_field("Membership", "%s", reply_text(status, "membership"));
	if (json_is_true(json_object_get(status, "cordoned")))
		print_field("Cordoned", "it takes no new volumes");
	print_field("Former id", "%s", reply_text(status, "former_node_id"));
	print_field("Notice", "%s", reply_text(status, "identity_notice"));
	print_field("Problem", "%s", reply_text(status, "commit_problem"));
	if (reply_count(status, "failing_volumes"))
		print_field("Failing", "commits of %" PRIu64 " volume(s); `blkctl list --local` says why",
			    reply_count(status, "failing_volumes"));
}

static void print_memory(const json_t *memory)
{
	AUTO_BUF struct buf parts = { 0 };
	const char *name;
	json_t *part;

	json_object_foreach(json_object_get(memory, "parts"), name, part)
		buf_printf(&parts, "%s %s %s", parts.len ? "," : "", name,
			   reply_size(part, "used_bytes").text);
	if (parts.len)
		print_field("Memory", "%s of %s:%s", reply_size(memory, "used_bytes").text,
			    reply_size(memory, "limit_bytes").text, (char *)parts.data);
}

static int print_tenant(const json_t *status, const json_t *tenant)
{
	json_t *prefix;
	size_t i;

	print_field("Health", "%s%s", reply_text(status, "health"),
		    json_is_true(json_object_get(status, "cordoned")) ? ", cordoned" : "");
	print_field("Tenant", "%s", reply_text(tenant, "name"));
	print_field("Own names", "%s*", reply_text(tenant, "prefix"));
	json_array_foreach(json_object_get(tenant, "shared"), i, prefix)
		print_field("Shared names", "%s*", json_string_value(prefix));
	print_field("Sockets", "%s", reply_text(tenant, "socket_dir"));
	print_field("Key", "%s", reply_text(status, "key_id"));
	if (json_is_integer(json_object_get(tenant, "max_volumes")))
		print_field("Max volumes", "%" PRIu64, reply_count(tenant, "max_volumes"));
	if (json_is_integer(json_object_get(tenant, "max_size_bytes")))
		print_field("Max size", "%s in all", reply_size(tenant, "max_size_bytes").text);
	if (json_is_integer(json_object_get(tenant, "max_snapshots")))
		print_field("Max snapshots", "%" PRIu64 " of each volume",
			    reply_count(tenant, "max_snapshots"));
	return 0;
}

int run_status(struct cli *cli)
{
	AUTO_JSON json_t *status = NULL;
	int rc = call_daemon(cli, "GET", NULL, &status, "/v1/status");
	json_t *key;
	size_t i;

	for (int tries = 0; rc == -ECONNREFUSED && cli_has(cli, "wait") && tries < WAIT_TRIES; tries++) {
		usleep(WAIT_PAUSE_US);
		rc = call_daemon(cli, "GET", NULL, &status, "/v1/status");
	}
	if (rc < 0 || cli->json)
		return rc;
	print_field("Node", "%s (%s), blkd %s", reply_text(status, "node"), reply_text(status, "node_id"),
		    reply_text(status, "version"));
	if (json_object_get(status, "tenant"))
		return print_tenant(status, json_object_get(status, "tenant"));
	print_membership(status);
	print_store(json_object_get(status, "store"));
	json_array_foreach(json_object_get(status, "key_ids"), i, key)
		print_field("Key", "%s%s", json_string_value(key),
			    json_equal(key, json_object_get(status, "key_id")) ? " (seals new volumes)" : "");
	print_cache(json_object_get(status, "cache"));
	print_memory(json_object_get(status, "memory"));
	if (reply_count(status, "io_threads"))
		print_field("I/O threads", "%" PRIu64, reply_count(status, "io_threads"));
	print_field("Volumes", "%" PRIu64 " on this node, %" PRIu64 " attached, %" PRIu64 " fenced",
		    reply_count(status, "local_volumes"), reply_count(status, "attachments"),
		    reply_count(status, "fenced_volumes"));
	if (reply_count(status, "unsent_bytes"))
		print_field("Not durable", "%s, for up to %s", reply_size(status, "unsent_bytes").text,
			    reply_duration(status, "unsent_seconds").text);
	else
		print_field("Not durable", "0 B");
	return 0;
}
