/*
 * The open instants, and the routes that open and close them. An instant keeps its data from being freed, and
 * its client may die. So it is closed when it has been idle too long, or to make room for a newer one.
 * Requests that are reading it then go on, since each has its own reference to the export.
 */
#include "blkd/api/instants.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "blkd/api/handlers.h"
#include "blkd/api/render.h"

/* Long enough for a client that pauses between reads, and short beside the collector's grace. */
#define IDLE_NS_MAX (300 * NS_PER_S)
enum {
	INSTANTS_MAX = 256 /* each may be a GC root in the node's record, which is written whole */
};

struct instant {
	struct api *api;
	struct link link; /* in api->instants */
	struct timer idle;
	struct ref_name ref;
	struct short_text id;
	struct export *export;
	struct api_load *load; /* of whoever opened it */
};

static struct api_load operator_load;

static struct api_load *load_of(const struct api_call *call)
{
	return call->tenant ? &call->tenant->state->load : &operator_load;
}

static void instant_free(struct instant *instant)
{
	link_remove(&instant->link);
	instant->api->instant_count--;
	instant->load->instants--;
	timer_stop(instant->api->loop, &instant->idle);
	ops_export_close(instant->export);
	free(instant);
}

static void idle_fire(struct timer *timer)
{
	instant_free(container_of(timer, struct instant, idle));
}

static void mark_used(struct instant *instant)
{
	link_remove(&instant->link);
	list_push_front(&instant->api->instants, &instant->link);
	timer_start(instant->api->loop, &instant->idle, IDLE_NS_MAX);
}

static struct instant *find(const struct api_call *call, const struct ref_name *ref, const char *id)
{
	ASSERT_ON_LOOP(call->api->loop);
	list_each(instant, &call->api->instants, struct instant, link)
		if (strcmp(instant->id.text, id) == 0 && strcmp(instant->ref.volume, ref->volume) == 0 &&
		    strcmp(instant->ref.snapshot, ref->snapshot) == 0 &&
		    (!call->tenant || instant->load == load_of(call)))
			return instant;
	return NULL;
}

/* Closes the one that has been idle longest, of whoever has the most. */
static void make_room(struct api *api)
{
	struct instant *chosen = list_first(&api->instants, struct instant, link);

	list_each(instant, &api->instants, struct instant, link)
		chosen = instant->load->instants >= chosen->load->instants ? instant : chosen;
	instant_free(chosen);
}

int instant_open(struct api_call *call, const struct ref_name *ref, const char *id, struct export **out)
{
	struct instant *instant = id ? find(call, ref, id) : NULL;
	uint64_t size_bytes;

	if (!id)
		return ops_export_open(call->node, ref, out, &size_bytes, call->err);
	if (!instant)
		return err_set(call->err, -ENOENT,
			       "%s has no such instant; one ends after %s without use, after %d others have "
			       "been used, or when the daemon stops",
			       ref_text(ref).text, duration_text(IDLE_NS_MAX).text, INSTANTS_MAX);
	mark_used(instant);
	*out = ops_export_share(instant->export);
	return 0;
}

struct short_text instant_etag(struct api *api, const struct export *export)
{
	struct short_text etag;

	if (!api->run_id)
		api->run_id = loop_random_u64(api->loop);
	snprintf(etag.text, sizeof(etag.text), "\"%016" PRIx64 "\"", ops_export_version(export, api->run_id));
	return etag;
}

struct opened {
	struct short_text id, etag;
	uint64_t size_bytes;
};

static int run_open(struct api_call *call, void *arg)
{
	struct opened *opened = arg;
	struct api *api = call->api;
	struct instant *instant;
	struct export *export;
	int rc = ops_export_open(call->node, call->ref, &export, &opened->size_bytes, call->err);

	if (rc < 0)
		return rc;
	if (api->instant_count == INSTANTS_MAX)
		make_room(api);
	snprintf(opened->id.text, sizeof(opened->id.text), "%016" PRIx64, loop_random_u64(api->loop));
	opened->etag = instant_etag(api, export);
	instant = NEW(struct instant);
	*instant = (struct instant){ .api = api,
				     .idle.fire = idle_fire,
				     .ref = *call->ref,
				     .id = opened->id,
				     .export = export,
				     .load = load_of(call) };
	instant->load->instants++;
	api->instant_count++;
	mark_used(instant);
	return 0;
}

int handle_instant_open(struct api_request *request)
{
	struct opened opened;
	int rc = api_run(request, run_open, &opened);

	return rc < 0 ? rc
		      : api_reply(request, 201,
				  json_pack("{s:s, s:s, s:I}", "instant", opened.id.text, "etag",
					    opened.etag.text, "size_bytes", (json_int_t)opened.size_bytes));
}

static int run_close(struct api_call *call, void *id)
{
	struct instant *instant = find(call, call->ref, id);

	if (instant)
		instant_free(instant);
	return 0;
}

int handle_instant_close(struct api_request *request)
{
	int rc = api_run(request, run_close, request->id);

	return rc < 0 ? rc : api_reply_done(request);
}
