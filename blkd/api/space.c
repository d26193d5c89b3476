/* Routes that look at the store itself: space by volume, and the contents of a pack. */
#include "blkd/ops/space.h"

#include "blkd/api/handlers.h"
#include "blkd/api/render.h"

static int run_usage(struct api_call *call, void *arg)
{
	return ops_usage(call->node, call->tenant, arg, &call->progress, call->err);
}

static json_t *render_usage(const struct usage *usage)
{
	json_t *out = json_object(), *items = json_array();
	uint64_t own_bytes = 0, deduplicated_bytes = 0;

	for (size_t i = 0; i < usage->volumes.len; i++) {
		const struct volume_usage *volume = &usage->volumes.items[i];
		json_t *item = json_object();

		put(item, "ref", render_text(volume->name));
		put(item, "kind", json_string(volume->is_sandbox ? "sandbox" : "volume"));
		put_count(item, "size_bytes", volume->size_bytes);
		put_count(item, "data_bytes", volume->data_bytes);
		put_count(item, "own_bytes", volume->own_bytes);
		put_count(item, "deduplicated_bytes", volume->deduplicated_bytes);
		json_array_append_new(items, item);
		own_bytes += volume->own_bytes;
		deduplicated_bytes += volume->deduplicated_bytes;
	}
	put(out, "items", items);
	put_count(out, "packs", usage->packs);
	put_count(out, "stored_bytes", usage->stored_bytes);
	put_count(out, "own_bytes", own_bytes);
	put_count(out, "shared_bytes", usage->shared_bytes);
	put_count(out, "deduplicated_bytes", deduplicated_bytes);
	put_count(out, "other_bytes",
		  usage->stored_bytes - MIN(usage->stored_bytes, own_bytes + usage->shared_bytes));
	return out;
}

static void drop_totals_of_store(json_t *usage)
{
	put(usage, "packs", json_null());
	put(usage, "stored_bytes", json_null());
	put(usage, "other_bytes", json_null());
}

int handle_usage(struct api_request *request)
{
	struct usage usage = { 0 };
	int rc = api_run(request, run_usage, &usage);

	if (rc == 0)
		api_reply(request, 200, render_usage(&usage));
	if (rc == 0 && request->tenant)
		drop_totals_of_store(request->reply);
	free(usage.volumes.items);
	return rc;
}

struct pack_args {
	const char *key;
	bool with_users;
	struct pack_report report;
};

static int run_pack(struct api_call *call, void *arg)
{
	struct pack_args *args = arg;

	return ops_pack(call->node, args->key, args->with_users, &args->report, &call->progress, call->err);
}

static json_t *render_frame(const struct frame_report *frame, bool with_users)
{
	json_t *out = json_object();

	put_count(out, "offset_bytes", frame->offset_bytes);
	put_count(out, "length_bytes", frame->len_bytes);
	put(out, "kind", json_string(frame->is_blob ? "blob" : frame->items ? "blocks" : "unknown"));
	put_count(out, "items", frame->items);
	put_count(out, "plain_bytes", frame->plain_bytes);
	put(out, "compressed", json_boolean(frame->is_compressed));
	put(out, "key_id", render_hex(frame->key_id));
	put(out, "first_in", render_text(frame->home));
	put(out, "problem", render_text(frame->problem));
	if (with_users) {
		put_count(out, "live_items", frame->live_items);
		put(out, "volume", render_text(frame->volume));
		put(out, "shared", json_boolean(frame->is_shared));
	}
	return out;
}

int handle_pack(struct api_request *request)
{
	AUTO_JSON json_t *frames = json_array(), *moved_to = json_array();
	struct pack_args args = { 0 };
	const struct pack_report *report = &args.report;
	int rc;

	field_require(&request->body, "key");
	field_text(&request->body, "key", &args.key);
	field_flag(&request->body, "users", &args.with_users);
	rc = api_run(request, run_pack, &args);
	for (size_t i = 0; i < report->frames.len; i++)
		json_array_append_new(frames, render_frame(&report->frames.items[i], args.with_users));
	for (size_t i = 0; i < report->moved_to.len; i++)
		json_array_append_new(moved_to, json_string(report->moved_to.items[i].text));
	free(report->frames.items);
	free(report->moved_to.items);
	return rc < 0 ? rc
		      : api_reply(request, 200,
				  json_pack("{s:I, s:O, s:O}", "size_bytes", (json_int_t)report->size_bytes,
					    "frames", frames, "moved_to", moved_to));
}
