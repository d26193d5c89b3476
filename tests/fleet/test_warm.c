/* The commands `warm`, `evict` and `residency`, and cache pins. */
#include "tests/fleet/scene.h"

#define DISK_BYTES (24 * MIB)
#define CACHE_BYTES (64 * MIB)

static void assert_read_locally(struct node *node, const char *ref)
{
	struct vhost_driver *guest = visit_begin(node, ref);
	uint64_t gets = status_of(node, "store.gets");

	visit_scan(guest, 0, DISK_BYTES);
	assert_int_equal(status_of(node, "store.gets"), gets);
	visit_end(node, ref, guest);
}

static struct node *cold_node(struct node **first)
{
	const char *store = store_dir_url();

	*first = NODE(.store = store);
	scene_import(*first, "base", DISK_BYTES);
	CTL_OK(*first, "snapshot", "base@s", "--wait");
	return NODE(.store = store);
}

static void make_child(struct node *node)
{
	struct vhost_driver *guest;

	CTL_OK(node, "fork", "base@s", "child");
	guest = visit_begin(node, "child");
	visit_write(guest, scene_scatter(100, BLOCKS_IN(DISK_BYTES), 1), 100);
	visit_end(node, "child", guest);
}

static void a_warm_disk_needs_no_store_even_after_a_crash(void)
{
	struct node *first, *node = cold_node(&first);
	uint64_t downloaded;

	assert_int_equal(residency_of(node, "base@s", "bytes"), DISK_BYTES);
	assert_int_equal(residency_of(node, "base@s", "cached_bytes"), 0);
	assert_in_range(status_of(node, "store.downloaded_bytes"), 1, DISK_BYTES / 500);
	assert_int_equal(json_integer_at(CTL_JSON(node, "warm", "base@s"), "fetched_bytes"), DISK_BYTES);
	node_kill(node);
	node_start(node);
	assert_int_equal(residency_of(node, "base@s", "cached_bytes"), DISK_BYTES);
	assert_read_locally(node, "base@s");

	make_child(first);
	downloaded = status_of(node, "store.downloaded_bytes");
	assert_int_equal(json_integer_at(CTL_JSON(node, "warm", "child"), "fetched_bytes"),
			 100 * SCENE_BLOCK);
	assert_in_range(status_of(node, "store.downloaded_bytes") - downloaded, 0, 125 * SCENE_BLOCK);

	assert_int_equal(json_integer_at(CTL_JSON(node, "evict", "child"), "evicted_bytes"), DISK_BYTES);
	assert_int_equal(residency_of(node, "base@s", "cached_bytes"), 100 * SCENE_BLOCK);
}

static void a_pin_outlasts_restarts_floods_and_scans(void)
{
	struct node *first, *node = cold_node(&first);
	struct output refused;

	make_child(first);
	CTL_OK(node, "warm", "base@s", "--pin");
	CTL_OK(node, "warm", "child", "--pin");
	node_kill(node);
	node_start(node);
	scene_import(node, "big", 3 * CACHE_BYTES);
	scene_scan(node, "big", 3 * CACHE_BYTES);
	assert_read_locally(node, "child");

	refused = CTL(node, "warm", "big");
	assert_int_equal(refused.status, 1);
	assert_contains(refused.err, "does not fit");
	assert_contains(refused.err, "pinned by base@s, child");

	CTL_OK(node, "evict", "child");
	assert_int_equal(residency_of(node, "base@s", "cached_bytes"), DISK_BYTES);
	assert_int_equal(residency_of(node, "base@s", "pinned_bytes"), DISK_BYTES);
	CTL_OK(first, "rm", "base@s");
	/* This may fail, if the node has already noticed the removal and ended the pin. */
	CTL(node, "evict", "base@s");
	assert_int_equal(residency_of(node, "base", "pinned_bytes"), 0);
	assert_int_equal(CTL(node, "evict", "base@s").status, 1);
}

static void a_capped_warm_is_slow_and_can_be_cancelled(void)
{
	struct node *first, *node = cold_node(&first);
	struct process *warm =
		process_start(node_command(node, LIST("warm", "base", "--pin", "--bandwidth", "1M")));
	uint64_t since_ns = rig_now_ns(), cached;

	WAIT_UNTIL(status_of(node, "cache.cached_bytes") > 0);
	assert_int_not_equal(process_stop(warm, SIGINT), 0);
	cached = residency_of(node, "base", "cached_bytes");
	assert_in_range(cached, 1, (rig_now_ns() - since_ns) * MIB / NS_PER_S + MIB);
	WAIT_UNTIL(residency_of(node, "base", "pinned_bytes") == 0);
}

static void residency_counts_the_log_and_samples_large_maps(void)
{
	struct node *node = NODE(.name = "here");
	const uint64_t *blocks = scene_scatter(1500, BLOCKS_IN(16 * GIB), 1);
	struct vhost_driver *guest;
	json_t *reply;

	CTL_OK(node, "create", "wide", "--size", "16G");
	guest = visit_begin(node, "wide");
	visit_write(guest, blocks, 10);
	assert_int_equal(residency_of(node, "wide", "cached_bytes"), 10 * SCENE_BLOCK);
	visit_write(guest, blocks, 1500);
	visit_end(node, "wide", guest);
	reply = CTL_JSON(node, "residency", "wide");
	assert_true(json_is_true(json_at(reply, "estimated")));
	assert_in_range(json_integer_at(reply, "bytes"), 1400 * SCENE_BLOCK, 1600 * SCENE_BLOCK);
	assert_int_equal(json_integer_at(reply, "cached_bytes"), json_integer_at(reply, "bytes"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_warm_disk_needs_no_store_even_after_a_crash),
		rig_test(a_pin_outlasts_restarts_floods_and_scans),
		rig_test(a_capped_warm_is_slow_and_can_be_cancelled),
		rig_test(residency_counts_the_log_and_samples_large_maps),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
