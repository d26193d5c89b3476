/* Routes that start and stop serving disks: attach, detach, handover and drain. */
#include <string.h>

#include "blkd/api/handlers.h"
#include "blkd/api/render.h"
#include "blkd/api/settings.h"
#include "client/control.h"

struct attach_args {
	struct attach_options options;
	struct attach_result result;
};

static int run_attach(struct api_call *call, void *arg)
{
	struct attach_args *args = arg;

	return ops_attach(call->node, call->ref, &args->options, &args->result, call->err);
}

static void field_socket_path(struct fields *body, const char **path)
{
	struct err err;

	if (!field_text(body, "path", path))
		return;
	if (control_check_socket_path(*path, &err) < 0)
		field_refuse(body, "path", "%s", err.text);
	else if (**path != '/')
		field_refuse(body, "path", "%s is not an absolute path", *path);
	else if (access_check_socket(body->tenant, *path, &err) < 0)
		field_forbid(body, "path", &err);
}

int handle_attach(struct api_request *request)
{
	struct attach_args args = { 0 };
	struct attach_options *options = &args.options;
	const struct attach_result *result = &args.result;
	bool uses_hot_set = true;
	json_t *reply;
	int rc;

	field_socket_path(&request->body, &options->path);
	field_socket_access(&request->body, &options->mode, &options->group);
	field_flag(&request->body, "read_only", &options->read_only);
	field_flag(&request->body, "force", &options->force);
	field_flag(&request->body, "incoming", &options->incoming);
	field_flag(&request->body, "exclusive", &options->exclusive);
	field_flag(&request->body, "hot_set", &uses_hot_set);
	options->no_hot_set = !uses_hot_set;
	options->has_if_epoch = field_count(&request->body, "if_epoch", 0, INT64_MAX, &options->if_epoch);
	rc = api_run(request, run_attach, &args);
	if (rc < 0)
		return rc;
	reply = json_object();
	put(reply, "ref", render_text(ref_text(&request->ref).text));
	put(reply, "path", render_text(result->path));
	put(reply, "read_only", json_boolean(result->read_only));
	put_count(reply, "epoch", result->epoch);
	put(reply, "fenced_node", render_text(result->fenced_node));
	put(reply, "recovered_at", render_instant(result->recovered_unix_ns));
	return api_reply(request, 200, reply);
}

static int run_detach(struct api_call *call, void *path)
{
	return ops_detach_at(call->node, call->ref, path, call->err);
}

int handle_detach(struct api_request *request)
{
	const char *path = NULL;
	int rc;

	field_socket_path(&request->query, &path);
	rc = api_run(request, run_detach, (void *)path);
	return rc < 0 ? rc : api_reply_done(request);
}

struct handover_args {
	const char *to;
	struct handover_result result;
};

static int run_handover(struct api_call *call, void *arg)
{
	struct handover_args *args = arg;

	return ops_handover(call->node, call->ref->volume, args->to, &args->result, &call->progress,
			    call->err);
}

int handle_handover(struct api_request *request)
{
	struct handover_args args = { 0 };
	struct err err;
	int rc;

	if (!field_text(&request->body, "to", &args.to))
		field_refuse(&request->body, "to",
			     "give the name or id of the node that is to get the volume");
	else if (name_check(args.to, "node", &err) < 0)
		field_refuse(&request->body, "to", "%s", err.text);
	rc = api_run(request, run_handover, &args);
	if (rc < 0)
		return rc;
	api_reply_done(request);
	put(request->reply, "to", render_text(args.result.successor));
	put(request->reply, "claimed", json_boolean(args.result.is_claimed));
	return 0;
}

struct drain_args {
	bool waits;
	struct drain_report report;
};

static int run_drain(struct api_call *call, void *arg)
{
	struct drain_args *args = arg;

	return ops_drain(call->node, args->waits, &args->report, &call->progress, call->err);
}

/* The reply is the node's status, plus the disks whose guests were disconnected. */
int handle_drain(struct api_request *request)
{
	struct drain_args args = { 0 };
	const struct drain_report *report = &args.report;
	int rc;

	field_flag(&request->body, "wait", &args.waits);
	rc = api_run(request, run_drain, &args);
	if (rc == 0)
		rc = handle_status(request);
	if (rc == 0) {
		json_t *refs = json_array();

		for (size_t i = 0; i < report->disconnected.len; i++)
			json_array_append_new(refs,
					      render_text(ref_text(&report->disconnected.items[i]).text));
		put(request->reply, "disconnected", refs);
	}
	free(report->disconnected.items);
	return rc;
}
