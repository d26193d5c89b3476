/* Routes that inspect disks: tree, extents, diff and verify. */
#include "blkd/api/handlers.h"
#include "blkd/api/instants.h"
#include "blkd/api/render.h"

/* A page of results is built in memory, so its size trades round trips against the API's budget. */
enum {
	PAGE_EXTENTS_DEFAULT = 10000,
	PAGE_EXTENTS_MAX = 100000
};

static int run_tree(struct api_call *call, void *arg)
{
	return ops_tree(call->node, call->tenant, *call->ref->volume ? call->ref : NULL, arg, call->err);
}

static json_t *render_tree(const struct tree *tree)
{
	AUTO_FREE size_t *depths = mem_zalloc(tree->list.len + 1, sizeof(*depths));
	json_t *items = json_array();

	for (size_t i = 0; i < tree->list.len; i++) {
		const struct tree_item *item = &tree->list.items[i];
		bool is_root = item->parent < 0;
		json_t *out = json_object();

		depths[i] = is_root ? 0 : depths[item->parent] + 1;
		put(out, "ref", render_text(ref_text(&item->name).text));
		put(out, "id", render_id(&item->id));
		put(out, "state", render_state(item->state));
		put(out, "parent",
		    is_root ? json_null() : render_text(ref_text(&tree->list.items[item->parent].name).text));
		put_count(out, "depth", depths[i]);
		put(out, "created_at", render_instant(item->created_unix_ns));
		put_count(out, "own_bytes", item->own_bytes);
		put_count(out, "shared_bytes", item->shared_bytes);
		json_array_append_new(items, out);
	}
	return json_pack("{s:o}", "items", items);
}

int handle_tree(struct api_request *request)
{
	struct tree tree = { 0 };
	int rc;

	field_ref(&request->query, "ref", TENANT_READS, &request->ref);
	rc = api_run(request, run_tree, &tree);
	if (rc == 0)
		api_reply(request, 200, render_tree(&tree));
	free(tree.list.items);
	return rc;
}

struct extent_args {
	struct ref_name other;
	const char *instant, *other_instant; /* or NULL */
	uint64_t offset_bytes, end_bytes, limit;
	struct extents found;
};

static struct extent_args field_extent_args(struct fields *query)
{
	struct extent_args args = { .end_bytes = VOLUME_BYTES_MAX, .limit = PAGE_EXTENTS_DEFAULT };

	field_size(query, "offset_bytes", &args.offset_bytes);
	field_count(query, "limit", 1, PAGE_EXTENTS_MAX, &args.limit);
	field_text(query, "instant", &args.instant);
	return args;
}

static int run_extents(struct api_call *call, void *arg)
{
	struct extent_args *args = arg;

	return ops_extents(call->node, call->ref, args->offset_bytes, args->end_bytes, args->limit,
			   &args->found, call->err);
}

static int run_extents_of_instant(struct api_call *call, void *arg)
{
	struct extent_args *args = arg;
	struct export *export;
	int rc = instant_open(call, call->ref, args->instant, &export);

	if (rc < 0)
		return rc;
	rc = ops_export_extents(export, args->offset_bytes, args->end_bytes, args->limit, &args->found,
				call->err);
	ops_export_close(export);
	return rc;
}

int handle_extents(struct api_request *request)
{
	struct extent_args args = field_extent_args(&request->query);
	int rc;

	if (field_size(&request->query, "end_bytes", &args.end_bytes) && args.end_bytes < args.offset_bytes)
		field_refuse(&request->query, "end_bytes", "this must not be less than offset_bytes");
	request->working_bytes = args.limit * sizeof(struct extent);
	rc = api_run(request, args.instant ? run_extents_of_instant : run_extents, &args);
	if (rc == 0)
		api_reply(request, 200,
			  json_pack("{s:o, s:o}", "extents", render_extents(&args.found), "next_bytes",
				    render_next(args.found.next_bytes)));
	free(args.found.list.items);
	return rc;
}

static int run_diff(struct api_call *call, void *arg)
{
	struct extent_args *args = arg;

	return ops_diff(call->node, call->ref, &args->other, args->offset_bytes, args->limit, &args->found,
			call->err);
}

static int run_diff_instants(struct api_call *call, void *arg)
{
	struct extent_args *args = arg;
	struct export *from, *to;
	int rc = instant_open(call, call->ref, args->instant, &from);

	if (rc < 0)
		return rc;
	rc = instant_open(call, &args->other, args->other_instant, &to);
	if (rc == 0) {
		rc = ops_export_diff(from, to, args->offset_bytes, args->limit, &args->found, call->err);
		ops_export_close(to);
	}
	ops_export_close(from);
	return rc;
}

static json_t *render_changes(const struct extents *found)
{
	json_t *changes = json_array();

	for (size_t i = 0; i < found->list.len; i++) {
		const struct extent *extent = &found->list.items[i];
		json_t *out = json_object();

		put_count(out, "offset_bytes", extent->offset_bytes);
		put_count(out, "length_bytes", extent->len_bytes);
		put(out, "kind", json_string(extent->tier == TIER_ZERO ? "zero" : "data"));
		json_array_append_new(changes, out);
	}
	return json_pack("{s:o, s:o}", "changes", changes, "next_bytes", render_next(found->next_bytes));
}

int handle_diff(struct api_request *request)
{
	struct extent_args args = field_extent_args(&request->query);
	int rc;

	field_require(&request->query, "to");
	field_ref(&request->query, "to", TENANT_READS, &args.other);
	if (field_text(&request->query, "to_instant", &args.other_instant) != (args.instant != NULL))
		field_refuse(&request->query, "instant", "give both instant and to_instant, or neither");
	request->working_bytes = args.limit * sizeof(struct extent);
	rc = api_run(request, args.instant ? run_diff_instants : run_diff, &args);
	if (rc == 0)
		api_reply(request, 200, render_changes(&args.found));
	free(args.found.list.items);
	return rc;
}

static int run_verify(struct api_call *call, void *arg)
{
	return ops_verify(call->node, call->ref, arg, &call->progress, call->err);
}

int handle_verify(struct api_request *request)
{
	struct verify_report report = { 0 };
	int rc = api_run(request, run_verify, &report);

	if (rc == 0) {
		api_reply(request, 200, json_object());
		put_count(request->reply, "checked_bytes", report.checked_bytes);
		put_count(request->reply, "unsent_bytes", report.unsent_bytes);
		put_count(request->reply, "damaged_bytes", report.damaged_bytes);
		put(request->reply, "damaged", render_extents(&report.damaged));
	}
	free(report.damaged.list.items);
	return rc;
}
