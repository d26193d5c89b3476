/*
 * Routes about the node itself: status, health and rejoin. Even a health probe runs on the owner thread, so
 * an answer shows that the thread is not stuck.
 */
#include "base/fiber.h"
#include "base/version.h"
#include "blkd/api/events.h"
#include "blkd/api/handlers.h"
#include "blkd/api/memory.h"
#include "blkd/api/render.h"

/* A status visits every volume. To keep guests from waiting, each turn of the loop computes only one. */
static int run_status(struct api_call *call, void *arg)
{
	static uint64_t last_turn_ns;

	while (last_turn_ns == loop_now_ns(fiber_loop()))
		fiber_yield();
	last_turn_ns = loop_now_ns(fiber_loop());
	ops_status(call->node, arg);
	return 0;
}

int api_node_status(struct api_request *request, struct node_status *out)
{
	*out = (struct node_status){ 0 };
	return api_run(request, run_status, out);
}

static const char *const membership_names[] = { "confirming", "member", "retired", "unknown" };

static json_t *render_health(const struct node_status *status)
{
	bool degraded = status->store_failing_ns || *status->store_problem || *status->local_problem ||
			*status->commit_problem;

	return json_string(degraded ? "degraded" : "ok");
}

static json_t *render_store(const struct node_status *status)
{
	json_t *out = json_object();

	put(out, "url", render_text(status->store_url));
	put(out, "problem", render_text(status->store_problem));
	put(out, "failing_seconds", render_seconds(status->store_failing_ns));
	put_count(out, "stuck_requests", status->store_stuck_requests);
	put_count(out, "gets", status->store_gets);
	put_count(out, "puts", status->store_puts);
	put_count(out, "deletes", status->store_deletes);
	put_count(out, "lists", status->store_lists);
	put_count(out, "errors", status->store_errors);
	put_count(out, "hedges", status->store_hedges);
	put_count(out, "downloaded_bytes", status->store_bytes_down);
	put_count(out, "uploaded_bytes", status->store_bytes_up);
	return out;
}

static json_t *render_peers(const struct node_status *status)
{
	json_t *out = json_object();

	put_count(out, "count", status->peers);
	put_count(out, "failing", status->failing_peers);
	put_count(out, "errors", status->peer_errors);
	put_count(out, "downloaded_bytes", status->peer_bytes_down);
	put_count(out, "shared_bytes", status->peer_bytes_up);
	return out;
}

static json_t *render_devices(const struct node_status *status)
{
	json_t *out = json_array();

	for (const struct device_status *device = status->device; device < status->device + status->devices;
	     device++) {
		json_t *entry = json_object();

		put(entry, "path", render_text(device->path));
		put_count(entry, "size_bytes", device->size_bytes);
		put(entry, "problem", render_text(device->problem ? device->problem : ""));
		json_array_append_new(out, entry);
	}
	return out;
}

static json_t *render_cache(const struct node_status *status)
{
	json_t *out = json_object();

	put(out, "io_engine", render_text(status->io_engine));
	put(out, "problem", render_text(status->local_problem));
	put_count(out, "size_bytes", status->cache_bytes);
	put_count(out, "log_bytes", status->log_bytes);
	put_count(out, "cached_bytes", status->cached_bytes);
	put_count(out, "map_bytes", status->map_bytes);
	put(out, "writes_waiting", json_boolean(status->writes_waiting));
	put(out, "devices", render_devices(status));
	return out;
}

static json_t *render_status(const struct node_status *status, const struct api *api)
{
	const struct keyring *keyring = api->keyring;
	json_t *out = json_object(), *key_ids = json_array();

	for (size_t i = 0; i < keyring->keys.len; i++)
		json_array_append_new(key_ids, render_hex(keyring->keys.items[i].id));
	for (const struct later_key *later = keyring->later; later; later = later->next)
		json_array_append_new(key_ids, render_hex(later->key.id));
	put(out, "node", render_text(status->name));
	put(out, "node_id", render_hex(status->id));
	put(out, "version", json_string(BLKD_VERSION));
	put(out, "health", render_health(status));
	put(out, "membership", json_string(membership_names[status->membership]));
	put(out, "cordoned", json_boolean(status->is_cordoned));
	put(out, "last_event_id", render_event_id(api, status->last_event));
	put(out, "commit_problem", render_text(status->commit_problem));
	put_count(out, "failing_volumes", status->failing_volumes);
	put(out, "former_node_id", render_hex(status->former_id));
	put(out, "identity_notice", render_text(status->identity_notice));
	put(out, "key_id", render_hex(status->key_id));
	put(out, "key_ids", key_ids);
	put_count(out, "unsent_bytes", status->unsent_bytes);
	put(out, "unsent_seconds", render_seconds(status->unsent_age_ns));
	put_count(out, "io_threads", status->io_threads);
	put_count(out, "local_volumes", status->local_volumes);
	put_count(out, "attachments", status->attachments);
	put_count(out, "fenced_volumes", status->fenced_volumes);
	put_count(out, "commits", status->commits);
	put_count(out, "damaged_blocks", status->damaged_blocks);
	put(out, "blocks_read", render_tiers(status->blocks_read));
	put(out, "store", render_store(status));
	put(out, "peers", render_peers(status));
	put(out, "cache", render_cache(status));
	put(out, "memory", memory_render(&api->memory, status));
	return out;
}

static json_t *render_limit(uint64_t limit)
{
	return limit > INT64_MAX ? json_null() : json_integer((json_int_t)limit);
}

/* The node's counters and the texts of its problems would tell a tenant about the others. */
static json_t *render_tenant_status(const struct node_status *status, const struct api_request *request)
{
	const struct tenant *tenant = request->tenant;
	json_t *out = json_object(), *shared = json_array();

	for (size_t i = 0; i < tenant->readable_count; i++)
		if (!tenant_owns(tenant, tenant->readable[i].text))
			json_array_append_new(shared, json_string(tenant->readable[i].text));
	put(out, "node", render_text(status->name));
	put(out, "node_id", render_hex(status->id));
	put(out, "version", json_string(BLKD_VERSION));
	put(out, "health", render_health(status));
	put(out, "cordoned", json_boolean(status->is_cordoned));
	put(out, "last_event_id", render_event_id(request->api, status->last_event));
	put(out, "key_id", render_hex(api_key_id(request)));
	put(out, "tenant",
	    json_pack("{s:s, s:s, s:o, s:o, s:o, s:o, s:o}", "name", tenant->name, "prefix",
		      tenant->prefix.text, "shared", shared, "socket_dir", render_text(tenant->folder),
		      "max_volumes", render_limit(tenant->max_volumes), "max_size_bytes",
		      render_limit(tenant->max_size_bytes), "max_snapshots",
		      render_limit(tenant->max_snapshots)));
	return out;
}

int handle_status(struct api_request *request)
{
	struct node_status status;
	int rc = api_node_status(request, &status);

	if (rc < 0)
		return rc;
	return api_reply(request, 200,
			 request->tenant ? render_tenant_status(&status, request)
					 : render_status(&status, request->api));
}

int handle_health(struct api_request *request)
{
	struct node_status status;
	int rc = api_node_status(request, &status);

	if (rc < 0)
		return rc;
	return api_reply(request, 200,
			 json_pack("{s:o, s:o}", "health", render_health(&status), "commit_problem",
				   render_text(request->tenant ? NULL : status.commit_problem)));
}

static int run_rejoin(struct api_call *call, void *arg)
{
	return ops_rejoin(call->node, arg, call->err);
}

int handle_rejoin(struct api_request *request)
{
	struct rejoin_report report;
	int rc = api_run(request, run_rejoin, &report);
	json_t *reply;

	if (rc < 0)
		return rc;
	reply = json_object();
	put(reply, "rejoined", json_boolean(report.rejoined));
	put(reply, "node_id", render_hex(report.node_id));
	put(reply, "former_node_id", render_hex(report.former_id));
	put_count(reply, "set_aside_volumes", report.set_aside_volumes);
	return api_reply(request, 200, reply);
}
