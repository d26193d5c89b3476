/* What the daemon costs in memory and threads. It runs in the release build, as sanitizers add their own. */
#include "tests/scale/fork_set.h"
#include "tests/scale/scatter.h"
#include "tests/scale/usage.h"

#define ON_DEMAND "--checkpoint-interval", "0"
#define BUDGET_BYTES (4 * MIB)
#define LARGE_BYTES (1280 * MIB)
enum {
	VOLUMES = 1000,
	WORKERS_MAX = 100 /* the pools of threads together, on the largest machine */
};

static void an_empty_daemon_is_small(void)
{
	assert_in_range(usage_of(NODE(.cache_size = "1G")->process).resident_bytes, 0, 64 * MIB);
}

static void a_connected_volume_costs_little_memory_and_no_thread(void)
{
	struct node *node = NODE(.cache_size = "256M", .options = LIST(ON_DEMAND));
	const char *base = fork_set_make_base(node, "1M");
	struct usage before = usage_of(node->process), after;
	struct fork_set *fork_set = fork_set_attach(node, base, VOLUMES);

	fork_set_connect(fork_set);
	after = usage_of(node->process);
	assert_in_range(after.own_bytes, 0, before.own_bytes + VOLUMES * 64 * KIB);
	assert_in_range(after.threads, 1, WORKERS_MAX);
	fork_set_disconnect(fork_set);
}

/*
 * A page above the leaves or a delta node with one child at its end is as large as a full one. So a little
 * data, widely spread, makes a large map.
 */
static struct scatter fragmented_disk(uint64_t budget_bytes)
{
	struct node *node =
		NODE(.cache_size = "512M",
		     .options = LIST(ON_DEMAND, "--map-memory", rig_format("%zu", (size_t)budget_bytes)));
	struct scatter scatter = { .node = node, .count = 32768, .stride_bytes = 64 * MIB };

	CTL_OK(node, "create", "disk", "--size", "2T");
	scatter.socket = node_attach(node, "disk", NULL);
	scatter_write(&scatter, scatter.count);
	return scatter;
}

static void maps_stay_within_their_budget(void)
{
	struct scatter ample = fragmented_disk(GIB), tight = fragmented_disk(BUDGET_BYTES);
	uint64_t before_bytes;

	assert_in_range(ample.peak_map_bytes, 4 * BUDGET_BYTES, GIB);
	CTL_OK(ample.node, "checkpoint", "disk");
	assert_in_range(node_count(ample.node, "cache.map_bytes"), 10 * BUDGET_BYTES, GIB);

	scatter_check(&tight, tight.count);
	CTL_OK(tight.node, "checkpoint", "disk");
	node_stop(tight.node);
	before_bytes = usage_of(node_start(tight.node)->process).own_bytes;
	tight.seed++;
	scatter_check(&tight, tight.count);
	assert_in_range(tight.peak_map_bytes, 0, BUDGET_BYTES);
	/* The kernel's count has buffers and stacks too, but must be far from the map's size. */
	assert_in_range(usage_of(tight.node->process).own_bytes, 0, before_bytes + 6 * BUDGET_BYTES);
}

static uint64_t index_and_map_bytes(struct node *node)
{
	return (uint64_t)(node_count(node, "memory.parts.index.used_bytes") +
			  node_count(node, "memory.parts.maps.used_bytes"));
}

static void data_written_in_order_costs_at_most_4_mib_for_each_gib(void)
{
	struct node *node = NODE(.cache_size = "1G", .options = LIST(ON_DEMAND));
	uint64_t empty_bytes = index_and_map_bytes(node);

	import_repeated_text(node, "disk", GIB / 2);
	WAIT_UNTIL(node_count(node, "cache.cached_bytes") == GIB / 2);
	/* The delta and the pages that later checkpoints replaced take a moment to leave. */
	WAIT_UNTIL(index_and_map_bytes(node) <= empty_bytes + 4 * MIB / 2);
	WAIT_UNTIL(node_count(node, "cache.map_bytes") <= (int64_t)MIB * 8 / 10 / 2);
}

/* The cache is larger than the part of its index that a start waits for. */
static void a_large_cache_serves_after_a_restart_without_the_store(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = NODE(.store = cluster->url, .cache_size = "4G", .options = LIST(ON_DEMAND));
	const char *socket;

	import_repeated_text(node, "disk", LARGE_BYTES);
	socket = node_attach(node, "disk", NULL);
	WAIT_UNTIL(node_count(node, "cache.log_bytes") < 64 * (int64_t)MIB);
	node_stop(node);
	assert_return_code(rename(cluster->dir, temp_path("away")), errno);
	node_spawn(node);
	WAIT_UNTIL(
		RUN("blkbench", socket, "--pattern", "read", "--block-size", "1M", "--bytes", "32M").status ==
		0);
	WAIT_UNTIL(node_count(node, "cache.cached_bytes") == LARGE_BYTES);
	assert_int_equal(node_count(node, "store.downloaded_bytes"), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(an_empty_daemon_is_small),
		rig_test(a_connected_volume_costs_little_memory_and_no_thread),
		rig_test(maps_stay_within_their_budget),
		rig_test(data_written_in_order_costs_at_most_4_mib_for_each_gib),
		rig_test(a_large_cache_serves_after_a_restart_without_the_store),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
