/*
 * GET /v1/events. A follower is only a position. Its connection's thread has the owner thread copy the next
 * few events, and then renders and sends them. So nothing is queued for a client that is slow, and one that
 * has fallen out of the node's ring learns that when it next asks.
 */
#include "blkd/api/events.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/poll.h"
#include "blkd/api/handlers.h"
#include "blkd/api/render.h"
#include "blkd/volume/node.h"

/* Well within the time after which the listener, or a proxy, closes a silent connection. */
#define HEARTBEAT_NS (10 * NS_PER_S)
/* A follower that has caught up waits this long, so that it costs the owner thread 50 visits a second at
 * most. */
#define GATHER_NS (20 * NS_PER_MS)
/* Rendered, this many bytes of events fit in the memory that each connection has for its request. */
#define BATCH_BYTES (4 * KIB)
enum {
	RUN_DIGITS = 16,
	RUN_RANDOM_BITS = 22
};

/* What each type is called, and what its `other` and `count` are called if it has them. */
static const struct {
	const char *name, *other, *count;
} types[EVENT_TYPES] = {
	[EVENT_CREATED] = { "created", "parent" },
	[EVENT_SNAPSHOT] = { "snapshot" },
	[EVENT_CHANGED] = { "changed" },
	[EVENT_CHECKPOINT] = { "checkpoint" },
	[EVENT_DURABLE] = { "durable" },
	[EVENT_REMOVED] = { "removed" },
	[EVENT_EXPIRED] = { "expired" },
	[EVENT_FENCED] = { "fenced", "kept_as", "epoch" },
	[EVENT_ATTACHED] = { "attached", "path" },
	[EVENT_DETACHED] = { "detached" },
	[EVENT_CONNECTED] = { "connected", NULL, "connections" },
	[EVENT_DISCONNECTED] = { "disconnected", NULL, "connections" },
	[EVENT_INCOMING] = { "incoming", "path" },
	[EVENT_OFFERED] = { "offered", "to" },
	[EVENT_HANDED_OVER] = { "handed_over", "to" },
	[EVENT_TAKEN_BACK] = { "taken_back" },
	[EVENT_CANNOT_COMMIT] = { "cannot_commit" },
	[EVENT_CAN_COMMIT] = { "can_commit" },
	[EVENT_STARTED] = { "started" },
	[EVENT_STOPPING] = { "stopping" },
	[EVENT_OUTAGE] = { "outage" },
	[EVENT_OUTAGE_ENDED] = { "outage_ended" },
	[EVENT_RETIRED] = { "retired" },
	[EVENT_NEW_ID] = { "new_id" },
	[EVENT_CORDONED] = { "cordoned" },
	[EVENT_UNCORDONED] = { "uncordoned" },
	[EVENT_JOB_ENDED] = { "job_ended", "job" },
};

enum origin {
	FROM_POSITION, /* after the event with the follower's number */
	FROM_NOW,
	FROM_ELSEWHERE, /* after an event of another run */
};

struct follower {
	struct api_stream stream;
	enum origin origin;
	uint64_t number;
	bool follows;
	uint64_t until_ns;     /* 0 for never */
	uint64_t heartbeat_ns; /* when the next is due; 0 before the first, which is sent at once */
	uint64_t rests_until_ns;

	/* What the last visit to the owner thread brought. */
	const char *gap; /* why events were missed just before the copies; or NULL */
	uint64_t first;	 /* the number just before the copies */
	uint64_t unix_ns;
	struct buf copies;
	bool has_caught_up;

	struct buf lines;
	size_t sent;
};

uint64_t events_new_run(struct loop *loop)
{
	return loop_wall_ns(loop) / NS_PER_MS << RUN_RANDOM_BITS |
	       loop_random_u64(loop) >> (64 - RUN_RANDOM_BITS);
}

json_t *render_event_id(const struct api *api, uint64_t number)
{
	return json_sprintf("%016" PRIx64 "-%012" PRIu64, api->events_run, number);
}

static const char *find_gap(const struct follower *follower, const struct events *events)
{
	if (follower->origin == FROM_ELSEWHERE)
		return "the id is from before the daemon's last start, or from another node";
	if (follower->number > events->last)
		return "this node has had no event with that id";
	return follower->number < events->dropped ? "the node no longer keeps the events that came next"
						  : NULL;
}

/* Running out of time is no failure: the caller then sends a heartbeat, or ends the stream. */
static int run_copy(struct api_call *call, void *arg)
{
	struct follower *follower = arg;
	struct events *events = &call->node->events;
	int rc = 0;

	if (follower->origin == FROM_NOW)
		follower->number = events->last;
	while (rc == 0 && follower->follows && follower->heartbeat_ns && follower->number == events->last)
		rc = fiber_wait_until_deadline(&events->added, "an event", call->err);
	follower->gap = find_gap(follower, events);
	follower->origin = FROM_POSITION;
	follower->first = follower->gap ? events->dropped : follower->number;
	follower->copies.len = 0;
	follower->number = events_copy(events, follower->first, BATCH_BYTES, &follower->copies);
	follower->has_caught_up = follower->number == events->last;
	follower->unix_ns = loop_wall_ns(call->node->loop);
	return rc == -ETIMEDOUT ? 0 : rc;
}

static json_t *render_line(const struct api *api, uint64_t number, uint64_t unix_ns, const char *type)
{
	return json_pack("{s:o, s:o, s:s, s:n}", "id", render_event_id(api, number), "time",
			 render_instant(unix_ns), "type", type, "ref");
}

/* The cause of a node's trouble may name its store, or another tenant's volume. */
static json_t *render_event(const struct api_request *request, const struct event *event)
{
	json_t *out = render_line(request->api, event->number, event->unix_ns, types[event->type].name);

	if (types[event->type].other)
		put(out, types[event->type].other, render_text(event->other));
	if (event->type == EVENT_JOB_ENDED) {
		put(out, "state", render_text(event->reason));
		return out;
	}
	if (*event->volume)
		put(out, "ref",
		    json_sprintf("%s%s%s", event->volume, *event->snapshot ? "@" : "", event->snapshot));
	if (types[event->type].count)
		put_count(out, types[event->type].count, event->count);
	if (event->as_of_unix_ns)
		put(out, "as_of", render_instant(event->as_of_unix_ns));
	if (*event->reason && (*event->volume || !request->tenant))
		put(out, "reason", render_text(event->reason));
	return out;
}

static bool is_visible(const struct event *event, const struct tenant *tenant)
{
	return !tenant ||
	       (*event->volume ? tenant_owns(tenant, event->volume) : event->type != EVENT_JOB_ENDED);
}

static int append(const char *text, size_t len, void *lines)
{
	buf_put(lines, text, len);
	return 0;
}

static void add_line(struct api_request *request, struct follower *follower, json_t *line)
{
	access_hide(request->tenant, 0, line);
	json_dump_callback(line, append, &follower->lines, JSON_COMPACT);
	buf_put_u8(&follower->lines, '\n');
	json_decref(line);
}

static bool is_over(const struct follower *follower)
{
	if (!follower->follows)
		return follower->has_caught_up;
	return follower->until_ns && clock_now_ns() >= follower->until_ns;
}

/* Replaces the lines by those of the next events. There may be none. */
static int next_lines(struct api_request *request, struct follower *follower)
{
	struct event event;
	int rc;

	request->deadline_ns = MIN(follower->heartbeat_ns, follower->until_ns ?: UINT64_MAX);
	rc = api_run(request, run_copy, follower);
	/* A tenant may have lost its access during the wait. */
	if (rc == 0)
		rc = api_check_sender(request, &request->err);
	if (rc < 0)
		return rc;
	follower->lines.len = follower->sent = 0;
	if (follower->gap) {
		json_t *line = render_line(request->api, follower->first, follower->unix_ns, "missed");

		put(line, "reason", json_string(follower->gap));
		add_line(request, follower, line);
	}
	for (struct reader in = reader_of(follower->copies.data, follower->copies.len);
	     event_read(&in, &event);) {
		if (is_visible(&event, request->tenant))
			add_line(request, follower, render_event(request, &event));
	}
	if (clock_now_ns() >= follower->heartbeat_ns || is_over(follower)) {
		add_line(request, follower,
			 render_line(request->api, follower->number, follower->unix_ns, "heartbeat"));
		follower->heartbeat_ns = clock_now_ns() + HEARTBEAT_NS;
	}
	follower->rests_until_ns = follower->has_caught_up ? clock_now_ns() + GATHER_NS : 0;
	return 0;
}

static ssize_t produce(struct api_request *request, void *out, size_t room)
{
	struct follower *follower = container_of(request->stream, struct follower, stream);
	size_t len;

	while (follower->sent == follower->lines.len) {
		uint64_t now_ns = clock_now_ns();

		if (is_over(follower))
			return 0;
		if (now_ns < follower->rests_until_ns)
			usleep((useconds_t)((follower->rests_until_ns - now_ns) / NS_PER_US));
		if (api_client_is_gone(request) || next_lines(request, follower) < 0)
			return -1;
	}
	len = MIN(room, follower->lines.len - follower->sent);
	memcpy(out, follower->lines.data + follower->sent, len);
	follower->sent += len;
	return (ssize_t)len;
}

static void follower_close(struct api_request *request)
{
	struct follower *follower = container_of(request->stream, struct follower, stream);

	buf_free(&follower->copies);
	buf_free(&follower->lines);
	free(follower);
	request->stream = NULL;
}

/* A bare number is the id of no event, but 0 stands for the start. */
static void parse_after(struct api_request *request, const char *text, struct follower *follower)
{
	bool has_run = strspn(text, "0123456789abcdefABCDEF") == RUN_DIGITS && text[RUN_DIGITS] == '-';
	const char *digits = has_run ? text + RUN_DIGITS + 1 : text;

	if (!*digits || digits[strspn(digits, "0123456789")])
		field_refuse(&request->query, "after",
			     "\"%.64s\" is not the id of an event; give one, or 0 for all", text);
	follower->number = strtoull(digits, NULL, 10);
	follower->origin =
		(has_run ? strtoull(text, NULL, 16) == request->api->events_run : !follower->number)
			? FROM_POSITION
			: FROM_ELSEWHERE;
}

int handle_events(struct api_request *request)
{
	struct follower *follower = NEW(struct follower);
	const char *after;

	*follower = (struct follower){
		.stream = { .produce = produce, .close = follower_close, .is_lines = true },
		.follows = true,
		.until_ns = request->deadline_ns,
	};
	request->stream = &follower->stream;
	field_flag(&request->query, "follow", &follower->follows);
	follower->origin = follower->follows ? FROM_NOW : FROM_POSITION;
	if (field_text(&request->query, "after", &after))
		parse_after(request, after, follower);
	/* A line with a member missing would be worse than a small overdraft. */
	request->account.json_may_fail = false;
	request->status = 200;
	return next_lines(request, follower);
}

struct job_end {
	struct task task;
	struct node *node;
	const struct tenant *tenant;
	char id[NAME_SIZE];
	const char *state;
};

/* The tenant's prefix stands in for a volume, so that the event is the tenant's own. */
static void add_job_end(struct task *task)
{
	AUTO_FREE struct job_end *end = container_of(task, struct job_end, task);

	events_add(&end->node->events,
		   &(struct event){ EVENT_JOB_ENDED, end->tenant ? end->tenant->prefix.text : NULL,
				    .other = end->id, .reason = end->state });
}

void events_post_job_end(struct api *api, const struct tenant *tenant, const char *id, const char *state)
{
	struct job_end *end = NEW(struct job_end);

	*end = (struct job_end){ { add_job_end }, api->node, tenant, .state = state };
	STR_SET(end->id, id);
	loop_post(api->loop, &end->task);
}
