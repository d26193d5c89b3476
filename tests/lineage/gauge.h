/* What the benchmarks share: samples, timing, runs of blkbench, and comparisons with targets. */
#pragma once

#include "base/mem.h"
#include "tests/promises/cluster.h"

struct samples {
	VEC(double) values;
};

/* Sorts the samples, and returns the one at this quantile: share is 0.5 for the median. */
double samples_at(struct samples *samples, double share);
/* Returns the median, and empties the samples. */
double samples_take_median(struct samples *samples);

double gauge_ms_since(uint64_t since_ns);
/* Runs blkbench on the socket, and returns one figure of its report. */
double gauge_load(const char *socket, const char *figure, const char *const *options);
/* Prints a line that says whether the value is within the limit. */
void gauge_check(const char *what, double value, const char *relation, double limit);
