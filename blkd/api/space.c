/* The route that looks into one pack of the store. */
#include "blkd/ops/space.h"

#include "blkd/api/handlers.h"
#include "blkd/api/render.h"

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
