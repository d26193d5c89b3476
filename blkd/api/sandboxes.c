/* Routes about sandbox snapshots and their hot sets. */
#include <ctype.h>
#include <string.h>

#include "blkd/api/handlers.h"
#include "blkd/api/render.h"
#include "blkd/api/series.h"
#include "blkd/api/settings.h"
#include "blkd/ops/hot_ranges.h"

enum {
	RANGES_MAX = 20000 /* in one request; PARSED_BYTES_MAX in routes.c is sized for it */
};

/* Reports a mistake in one entry of "parts" as a mistake in the body. */
static void finish_entry(struct fields *body, const struct fields *entry)
{
	struct err err;

	if (!json_is_object(entry->object))
		field_refuse(body, "parts", "each part must be an object");
	else if (fields_finish(entry, &err) < 0)
		field_forbid(body, "parts", &err);
}

static void field_part(struct fields *entry, struct sandbox_spec *spec)
{
	struct part_spec *part = &spec->parts[spec->part_count];

	part->tenant = entry->tenant;
	field_require(entry, "name");
	if (field_ref(entry, "ref", TENANT_READS, &part->ref) == field_text(entry, "socket", &part->socket))
		field_refuse(entry, "ref", "give either a ref or a socket");
	if (!field_text(entry, "name", &part->name))
		return;
	if (name_check(part->name, "part", NULL) < 0 || !isalpha((unsigned char)*part->name) ||
	    strlen(part->name) > PART_NAME_MAX)
		field_refuse(entry, "name", "expected a letter and up to %d letters, digits, '.', '_' or '-'",
			     PART_NAME_MAX - 1);
	for (size_t i = 0; i < spec->part_count; i++)
		if (strcmp(spec->parts[i].name, part->name) == 0)
			field_refuse(entry, "name", "%.64s is named twice", part->name);
	spec->part_count++;
}

static void field_spec(struct fields *body, struct sandbox_spec *spec)
{
	const json_t *parts = field_value(body, "parts");
	uint64_t keep = 0;

	if (parts && (json_array_size(parts) == 0 || json_array_size(parts) > SANDBOX_PARTS_MAX))
		field_refuse(body, "parts", "expected an array of 1 to %d parts", SANDBOX_PARTS_MAX);
	for (size_t i = 0; i < MIN(json_array_size(parts), SANDBOX_PARTS_MAX); i++) {
		struct fields entry = { json_array_get(parts, i), .tenant = body->tenant };

		field_part(&entry, spec);
		finish_entry(body, &entry);
	}
	field_count(body, "keep", 1, SERIES_KEEP_MAX, &keep);
	spec->keep = (uint32_t)keep;
	field_series_terms(body, &spec->terms);
	if (series_terms_need_a_series(&spec->terms))
		field_require(body, "keep");
}

static int run_reserve(struct api_call *call, void *arg)
{
	return ops_sandbox_reserve(call->node, call->ref->volume, arg, call->err);
}

int handle_sandbox_reserve(struct api_request *request)
{
	struct sandbox_spec spec = { 0 };
	int rc;

	field_spec(&request->body, &spec);
	rc = api_run(request, run_reserve, &spec);
	return rc < 0 ? rc : api_reply_done(request);
}

struct take_args {
	struct sandbox_spec spec;
	struct sandbox_item made;
};

static int run_take(struct api_call *call, void *arg)
{
	struct take_args *args = arg;

	return ops_sandbox_take(call->node, call->ref->volume, &args->spec, &args->made, call->err);
}

int handle_sandbox_take(struct api_request *request)
{
	AUTO_FREE struct take_args *args = NEW(struct take_args);
	struct fields *body = &request->body;
	int rc;

	field_require(body, "parts");
	field_spec(body, &args->spec);
	field_labels(body, args->spec.labels);
	field_flag(body, "wait", &args->spec.wait);
	field_series_state(body, &args->spec.terms);
	if (field_flag(body, "first", &args->spec.is_first) && args->spec.is_first)
		field_require(body, "writer");
	rc = api_run(request, run_take, args);
	return rc < 0 ? rc : api_reply(request, 201, render_sandbox(&args->made));
}

static void field_kind(struct fields *fields, struct part_fork *kind)
{
	field_flag(fields, "ephemeral", &kind->ephemeral);
	field_expiry(fields, &kind->expires_unix_ns);
}

static void field_kinds(struct fields *body, struct sandbox_fork *fork)
{
	json_t *parts = field_value(body, "parts"), *value;
	const char *name;

	field_kind(body, &fork->kinds[fork->kind_count++]);
	if (parts && (!json_is_object(parts) || json_object_size(parts) > SANDBOX_PARTS_MAX)) {
		field_refuse(body, "parts", "expected an object of at most %d parts", SANDBOX_PARTS_MAX);
		return;
	}
	json_object_foreach(parts, name, value) {
		struct part_fork *kind = &fork->kinds[fork->kind_count++];
		struct fields entry = { value };

		*kind = fork->kinds[0];
		kind->part = name;
		field_kind(&entry, kind);
		finish_entry(body, &entry);
	}
}

static int run_fork(struct api_call *call, void *arg)
{
	return ops_sandbox_fork(call->node, call->ref, arg, call->err);
}

int handle_sandbox_fork(struct api_request *request)
{
	AUTO_FREE struct sandbox_fork *fork = NEW(struct sandbox_fork);
	int rc;

	fork->tenant = request->tenant;
	field_kinds(&request->body, fork);
	field_labels(&request->body, fork->labels);
	rc = api_run(request, run_fork, fork);
	if (rc < 0)
		return rc;
	api_reply(request, 201, render_sandbox(&fork->source));
	for (size_t i = 0; i < fork->source.part_count; i++)
		put(json_array_get(json_object_get(request->reply, "parts"), i), "volume",
		    json_string(fork->names[i]));
	return 0;
}

static int run_hot(struct api_call *call, void *arg)
{
	return ops_hot_ranges(call->node, call->ref, arg, call->err);
}

int handle_hot(struct api_request *request)
{
	AUTO_JSON json_t *pairs = json_array();
	struct ranges ranges = { 0 };
	int rc = api_run(request, run_hot, &ranges);

	for (size_t i = 0; i < ranges.list.len; i++)
		json_array_append_new(pairs,
				      json_pack("[I, I]", (json_int_t)ranges.list.items[i].offset_bytes,
						(json_int_t)ranges.list.items[i].len_bytes));
	free(ranges.list.items);
	return rc < 0 ? rc : api_reply(request, 200, json_pack("{s:O}", "ranges", pairs));
}

static void field_ranges(struct fields *body, struct ranges *out)
{
	json_t *pairs = field_value(body, "ranges");
	bool is_valid = !pairs || (json_is_array(pairs) && json_array_size(pairs) <= RANGES_MAX);

	for (size_t i = 0; is_valid && i < json_array_size(pairs); i++) {
		json_int_t offset = 0, len = 0;

		is_valid = json_unpack(json_array_get(pairs, i), "[II!]", &offset, &len) == 0 &&
			   (uint64_t)len <= VOLUME_BYTES_MAX &&
			   (uint64_t)offset <= VOLUME_BYTES_MAX - (uint64_t)len;
		vec_push(&out->list, (struct range){ (uint64_t)offset, (uint64_t)len });
	}
	if (!is_valid)
		field_refuse(body, "ranges",
			     "expected at most %d pairs of an offset and a length, within 64 TiB",
			     RANGES_MAX);
}

static int run_hot_add(struct api_call *call, void *arg)
{
	return ops_hot_extend(call->node, call->ref, arg, call->err);
}

int handle_hot_add(struct api_request *request)
{
	struct hot_addition args = { 0 };
	int rc;

	field_ranges(&request->body, &args.ranges);
	field_flag(&request->body, "guess", &args.is_guess);
	if (field_text(&request->body, "from", &args.from))
		field_check_volume(&request->body, "from", args.from, TENANT_OWNS);
	rc = api_run(request, run_hot_add, &args);
	free(args.ranges.list.items);
	return rc < 0 ? rc : api_reply_done(request);
}
