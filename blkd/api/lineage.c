/* Routes that snapshot, roll back and fork. */
#include <string.h>

#include "blkd/api/handlers.h"
#include "blkd/api/render.h"
#include "blkd/api/settings.h"

struct snapshot_args {
	const struct ref_name *refs;
	size_t count;
	char labels[LABELS_SIZE];
	bool has_labels, wait;
	struct item *items; /* one for each REF */
};

static int run_describe(struct api_call *call, void *arg)
{
	struct snapshot_args *args = arg;
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < args->count; i++)
		rc = ops_info(call->node, &args->refs[i], &args->items[i], call->err);
	return rc;
}

static int run_snapshot(struct api_call *call, void *arg)
{
	struct snapshot_args *args = arg;
	int rc = ops_snapshot(call->node, args->refs, args->count, args->labels, args->wait, call->err);

	return rc < 0 ? rc : run_describe(call, args);
}

/* Answers a repeated PUT with the snapshot that exists, after waiting for it to be durable if asked to. */
static int run_find_existing(struct api_call *call, void *arg)
{
	struct snapshot_args *args = arg;
	int rc = run_describe(call, args);

	if (rc < 0 || !args->wait || args->items->state == ITEM_DURABLE)
		return rc;
	rc = ops_checkpoint(call->node, call->ref->volume, call->err);
	return rc < 0 ? rc : run_describe(call, args);
}

static void field_snapshot_args(struct fields *body, struct snapshot_args *args)
{
	args->has_labels = field_labels(body, args->labels);
	field_flag(body, "wait", &args->wait);
}

static bool same_labels(const char *first, const char *second)
{
	AUTO_JSON json_t *one = render_labels(first), *other = render_labels(second);

	return json_equal(one, other);
}

int handle_snapshot(struct api_request *request)
{
	struct item item = { 0 };
	struct snapshot_args args = { .refs = &request->ref, .count = 1, .items = &item };
	int rc;

	field_snapshot_args(&request->body, &args);
	rc = api_run(request, run_snapshot, &args);
	if (rc != -EEXIST)
		return rc < 0 ? rc : api_reply(request, 201, render_item(&item));
	rc = api_run(request, run_find_existing, &args);
	if (rc == 0 && args.has_labels && !same_labels(args.labels, item.settings.labels))
		return err_set(&request->err, -EEXIST, "%s exists with other labels; choose another name",
			       ref_text(&request->ref).text);
	return rc < 0 ? rc : api_reply(request, 200, render_item(&item));
}

int handle_snapshot_many(struct api_request *request)
{
	struct snapshot_args args = { 0 };
	AUTO_FREE struct ref_name *refs =
		field_refs(&request->body, "refs", SNAPSHOTS_AT_ONCE_MAX, &args.count);
	AUTO_FREE struct item *items = mem_zalloc(args.count + 1, sizeof(*items));
	json_t *rendered;
	int rc;

	for (size_t i = 0; i < args.count; i++)
		if (!*refs[i].snapshot)
			field_refuse(&request->body, "refs", "%s names no snapshot; write VOLUME@NAME",
				     refs[i].volume);
	field_snapshot_args(&request->body, &args);
	args.refs = refs;
	args.items = items;
	rc = api_run(request, run_snapshot, &args);
	if (rc < 0)
		return rc;
	rendered = json_array();
	for (size_t i = 0; i < args.count; i++)
		json_array_append_new(rendered, render_item(&items[i]));
	return api_reply(request, 201, json_pack("{s:o}", "items", rendered));
}

static int run_rollback(struct api_call *call, void *arg)
{
	(void)arg;
	return ops_rollback(call->node, call->ref, call->err);
}

int handle_rollback(struct api_request *request)
{
	int rc = api_run(request, run_rollback, NULL);

	return rc < 0 ? rc : api_reply_done(request);
}

static int run_fork(struct api_call *call, void *arg)
{
	return ops_fork(call->node, call->ref, arg, call->err);
}

/* The caller frees options->names. */
static void field_fork_names(struct fields *body, struct fork_options *options)
{
	const json_t *names = field_texts(body, "names", FORKS_MAX);
	uint64_t count = 0;

	if (field_count(body, "count", 1, FORKS_MAX, &count) == (names != NULL))
		field_refuse(body, "names", "give either names or a count");
	options->count = names ? json_array_size(names) : count;
	options->names = mem_zalloc(options->count + 1, NAME_SIZE);
	for (size_t i = 0; i < json_array_size(names); i++) {
		const char *name = json_string_value(json_array_get(names, i));

		field_check_volume(body, "names", name, TENANT_OWNS);
		STR_SET(options->names[i], name);
	}
}

int handle_fork(struct api_request *request)
{
	char labels[LABELS_SIZE];
	struct fork_options options = { .tenant = request->tenant };
	AUTO_JSON json_t *names = json_array();
	int rc;

	field_fork_names(&request->body, &options);
	if (field_text(&request->body, "request_id", &options.request_id) &&
	    (!*options.request_id || strlen(options.request_id) > NAME_LEN_MAX))
		field_refuse(&request->body, "request_id", "expected 1 to %d bytes", NAME_LEN_MAX);
	options.labels = field_labels(&request->body, labels) ? labels : NULL;
	field_expiry(&request->body, &options.expires_unix_ns);
	field_flag(&request->body, "ephemeral", &options.ephemeral);
	field_flag(&request->body, "wait", &options.wait);
	request->working_bytes = options.count * NAME_SIZE;
	rc = api_run(request, run_fork, &options);
	for (size_t i = 0; rc == 0 && i < options.count; i++)
		json_array_append_new(names, json_string(options.names[i]));
	free(options.names);
	return rc < 0 ? rc : api_reply(request, 201, json_pack("{s:O}", "names", names));
}
