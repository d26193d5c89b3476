/* Runs one load on several sides by turns, and compares the first side with the others, run by run. */
#pragma once

#include "tests/bench/disk_sides.h"

enum {
	CONTEST_SIDES_MAX = 16,
	CONTEST_RUNS_MAX = 99
};

/* A run from which a hypervisor took more than this share of the CPU time is disturbed. */
#define CONTEST_STOLEN_MAX 0.05

struct contest {
	/* The caller sets these. */
	const struct disk_load *load;
	struct side *sides[CONTEST_SIDES_MAX];
	size_t side_count;
	uint64_t runs, run_ns;
	uint64_t tries; /* how often a disturbed run is tried in all */

	struct sample samples[CONTEST_SIDES_MAX][CONTEST_RUNS_MAX];
	unsigned repeated_runs, disturbed_runs, short_runs;
};

void contest_run(struct contest *contest);
double contest_median(const struct contest *contest, size_t side, enum metric metric);
double contest_highest(const struct contest *contest, size_t side, enum metric metric);

/* These three are of the first side's rate divided by this side's. */
double contest_ratio(const struct contest *contest, size_t side, size_t run);
double contest_median_ratio(const struct contest *contest, size_t side);
double contest_worst_ratio(const struct contest *contest, size_t side);
