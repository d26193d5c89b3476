/*
 * The heap of a daemon with the least --memory, while it collects a store of GC_GIB (10) and one ten times as
 * large. It runs in the release build, because sanitizers add memory of their own.
 */
#include <inttypes.h>

#include "tests/scale/large_store.h"
#include "tests/scale/usage.h"

/*
 * RocksDB's two write buffers, which the larger store fills; the collector's part; and a page of a listing.
 */
#define GROWTH_BYTES_MAX (16 * MIB + 3 * MIB + MIB)

/* Returns how far the peak of the daemon's memory rose. */
static uint64_t collect_store(uint64_t gib)
{
	struct cluster *cluster = cluster_on_dir();
	uint64_t live_bytes = large_store_fill(cluster, gib), start_ns, peak_bytes;
	struct node *node = cluster_node(cluster, LIST("--memory", "113M"));
	struct usage idle = usage_of(node->process);
	size_t packs = cluster_stored(cluster, "packs/").count;

	for (uint64_t run = 0; run < 2; run++) {
		int64_t gets = node_count(node, "store.gets"), puts = node_count(node, "store.puts");
		json_t *report;

		start_ns = rig_now_ns();
		report = CTL_JSON(node, "gc", "--grace", "0");
		peak_bytes = usage_of(node->process).peak_resident_bytes;
		print_message("%" PRIu64 " GiB, gc %" PRIu64 ": %.1f s, %" PRId64 " GETs, %" PRId64
			      " PUTs; resident memory was %.1f MiB, and has peaked at %.1f\n",
			      gib, run + 1, (double)(rig_now_ns() - start_ns) / NS_PER_S,
			      node_count(node, "store.gets") - gets, node_count(node, "store.puts") - puts,
			      (double)idle.resident_bytes / MIB, (double)peak_bytes / MIB);
		assert_int_equal(json_integer_at(report, "live_bytes"), live_bytes);
		assert_int_equal(json_integer_at(report, "packs"), packs);
		assert_int_equal(json_integer_at(report, "deleted_packs"),
				 run ? 0 : gib * LARGE_STORE_DEAD_PACKS_PER_GIB);
		packs -= (size_t)json_integer_at(report, "deleted_packs");
	}
	assert_int_equal(cluster_stored(cluster, "packs/").count, packs);
	return peak_bytes - idle.resident_bytes;
}

static void ten_times_the_blocks_are_collected_within_the_same_budget(void)
{
	uint64_t gib = rig_setting("GC_GIB", 10);

	assert_in_range(collect_store(gib), 0, GROWTH_BYTES_MAX);
	assert_in_range(collect_store(10 * gib), 0, GROWTH_BYTES_MAX);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(ten_times_the_blocks_are_collected_within_the_same_budget),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
