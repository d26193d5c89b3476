/* A log-linear histogram of latencies, and the report as text or JSON on stdout. */
#include "tools/blkbench/tally.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>

#include "base/units.h"

#define STEPS (UINT64_C(1) << TALLY_STEP_BITS)

static size_t bucket_of(uint64_t ns)
{
	unsigned shift = ns < STEPS ? 0 : 63u - (unsigned)__builtin_clzll(ns) - TALLY_STEP_BITS;

	return shift * STEPS + (ns >> shift);
}

static uint64_t bucket_top_ns(size_t bucket)
{
	size_t shift = bucket < STEPS ? 0 : bucket / STEPS - 1;

	return ((bucket - shift * STEPS + 1) << shift) - 1;
}

void tally_add(struct tally *tally, uint64_t at_ns, uint64_t latency_ns)
{
	while (tally->by_second.len <= at_ns / NS_PER_S)
		vec_push(&tally->by_second, 0);
	tally->by_second.items[at_ns / NS_PER_S]++;
	tally->latencies[bucket_of(latency_ns)]++;
	tally->latency_sum_ns += latency_ns;
	tally->latency_max_ns = MAX(tally->latency_max_ns, latency_ns);
}

uint64_t tally_percentile_ns(const struct tally *tally, double percent)
{
	double wanted = (double)(tally->reads + tally->writes) * percent / 100;
	uint64_t seen = 0;

	for (size_t bucket = 0; bucket < TALLY_BUCKETS; bucket++) {
		seen += tally->latencies[bucket];
		if (seen && (double)seen >= wanted)
			return MIN(bucket_top_ns(bucket), tally->latency_max_ns);
	}
	return 0;
}

static double per_second(const struct tally *tally, uint64_t count)
{
	return (double)count * NS_PER_S / (double)MAX(tally->elapsed_ns, 1);
}

static double mib_per_second(const struct tally *tally, const struct plan *plan)
{
	return per_second(tally, (tally->reads + tally->writes) * plan->block_bytes) / MIB;
}

static double as_us(uint64_t ns)
{
	return (double)ns / NS_PER_US;
}

static double percentile_us(const struct tally *tally, double percent)
{
	return as_us(tally_percentile_ns(tally, percent));
}

static double mean_us(const struct tally *tally)
{
	return as_us(tally->latency_sum_ns / MAX(tally->reads + tally->writes, 1));
}

static uint64_t in_second(const struct tally *tally, size_t second)
{
	return second < tally->by_second.len ? tally->by_second.items[second] : 0;
}

static void put_count(json_t *object, const char *key, uint64_t count)
{
	json_object_set_new(object, key, json_integer((json_int_t)count));
}

static void print_json(const struct tally *tally, const struct plan *plan)
{
	json_t *by_second = json_array(), *by_socket = json_array();
	json_t *latency = json_pack("{sf sf sf sf sf}", "mean", mean_us(tally), "p50",
				    percentile_us(tally, 50), "p99", percentile_us(tally, 99), "p999",
				    percentile_us(tally, 99.9), "max", as_us(tally->latency_max_ns));
	json_t *root = json_pack("{ss sf sf sf so so so}", "pattern", plan->pattern, "seconds",
				 (double)tally->elapsed_ns / NS_PER_S, "iops",
				 per_second(tally, tally->reads + tally->writes), "mib_per_s",
				 mib_per_second(tally, plan), "latency_us", latency, "iops_by_second",
				 by_second, "iops_by_socket", by_socket);

	for (size_t second = 0; second < tally->elapsed_ns / NS_PER_S; second++)
		json_array_append_new(by_second, json_integer((json_int_t)in_second(tally, second)));
	for (size_t i = 0; i < tally->by_socket.len; i++)
		json_array_append_new(by_socket, json_real(per_second(tally, tally->by_socket.items[i])));
	put_count(root, "block_bytes", plan->block_bytes);
	put_count(root, "depth", plan->depth);
	put_count(root, "queues", plan->queue_count);
	put_count(root, "reads", tally->reads);
	put_count(root, "writes", tally->writes);
	put_count(root, "flushes", tally->flushes);
	put_count(root, "verified", tally->verified);
	put_count(root, "reconnects", tally->reconnects);
	json_dumpf(root, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(8));
	putchar('\n');
	json_decref(root);
}

static void print_text(const struct tally *tally, const struct plan *plan)
{
	printf("load       %s of %s, depth %" PRIu64 ", queues %" PRIu64 ", disks %zu\n", plan->pattern,
	       size_text(plan->block_bytes).text, plan->depth, plan->queue_count, plan->socket_count);
	printf("done       %" PRIu64 " reads, %" PRIu64 " writes and %" PRIu64 " flushes in %.2f s\n",
	       tally->reads, tally->writes, tally->flushes, (double)tally->elapsed_ns / NS_PER_S);
	printf("rate       %.0f IOPS, %.1f MiB/s\n", per_second(tally, tally->reads + tally->writes),
	       mib_per_second(tally, plan));
	printf("latency    mean %.1f, p50 %.1f, p99 %.1f, p99.9 %.1f, max %.1f us\n", mean_us(tally),
	       percentile_us(tally, 50), percentile_us(tally, 99), percentile_us(tally, 99.9),
	       as_us(tally->latency_max_ns));
	if (tally->elapsed_ns >= 2 * NS_PER_S) {
		printf("by second ");
		for (size_t second = 0; second < tally->elapsed_ns / NS_PER_S; second++)
			printf(" %" PRIu64, in_second(tally, second));
		putchar('\n');
	}
	for (size_t i = 0; plan->socket_count > 1 && i < plan->socket_count; i++)
		printf("disk       %.0f IOPS  %s\n", per_second(tally, tally->by_socket.items[i]),
		       plan->sockets[i]);
	if (plan->verify)
		printf("verified   %" PRIu64 " reads\n", tally->verified);
	if (plan->reconnect)
		printf("reconnects %" PRIu64 "\n", tally->reconnects);
}

void tally_print(const struct tally *tally, const struct plan *plan)
{
	(plan->json ? print_json : print_text)(tally, plan);
}

void tally_release(struct tally *tally)
{
	free(tally->by_second.items);
	free(tally->by_socket.items);
}
