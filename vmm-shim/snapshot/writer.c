/* Builds the requests for /v1/sandboxes/NAME/writer, and reads their replies. */
#include "vmm-shim/snapshot/writer.h"

#include <string.h>
#include <sys/random.h>

#include "base/mem.h"

/* A look is one request to the store. It is repeated anyway, and must not hold up a signal for long. */
#define LOOK_TIMEOUT_NS (10 * NS_PER_S)

int writer_init(struct writer *writer, const struct volume_set *volumes, const char *name, struct err *err)
{
	uint8_t random[(ID_TEXT_SIZE - 1) / 2];

	if (getrandom(random, sizeof(random), 0) != sizeof(random))
		return err_sys(err, "cannot generate an id for this copy of %s", name);
	writer->volumes = volumes;
	STR_SET(writer->name, name);
	hex_encode(writer->id, random, sizeof(random));
	return 0;
}

/* `out` may be NULL. */
static int call(const struct writer *writer, const char *method, json_t *body, struct series_view *out,
		struct err *err)
{
	struct daemon_request request = { method,    "sandboxes", writer->name,
					  "/writer", body,	  .timeout_ns = body ? 0 : LOOK_TIMEOUT_NS };
	AUTO_JSON json_t *reply = NULL;
	int rc = daemon_call(writer->volumes, &request, &reply, err);

	if (!out)
		return rc;
	*out = (struct series_view){ reply_count(reply, "epoch"), reply_count(reply, "number"),
				     .is_ours = strcmp(reply_text(reply, "writer"), writer->id) == 0,
				     .is_incoming = json_is_true(json_object_get(reply, "incoming")),
				     .is_busy = json_is_true(json_object_get(reply, "busy")) };
	STR_SET(out->writer, reply_text(reply, "writer"));
	STR_SET(out->state, reply_text(reply, "state"));
	STR_SET(out->to, reply_text(reply, "to"));
	STR_SET(out->latest, reply_text(reply, "latest"));
	return rc;
}

int writer_look(const struct writer *writer, struct series_view *out, struct err *err)
{
	return call(writer, "GET", NULL, out, err);
}

int writer_check(const struct writer *writer, struct series_view *out, struct err *err)
{
	int rc = writer_look(writer, out, err);

	if (rc == -ENOENT || rc == -EINVAL)
		return err_set(err, -EIDRM, "the series %s has been removed", writer->name);
	if (rc == 0 && !out->is_ours)
		return err_set(err, -EIDRM, "a later copy of %s has started, at epoch %ju", writer->name,
			       (uintmax_t)out->epoch);
	return rc;
}

int writer_claim(const struct writer *writer, bool force, const char *if_writer, struct series_view *out,
		 struct err *err)
{
	return call(writer, "PUT",
		    json_pack("{s:s s:b s:s*}", "writer", writer->id, "force", force, "if_writer", if_writer),
		    out, err);
}

int writer_claim_offer(const struct writer *writer, const char *snapshot_id, struct err *err)
{
	return call(
		writer, "PUT",
		json_pack("{s:s s:b s:s}", "writer", writer->id, "incoming", true, "if_latest", snapshot_id),
		NULL, err);
}

int writer_set_state(const struct writer *writer, const char *state, struct err *err)
{
	return call(writer, "PATCH", json_pack("{s:s s:s}", "writer", writer->id, "state", state), NULL, err);
}

int writer_answer(const struct writer *writer, const char *state, const char *snapshot_id, struct err *err)
{
	return call(writer, "PATCH", json_pack("{s:s s:s}", "state", state, "if_latest", snapshot_id), NULL,
		    err);
}

bool series_is(const struct series_view *view, const char *state)
{
	return strcmp(view->state, state) == 0;
}

bool failure_may_pass(int rc)
{
	return rc == -EBUSY || rc == -ETIMEDOUT || rc == -EAGAIN || rc == -ESHUTDOWN || rc == -ECONNREFUSED ||
	       rc == -ECONNRESET;
}
