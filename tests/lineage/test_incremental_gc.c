/* A gc reads only what has changed since the last, and leaves guests' caches alone. */
#include <inttypes.h>

#include "tests/scale/large_store.h"

enum {
	VOLUMES = 50,
	VOLUME_BYTES = 2 * MIB
};

struct result {
	int64_t gets, live_bytes, compacted_packs;
};

static struct result collect(struct node *node)
{
	int64_t gets_before = node_count(node, "store.gets");
	json_t *report = node_ask(node, "POST", "/v1/gc", "{\"grace_seconds\": 0}");

	return (struct result){ node_count(node, "store.gets") - gets_before,
				json_integer_at(report, "live_bytes"),
				json_integer_at(report, "compacted_packs") };
}

/* Each volume has a map of two levels, and its first pack is mostly dead. Returns the last one's guest. */
static struct sandbox *make_volumes(struct node *node)
{
	struct sandbox *sandbox = NULL;

	for (int i = 0; i < VOLUMES; i++) {
		const char *name = rig_format("disk-%d", i),
			   *path = rig_format("/v1/volumes/%s/checkpoint", name);

		if (sandbox)
			sandbox_close(sandbox);
		sandbox = sandbox_create(node, name, VOLUME_BYTES, 64 * KIB);
		sandbox_write(sandbox, MIB, 4 * KIB);
		node_ask(node, "POST", path, "{}");
		sandbox_write(sandbox, 0, 48 * KIB);
		node_ask(node, "POST", path, "{}");
	}
	return sandbox;
}

static void a_second_gc_reads_little_and_losing_rocksdb_costs_only_reads(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *writer = cluster_direct_node(cluster), *node = cluster_direct_node(cluster);
	struct sandbox *sandbox = make_volumes(writer);
	const char *last = rig_format("disk-%d", VOLUMES - 1);
	struct result first, second, restarted, lost;

	/*
	 * The writer compacts, so that the GETs below are only those of reading heads, maps and forwarding.
	 */
	assert_int_equal(collect(writer).compacted_packs, VOLUMES);
	first = collect(node);
	sandbox_write(sandbox, 512 * KIB, 4 * KIB);
	CTL_OK(writer, "checkpoint", last);
	second = collect(node);
	print_message("the first gc made %" PRId64 " GETs, and the second %" PRId64 "\n", first.gets,
		      second.gets);
	assert_in_range(second.gets, 1, first.gets / 20);

	node_stop(node);
	restarted = collect(node_start(node));
	assert_in_range(restarted.gets, 1, first.gets / 20);
	assert_int_equal(restarted.live_bytes, second.live_bytes);

	node_stop(node);
	temp_remove(rig_format("%s/meta", node->spec.data_dir));
	lost = collect(node_start(node));
	assert_true(lost.gets > first.gets / 2);
	assert_int_equal(lost.live_bytes, second.live_bytes);
	assert_in_range(collect(node).gets, 1, first.gets / 20);
	cluster_check_cold(cluster, last, sandbox->replica);
}

static void gc_leaves_the_page_cache_and_the_read_cache_as_they_were(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct replica *replica = cluster_seed(cluster, "disk", 4 * MIB);
	struct node *node = cluster_node(cluster, LIST("--map-memory", "1M"));
	struct sandbox *sandbox = sandbox_open(node, "disk", replica);
	int64_t map_bytes, gets;

	large_store_fill(cluster, 4);
	sandbox_verify(sandbox);
	WAIT_UNTIL(node_count(node, "cache.cached_bytes") == 4 * MIB);
	map_bytes = node_count(node, "cache.map_bytes");
	assert_true(collect(node).live_bytes > (int64_t)(4 * GIB));
	assert_int_equal(node_count(node, "cache.map_bytes"), map_bytes);
	assert_int_equal(node_count(node, "cache.cached_bytes"), 4 * MIB);
	gets = node_count(node, "store.gets");
	sandbox_verify(sandbox);
	assert_int_equal(node_count(node, "store.gets"), gets);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_second_gc_reads_little_and_losing_rocksdb_costs_only_reads),
		rig_test(gc_leaves_the_page_cache_and_the_read_cache_as_they_were),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
