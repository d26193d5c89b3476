/*
 * Works out how many large requests have to be in flight to keep the link to the store full. A bucket has a
 * window for each direction. It is only advice for bulk work, and belongs to the bucket's thread.
 */
#pragma once

#include "base/util.h"

enum {
	/*
	 * With packs of 4 MiB this fills 20 Gbit/s at 40 ms. A store's request times vary widely even when it
	 * is idle, so they cannot prove that fewer would do.
	 */
	WINDOW_MIN = 24,
	WINDOW_MAX = 60, /* what the limiter lets one owner's uploads have */
};

/* A zeroed window has the size WINDOW_MIN. */
struct window {
	unsigned extra;	  /* its size beyond WINDOW_MIN */
	uint64_t answers; /* to large requests, so far */
	/* The shortest time that a large request took in the present period and in the one before; or 0. */
	uint64_t quickest_ns[2];
	uint64_t period;
};

/* What the window has to know about a request's start. */
struct window_mark {
	uint64_t at_ns, answers;
};

static inline unsigned window_size(const struct window *window)
{
	return WINDOW_MIN + window->extra;
}

static inline struct window_mark window_mark(const struct window *window, uint64_t now_ns)
{
	return (struct window_mark){ now_ns, window->answers };
}

/* A request that started at the mark has moved these bytes. */
void window_record(struct window *window, struct window_mark start, uint64_t bytes, uint64_t now_ns);
