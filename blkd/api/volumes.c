/* Routes that list, create, change and remove volumes. */
#include "blkd/api/handlers.h"
#include "blkd/api/render.h"
#include "blkd/api/settings.h"

enum {
	/* A reply is built whole in memory, so these bound what one request takes of the API's share. */
	PAGE_ITEMS_DEFAULT = 1000,
	PAGE_ITEMS_MAX = 10000,
	/* As many as one call can fork, so that one call can remove them again. */
	REMOVALS_MAX = 10000
};

struct listing {
	struct list_options options;
	struct items found;
};

static int run_list(struct api_call *call, void *arg)
{
	struct listing *listing = arg;

	listing->options.tenant = call->tenant;
	return ops_list(call->node, &listing->options, &listing->found, call->err);
}

int handle_list(struct api_request *request)
{
	struct listing listing = { .options.volume = *request->ref.volume ? request->ref.volume : NULL };
	uint64_t limit = PAGE_ITEMS_DEFAULT;
	AUTO_JSON json_t *items = json_array();
	bool with_stats = false;
	struct err mistake;
	int rc;

	field_text(&request->query, "prefix", &listing.options.prefix);
	field_text(&request->query, "label", &listing.options.label);
	if (field_text(&request->query, "owner", &listing.options.owner) &&
	    name_check(listing.options.owner, "node", &mistake) < 0)
		field_refuse(&request->query, "owner", "%s", mistake.text);
	field_text(&request->query, "after", &listing.options.after);
	field_flag(&request->query, "local", &listing.options.local_only);
	field_flag(&request->query, "stats", &with_stats);
	field_count(&request->query, "limit", 1, PAGE_ITEMS_MAX, &limit);
	listing.options.limit = limit;
	request->working_bytes = limit * sizeof(struct item);
	rc = api_run(request, run_list, &listing);
	for (size_t i = 0; rc == 0 && i < listing.found.list.len; i++)
		json_array_append_new(items, render_listed_item(&listing.found.list.items[i], with_stats));
	free(listing.found.list.items);
	if (rc < 0)
		return rc;
	return api_reply(request, 200,
			 json_pack("{s:O, s:o, s:b}", "items", items, "next", render_text(listing.found.next),
				   "local_only", listing.found.local_only));
}

/* The arguments of a command on one volume, and the description of the volume afterwards. */
struct change {
	uint64_t size_bytes;
	struct settings settings;
	unsigned fields;
	bool ephemeral, created;
	struct item item;
	struct sandbox_item *sandbox; /* set if the item is a sandbox snapshot */
};

static int run_info(struct api_call *call, void *arg)
{
	struct change *change = arg;
	int rc = ops_info(call->node, call->ref, &change->item, call->err);

	if (rc < 0 || change->item.kind != KIND_SANDBOX)
		return rc;
	change->sandbox = NEW(struct sandbox_item);
	return ops_sandbox_info(call->node, call->ref, change->sandbox, call->err);
}

static int reply_with_item(struct api_request *request, int (*command)(struct api_call *call, void *arg),
			   struct change *change)
{
	int rc = api_run(request, command, change);

	if (rc == 0)
		api_reply(request, change->created ? 201 : 200,
			  change->sandbox ? render_sandbox(change->sandbox) : render_item(&change->item));
	free(change->sandbox);
	return rc;
}

int handle_info(struct api_request *request)
{
	return reply_with_item(request, run_info, &(struct change){ 0 });
}

static int run_create(struct api_call *call, void *arg)
{
	struct change *change = arg;
	int rc = (change->ephemeral ? ops_create_ephemeral
				    : ops_create)(call->node, call->ref->volume, change->size_bytes,
						  &change->settings, &change->created, call->err);

	return rc < 0 ? rc : run_info(call, change);
}

int handle_create(struct api_request *request)
{
	struct change change = { 0 };

	field_require(&request->body, "size_bytes");
	field_size(&request->body, "size_bytes", &change.size_bytes);
	field_settings(request, &request->body, &change.settings);
	field_flag(&request->body, "ephemeral", &change.ephemeral);
	return reply_with_item(request, run_create, &change);
}

static int run_configure(struct api_call *call, void *arg)
{
	struct change *change = arg;
	int rc = change->fields ? ops_configure(call->node, call->ref->volume, &change->settings,
						change->fields, call->err)
				: 0;

	return rc < 0 ? rc : run_info(call, change);
}

int handle_configure(struct api_request *request)
{
	struct change change = { 0 };

	change.fields = field_settings(request, &request->body, &change.settings);
	return reply_with_item(request, run_configure, &change);
}

static int run_resize(struct api_call *call, void *arg)
{
	struct change *change = arg;
	int rc = ops_resize(call->node, call->ref->volume, change->size_bytes, call->err);

	return rc < 0 ? rc : run_info(call, change);
}

int handle_resize(struct api_request *request)
{
	struct change change = { 0 };

	field_require(&request->body, "size_bytes");
	field_size(&request->body, "size_bytes", &change.size_bytes);
	return reply_with_item(request, run_resize, &change);
}

static int run_checkpoint(struct api_call *call, void *arg)
{
	(void)arg;
	return ops_checkpoint(call->node, call->ref->volume, call->err);
}

int handle_checkpoint(struct api_request *request)
{
	int rc = api_run(request, run_checkpoint, NULL);

	return rc < 0 ? rc : api_reply_done(request);
}

struct removal {
	const struct ref_name *refs;
	size_t count;
	bool force, recursive;
};

static int run_remove(struct api_call *call, void *arg)
{
	const struct removal *removal = arg;

	return ops_remove(call->node, removal->refs, removal->count, removal->force, removal->recursive,
			  call->err);
}

static int remove_refs(struct api_request *request, struct fields *options, const struct ref_name *refs,
		       size_t count)
{
	struct removal removal = { .refs = refs, .count = count };
	json_t *removed;
	int rc;

	field_flag(options, "force", &removal.force);
	field_flag(options, "recursive", &removal.recursive);
	rc = api_run(request, run_remove, &removal);
	if (rc < 0)
		return rc;
	removed = json_array();
	for (size_t i = 0; i < count; i++)
		json_array_append_new(removed, json_string(ref_text(&refs[i]).text));
	return api_reply(request, 200, json_pack("{s:o}", "removed", removed));
}

int handle_remove(struct api_request *request)
{
	return remove_refs(request, &request->query, &request->ref, 1);
}

int handle_remove_many(struct api_request *request)
{
	size_t count;
	AUTO_FREE struct ref_name *refs = field_refs(&request->body, "refs", REMOVALS_MAX, &count);

	return remove_refs(request, &request->body, refs, count);
}
