/* A daemon of an earlier version sends none of these counters, and they then count as 0. */
#include "tools/blkctl/stats.h"

#include <stdio.h>

#include "client/client.h"

/* The daemon's last bucket has no top: it counts all that took 2^22 microseconds or more. */
#define LAST_BUCKET 23

const char *const stats_request_kinds[] = { "read", "write", "flush", NULL };

static double growth(const json_t *before, const json_t *after)
{
	return MAX(json_number_value(after) - json_number_value(before), 0);
}

static double growth_of(const json_t *before, const json_t *after, const char *name)
{
	return growth(json_object_get(before, name), json_object_get(after, name));
}

/* The top of the bucket in which this share of the requests is reached. */
static double percentile_seconds(const json_t *before, const json_t *after, double share)
{
	const json_t *old = json_object_get(before, "buckets"), *new = json_object_get(after, "buckets");
	double wanted = share * growth_of(before, after, "count");
	size_t i = 0;

	for (; i + 1 < json_array_size(new) && i < LAST_BUCKET; i++) {
		wanted -= growth(json_array_get(old, i), json_array_get(new, i));
		if (wanted <= 0)
			break;
	}
	return (double)(UINT64_C(1) << i) / 1e6;
}

static json_t *latency_between(const json_t *before, const json_t *after)
{
	double count = growth_of(before, after, "count");

	if (count == 0)
		return json_null();
	return json_pack("{s:I, s:f, s:f, s:f}", "count", (json_int_t)count, "mean_seconds",
			 growth_of(before, after, "total_seconds") / count, "p50_seconds",
			 percentile_seconds(before, after, 0.5), "p99_seconds",
			 percentile_seconds(before, after, 0.99));
}

/* The counters start from zero when a disk is attached again, or the daemon restarts. */
static bool was_reset(const json_t *before, const json_t *after)
{
	return reply_count(after, "reads") < reply_count(before, "reads") ||
	       reply_count(after, "writes") < reply_count(before, "writes") ||
	       reply_count(after, "flushes") < reply_count(before, "flushes");
}

json_t *stats_between(const json_t *before, const json_t *after)
{
	json_t *latency = json_object(), *blocks_read = json_object(), *count;
	const char *tier;

	if (was_reset(before, after))
		before = NULL;
	for (const char *const *kind = stats_request_kinds; *kind; kind++)
		json_object_set_new(
			latency, *kind,
			latency_between(json_object_get(json_object_get(before, "latency"), *kind),
					json_object_get(json_object_get(after, "latency"), *kind)));
	json_object_foreach(json_object_get(after, "blocks_read"), tier, count) {
		const json_t *old = json_object_get(json_object_get(before, "blocks_read"), tier);

		json_object_set_new(blocks_read, tier, json_integer((json_int_t)growth(old, count)));
	}
	return json_pack("{s:o, s:o, s:f, s:f}", "latency", latency, "blocks_read", blocks_read,
			 "throttled_seconds", growth_of(before, after, "throttled_seconds"),
			 "log_wait_seconds", growth_of(before, after, "log_wait_seconds"));
}

double stats_latency_seconds(const json_t *stats, const char *kind, const char *figure)
{
	return json_number_value(
		json_object_get(json_object_get(json_object_get(stats, "latency"), kind), figure));
}

struct short_text stats_tier_share(const json_t *stats, const char *tier)
{
	json_t *blocks_read = json_object_get(stats, "blocks_read"), *count;
	const char *each;
	double all = 0;

	json_object_foreach(blocks_read, each, count)
		all += json_number_value(count);
	return all > 0 ? stats_share_text((double)reply_count(blocks_read, tier), all)
		       : (struct short_text){ "" };
}

struct short_text stats_time_text(double seconds)
{
	uint64_t ns = (uint64_t)(seconds * 1e9 + 0.5), unit_ns = ns < NS_PER_MS ? NS_PER_US : NS_PER_MS;

	/* From 10 units up, a decimal would only widen a table. */
	if (ns >= 10 * unit_ns)
		ns = (ns + unit_ns / 2) / unit_ns * unit_ns;
	return ns ? duration_text(ns) : (struct short_text){ "" };
}

struct short_text stats_percentile_text(double seconds)
{
	bool is_last = seconds * 1e6 > 1.5 * (1 << (LAST_BUCKET - 1));
	struct short_text out;

	snprintf(out.text, sizeof(out.text), "%s %.16s", is_last ? "over" : "under",
		 stats_time_text(is_last ? seconds / 2 : seconds).text);
	return out;
}

struct short_text stats_share_text(double part, double whole)
{
	double percent = 100 * MIN(part / whole, 1);
	struct short_text out;

	if (percent > 0 && percent < 1)
		return (struct short_text){ "<1%" };
	snprintf(out.text, sizeof(out.text), "%.0f%%", percent < 100 ? MIN(percent, 99) : 100);
	return out;
}
