/*
 * The node's recent events, which docs/events.md lists. They are numbered from 1, and the oldest are dropped
 * to keep them within a fixed amount of memory. Adding one never waits, and knows nothing of who reads them.
 * They belong to the owner thread.
 *
 * Add an event only once it is true, and before the next wait, so that events are in the order of the
 * changes.
 */
#pragma once

#include "base/fiber.h"
#include "base/wire.h"

enum event_type {
	/* These are about a REF. */
	EVENT_CREATED,
	EVENT_SNAPSHOT,
	EVENT_CHANGED,
	EVENT_CHECKPOINT,
	EVENT_DURABLE,
	EVENT_REMOVED,
	EVENT_EXPIRED,
	EVENT_FENCED,
	EVENT_ATTACHED,
	EVENT_DETACHED,
	EVENT_CONNECTED,
	EVENT_DISCONNECTED,
	EVENT_INCOMING,
	EVENT_OFFERED,
	EVENT_HANDED_OVER,
	EVENT_TAKEN_BACK,
	/* These are about a volume, or with no volume about the node. */
	EVENT_CANNOT_COMMIT,
	EVENT_CAN_COMMIT,
	/* These are about the node. */
	EVENT_STARTED,
	EVENT_STOPPING,
	EVENT_OUTAGE,
	EVENT_OUTAGE_ENDED,
	EVENT_RETIRED,
	EVENT_NEW_ID,
	EVENT_CORDONED,
	EVENT_UNCORDONED,
	EVENT_JOB_ENDED,
	EVENT_TYPES
};

/* A string that does not apply is NULL when the event is added, and empty when it is read. */
struct event {
	enum event_type type;
	const char *volume, *snapshot;
	/* By the type: a fork's parent, a fenced volume's new name, a socket's path, a node or a job. */
	const char *other;
	const char *reason;
	uint64_t count;		  /* the epoch that was fenced, or how many front ends are connected */
	uint64_t as_of_unix_ns;	  /* when the state that was committed was frozen */
	uint64_t number, unix_ns; /* events_add sets these */
};

struct events {
	struct loop *loop;
	uint64_t dropped, last; /* the events after the first of these numbers are kept */
	struct kept_event **ring;
	size_t ring_len;
	uint64_t used_bytes, max_bytes;
	struct waitq added;
};

/* memory_bytes may be 0 for a small default. */
void events_init(struct events *events, struct loop *loop, uint64_t memory_bytes);
void events_add(struct events *events, const struct event *event);
/*
 * Appends copies of the events that follow the number `after`, until out has about max_bytes. Returns the
 * number of the last one, or `after` if there is none. `after` must lie from `dropped` to `last`.
 */
uint64_t events_copy(const struct events *events, uint64_t after, size_t max_bytes, struct buf *out);
/* Takes the next of those copies, and returns false at their end. Any thread may call it. */
bool event_read(struct reader *copies, struct event *out);
