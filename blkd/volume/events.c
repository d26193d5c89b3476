/* Each event is one allocation of just its size, and a ring of pointers finds it by its number. */
#include "blkd/volume/events.h"

#include <string.h>

#include "base/mem.h"

#define DEFAULT_BYTES (8 * KIB)
enum {
	/* What malloc adds to each event. */
	OVERHEAD_BYTES = 16,
	/* A reason may quote a store's reply. The log has all of it. */
	TEXT_LEN_MAX = 400
};

/* The event's four strings follow, each with its NUL. */
struct kept_event {
	uint64_t number, unix_ns, count, as_of_unix_ns;
	uint32_t type, len_bytes;
};

void events_init(struct events *events, struct loop *loop, uint64_t memory_bytes)
{
	uint64_t bytes = MAX(memory_bytes, DEFAULT_BYTES);
	size_t len = bytes / (sizeof(struct kept_event) + OVERHEAD_BYTES + sizeof(*events->ring));

	*events = (struct events){ .loop = loop,
				   .ring = mem_zalloc(len, sizeof(*events->ring)),
				   .ring_len = len,
				   .max_bytes = bytes - len * sizeof(*events->ring) };
}

static struct kept_event **place_of(const struct events *events, uint64_t number)
{
	return &events->ring[number % events->ring_len];
}

static void drop_oldest(struct events *events)
{
	struct kept_event **place = place_of(events, ++events->dropped);

	ASSERT(events->dropped <= events->last);
	events->used_bytes -= (*place)->len_bytes + OVERHEAD_BYTES;
	free(*place);
	*place = NULL;
}

void events_add(struct events *events, const struct event *event)
{
	const char *texts[] = { event->volume, event->snapshot, event->other, event->reason };
	size_t lens[ARRAY_LEN(texts)], len_bytes = sizeof(struct kept_event);
	struct kept_event *kept;
	char *end;

	ASSERT_ON_LOOP(events->loop);
	for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
		lens[i] = texts[i] ? strnlen(texts[i], TEXT_LEN_MAX) : 0;
		len_bytes += lens[i] + 1;
	}
	while (events->last - events->dropped == events->ring_len ||
	       events->used_bytes + len_bytes + OVERHEAD_BYTES > events->max_bytes)
		drop_oldest(events);
	kept = mem_alloc(len_bytes);
	*kept = (struct kept_event){ .number = ++events->last,
				     .unix_ns = loop_wall_ns(events->loop),
				     .count = event->count,
				     .as_of_unix_ns = event->as_of_unix_ns,
				     .type = event->type,
				     .len_bytes = (uint32_t)len_bytes };
	end = (char *)(kept + 1);
	for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
		end = mempcpy(end, texts[i] ? texts[i] : "", lens[i]);
		*end++ = '\0';
	}
	*place_of(events, kept->number) = kept;
	events->used_bytes += len_bytes + OVERHEAD_BYTES;
	waitq_wake(&events->added);
}

uint64_t events_copy(const struct events *events, uint64_t after, size_t max_bytes, struct buf *out)
{
	ASSERT(after >= events->dropped && after <= events->last);
	while (after < events->last && out->len < max_bytes) {
		const struct kept_event *kept = *place_of(events, ++after);

		buf_put(out, kept, kept->len_bytes);
	}
	return after;
}

static const char *read_text(struct reader *in)
{
	return (const char *)read_span(in, strlen((const char *)in->at) + 1);
}

bool event_read(struct reader *copies, struct event *out)
{
	struct kept_event kept;

	if (!copies->left)
		return false;
	read_bytes(copies, &kept, sizeof(kept));
	*out = (struct event){ .type = kept.type,
			       .count = kept.count,
			       .as_of_unix_ns = kept.as_of_unix_ns,
			       .number = kept.number,
			       .unix_ns = kept.unix_ns };
	out->volume = read_text(copies);
	out->snapshot = read_text(copies);
	out->other = read_text(copies);
	out->reason = read_text(copies);
	return true;
}
