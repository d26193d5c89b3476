/* The measurements of a run, and the report on them. */
#pragma once

#include "base/mem.h"
#include "tools/blkbench/plan.h"

/* 64 buckets to each power of two, so a percentile is off by less than 2%. */
enum {
	TALLY_STEP_BITS = 6,
	TALLY_BUCKETS = 64 << TALLY_STEP_BITS,
};

/* A zeroed tally is empty. */
struct tally {
	uint64_t elapsed_ns;
	uint64_t reads, writes, flushes, verified, reconnects;
	uint64_t latency_sum_ns, latency_max_ns;
	uint64_t latencies[TALLY_BUCKETS];
	VEC(uint64_t) by_second;
	VEC(uint64_t) by_socket;
};

/* Counts a read or write that ended at_ns into the run. */
void tally_add(struct tally *tally, uint64_t at_ns, uint64_t latency_ns);
uint64_t tally_percentile_ns(const struct tally *tally, double percent);
void tally_print(const struct tally *tally, const struct plan *plan);
void tally_release(struct tally *tally);
