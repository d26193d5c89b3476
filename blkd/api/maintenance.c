/* Routes that maintain the store: gc, and retiring a node. */
#include "blkd/api/handlers.h"
#include "blkd/api/render.h"
#include "blkd/ops/retire.h"

static json_t *render_warnings(const struct warnings *warnings)
{
	json_t *texts = json_array();

	for (size_t i = 0; i < warnings->count; i++)
		json_array_append_new(texts, render_text(warnings->texts[i]));
	return texts;
}

struct collection {
	uint64_t grace_ns;
	bool dry_run;
	struct gc_report report;
};

static int run_gc(struct api_call *call, void *arg)
{
	struct collection *gc = arg;

	return ops_gc(call->node, gc->grace_ns, gc->dry_run, &gc->report, &call->progress, call->err);
}

int handle_gc(struct api_request *request)
{
	struct collection gc = { .grace_ns = request->api->gc_grace_ns };
	json_t *reply;
	int rc;

	field_duration(&request->body, "grace_seconds", &gc.grace_ns);
	field_flag(&request->body, "dry_run", &gc.dry_run);
	rc = api_run(request, run_gc, &gc);
	if (rc < 0)
		return rc;
	reply = json_object();
	put_count(reply, "packs", gc.report.packs);
	put_count(reply, "stored_bytes", gc.report.stored_bytes);
	put_count(reply, "live_bytes", gc.report.live_bytes);
	put_count(reply, "deleted_packs", gc.report.deleted_packs);
	put_count(reply, "compacted_packs", gc.report.compacted_packs);
	put_count(reply, "freed_bytes", gc.report.freed_bytes);
	put_count(reply, "expired_volumes", gc.report.expired_volumes);
	put(reply, "dry_run", json_boolean(gc.dry_run));
	put(reply, "warnings", render_warnings(&gc.report.warnings));
	return api_reply(request, 200, reply);
}

struct retirement {
	const char *who;
	struct retire_report report;
};

static int run_retire(struct api_call *call, void *arg)
{
	struct retirement *retirement = arg;

	return ops_retire_node(call->node, retirement->who, &retirement->report, call->err);
}

static json_t *render_retirement(const struct retirement *retirement)
{
	const struct retire_report *report = &retirement->report;
	json_t *reply = json_object(), *deleted = json_array();

	for (size_t i = 0; i < report->deleted.len; i++)
		json_array_append_new(deleted, json_string(report->deleted.items[i].volume));
	put(reply, "node", json_string(retirement->who));
	put_count(reply, "released_volumes", report->released_volumes);
	put(reply, "deleted_volumes", deleted);
	put(reply, "already_retired", json_boolean(report->was_retired));
	put(reply, "warnings", render_warnings(&report->warnings));
	return reply;
}

int handle_retire(struct api_request *request)
{
	struct retirement retirement = { .who = request->id };
	int rc = api_run(request, run_retire, &retirement);

	if (rc == 0)
		rc = api_reply(request, 200, render_retirement(&retirement));
	retire_report_free(&retirement.report);
	return rc;
}
