/* Routes about the store's nodes: listing them, and cordoning this one. */
#include "blkd/ops/nodes.h"

#include "blkd/api/handlers.h"
#include "blkd/api/render.h"
#include "blkd/ops/cordon.h"

static json_t *render_node(const struct node_item *item)
{
	static const char *const states[] = { "active", "retiring", "retired" };
	json_t *out = json_object();

	put(out, "name", render_text(item->name));
	put(out, "id", render_hex(item->id));
	put(out, "state", json_string(states[item->state]));
	put(out, "cordoned", json_boolean(item->profile.is_cordoned));
	put(out, "version", render_text(item->profile.version));
	put(out, "zone", render_text(item->profile.zone));
	put(out, "url", render_text(item->profile.url));
	put_count(out, "volumes", item->volumes);
	put_count(out, "attached_volumes", item->attached_volumes);
	put(out, "written_at", render_instant(item->written_unix_ns));
	put(out, "self", json_boolean(item->is_self));
	return out;
}

static int run_nodes(struct api_call *call, void *arg)
{
	return ops_nodes(call->node, arg, call->err);
}

int handle_nodes(struct api_request *request)
{
	struct node_items nodes = { 0 };
	AUTO_JSON json_t *items = json_array();
	int rc = api_run(request, run_nodes, &nodes);

	for (size_t i = 0; rc == 0 && i < nodes.list.len; i++)
		json_array_append_new(items, render_node(&nodes.list.items[i]));
	free(nodes.list.items);
	return rc < 0 ? rc : api_reply(request, 200, json_pack("{s:O}", "nodes", items));
}

static int run_cordon(struct api_call *call, void *is_cordoned)
{
	return ops_cordon(call->node, *(bool *)is_cordoned, call->err);
}

static int set_cordon(struct api_request *request, bool is_cordoned)
{
	int rc = api_run(request, run_cordon, &is_cordoned);

	return rc < 0 ? rc : handle_status(request);
}

int handle_cordon(struct api_request *request)
{
	return set_cordon(request, true);
}

int handle_uncordon(struct api_request *request)
{
	return set_cordon(request, false);
}
