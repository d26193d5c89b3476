/* Counting for struct disk_stats. One thread counts, and any thread may read the counters meanwhile. */
#pragma once

#include "base/shared.h"
#include "blkd/types.h"

static inline void latency_count(struct latency *latency, uint64_t ns)
{
	uint64_t us = ns / NS_PER_US;
	int bucket = us ? MIN(64 - __builtin_clzll(us), LATENCY_BUCKETS - 1) : 0;

	SHARED_ADD(latency->count[bucket], 1);
	SHARED_ADD(latency->total_ns, ns);
}

static inline void stats_add(struct disk_stats *sum, const struct disk_stats *more)
{
	for (size_t i = 0; i < sizeof(*sum) / sizeof(uint64_t); i++)
		((uint64_t *)sum)[i] += SHARED_LOAD(((const uint64_t *)more)[i]);
}

/* Measures the time for which at least one request waits. It belongs to one thread. */
struct wait_clock {
	unsigned waiters;
	uint64_t since_ns, ended_ns; /* when the present waiting began; the sum of those before */
};

static inline void wait_clock_enter(struct wait_clock *clock, uint64_t now_ns)
{
	if (clock->waiters++ == 0)
		clock->since_ns = now_ns;
}

static inline void wait_clock_leave(struct wait_clock *clock, uint64_t now_ns)
{
	if (--clock->waiters == 0)
		clock->ended_ns += now_ns - clock->since_ns;
}

static inline uint64_t wait_clock_total_ns(const struct wait_clock *clock, uint64_t now_ns)
{
	return clock->ended_ns + (clock->waiters ? now_ns - clock->since_ns : 0);
}
