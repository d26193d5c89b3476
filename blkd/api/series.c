/* Routes about the writer of a series of sandbox snapshots. */
#include "blkd/api/series.h"

#include <string.h>

#include "blkd/api/handlers.h"
#include "blkd/api/render.h"

struct series_args {
	struct series_terms terms;
	enum series_claim kind;
	struct series_status status;
};

void field_series_terms(struct fields *body, struct series_terms *terms)
{
	const char *text;

	if (field_text(body, "writer", &text) &&
	    (name_check(text, "writer", NULL) < 0 || !STR_SET(terms->writer, text)))
		field_refuse(body, "writer", "expected up to %d letters and digits", WRITER_ID_SIZE - 1);
	if (field_text(body, "if_latest", &text) &&
	    (strlen(text) != 2 * sizeof(struct id) ||
	     !hex_decode(&terms->if_latest, sizeof(struct id), text) ||
	     mem_is_zero(&terms->if_latest, sizeof(struct id))))
		field_refuse(body, "if_latest", "expected the id of a sandbox snapshot");
}

static enum series_state field_state(struct fields *body)
{
	unsigned state = SERIES_RUNNING;

	field_choice(body, "state", series_state_names, &state);
	return state;
}

void field_series_state(struct fields *body, struct series_terms *terms)
{
	enum series_state state = terms->state = field_state(body);
	const char *to = NULL;
	struct err err;

	if (state == SERIES_READY || state == SERIES_DECLINED)
		field_refuse(body, "state", "expected running, stopped, moving or offered");
	if (state != SERIES_RUNNING)
		field_require(body, "writer");
	if (field_text(body, "to", &to) != (state == SERIES_MOVING || state == SERIES_OFFERED))
		field_refuse(body, "to", "the states moving and offered need it, and no others take it");
	if (to && name_check(to, "node", &err) < 0)
		field_refuse(body, "to", "%s", err.text);
	STR_SET(terms->to, to ? to : "");
}

static int run_and_reply(struct api_request *request, int (*run)(struct api_call *call, void *arg),
			 struct series_args *args)
{
	const struct series_status *status = &args->status;
	const struct series_writer *writer = &status->writer;
	int rc = api_run(request, run, args);
	json_t *out;

	if (rc < 0)
		return rc;
	out = json_object();
	put_count(out, "epoch", writer->epoch);
	put(out, "writer", render_text(writer->id));
	put(out, "state", render_text(writer->epoch ? series_state_names[writer->state] : NULL));
	put(out, "to", render_text(writer->to));
	put(out, "incoming", json_boolean(status->is_incoming));
	put(out, "busy", json_boolean(status->is_busy));
	put_count(out, "number", status->number);
	put(out, "latest", render_id(&status->latest));
	return api_reply(request, 200, out);
}

static int run_status(struct api_call *call, void *arg)
{
	return ops_series_status(call->node, call->ref->volume, &((struct series_args *)arg)->status,
				 call->err);
}

int handle_series_status(struct api_request *request)
{
	return run_and_reply(request, run_status, &(struct series_args){ 0 });
}

static int run_claim(struct api_call *call, void *arg)
{
	struct series_args *args = arg;

	return ops_series_claim(call->node, call->ref->volume, &args->terms, args->kind, &args->status,
				call->err);
}

int handle_series_claim(struct api_request *request)
{
	struct fields *body = &request->body;
	struct series_args args = { 0 };
	bool force = false, incoming = false;
	const char *if_writer;

	field_require(body, "writer");
	field_series_terms(body, &args.terms);
	args.terms.has_if_writer = field_text(body, "if_writer", &if_writer);
	if (args.terms.has_if_writer && !STR_SET(args.terms.if_writer, if_writer))
		field_refuse(body, "if_writer", "expected up to %d letters and digits", WRITER_ID_SIZE - 1);
	field_flag(body, "force", &force);
	field_flag(body, "incoming", &incoming);
	if (incoming)
		field_require(body, "if_latest");
	if (incoming && force)
		field_refuse(body, "force", "an incoming claim cannot be forced");
	args.kind = incoming ? CLAIM_INCOMING : force ? CLAIM_FORCED : CLAIM_IDLE;
	return run_and_reply(request, run_claim, &args);
}

static int run_set_state(struct api_call *call, void *arg)
{
	struct series_args *args = arg;

	return ops_series_set_state(call->node, call->ref->volume, &args->terms, &args->status, call->err);
}

int handle_series_set_state(struct api_request *request)
{
	struct fields *body = &request->body;
	struct series_args args = { 0 };
	enum series_state state;

	field_require(body, "state");
	field_series_terms(body, &args.terms);
	state = args.terms.state = field_state(body);
	if (state == SERIES_MOVING || state == SERIES_OFFERED)
		field_refuse(body, "state", "only a snapshot can set moving or offered");
	field_require(body, state == SERIES_READY || state == SERIES_DECLINED ? "if_latest" : "writer");
	return run_and_reply(request, run_set_state, &args);
}
