/* Turns an attachment's counters into the figures that say why a disk is slow, for `info` and `top`. */
#pragma once

#include <jansson.h>

#include "base/units.h"

/* The members of "latency": read, write and flush. It ends in NULL. */
extern const char *const stats_request_kinds[];

/*
 * Returns what was counted between two replies about one attachment, or since the attach if before is NULL.
 * The members have the API's names, but a latency has its count, mean_seconds, p50_seconds and p99_seconds.
 */
json_t *stats_between(const json_t *before, const json_t *after);

/* These take a result of stats_between. */
double stats_latency_seconds(const json_t *stats, const char *kind, const char *figure);
/* The tier's share of the blocks that were read, as a percentage; empty if none were read. */
struct short_text stats_tier_share(const json_t *stats, const char *tier);

/* Such as "52us" or "1.3ms"; empty for 0. */
struct short_text stats_time_text(double seconds);
/* Such as "under 64us". */
struct short_text stats_percentile_text(double seconds);
/* A percentage that is "0%" only for nothing, and "100%" only for all. */
struct short_text stats_share_text(double part, double whole);
