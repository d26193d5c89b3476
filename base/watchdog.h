/*
 * Watches the I/O threads: measures the turns of their loops, and logs a turn that does not end. Guests wait
 * for the whole of a turn, so the longest turn bounds the delay that one disk can cause another.
 */
#pragma once

#include <stdatomic.h>

#include "base/util.h"

/* Turns longer than this are counted, because a guest that is sensitive to latency begins to notice them. */
#define LONG_TURN_NS (20 * NS_PER_MS)

struct turn_stats {
	uint64_t longest_ns;
	uint64_t longest_cpu_ns; /* of any turn; up to a millisecond too high */
	uint64_t long_count;	 /* of turns longer than LONG_TURN_NS */
};

/* Watches the calling thread's loop until the process ends. Call it once. */
void watchdog_start(void);
/* Watches a queue thread too. That thread calls it, with a name that lasts. */
void watchdog_add(const char *name);
/* Covers all watched threads. Any thread may call it. */
struct turn_stats watchdog_stats(void);

/*
 * The loop calls these with times that it has read anyway. They do nothing on a thread that is not watched.
 */
void watchdog_turn_begins(uint64_t now_ns);
void watchdog_turn_ends(uint64_t now_ns);

extern __thread _Atomic uintptr_t watchdog_function;

/* Records the function that this thread is about to run, so that the log can name it. */
#define WATCHDOG_RECORD(function) \
	atomic_store_explicit(&watchdog_function, (uintptr_t)(function), memory_order_relaxed)
