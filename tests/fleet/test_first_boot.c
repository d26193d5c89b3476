/*
 * A disk starts fast before any guest has recorded a hot set for it, and its parent learns from its forks.
 */
#include <string.h>

#include "tests/fleet/scene.h"
#include "tests/promises/cluster.h"

#define DISK_BYTES (16 * MIB)
enum {
	READS = 100
};

static const uint64_t *start_up(void)
{
	return scene_scatter(4 * READS, BLOCKS_IN(DISK_BYTES), 1);
}

static const char *store_with_parent(void)
{
	const char *store = store_dir_url();
	struct node *maker = NODE(.store = store);

	scene_import(maker, "base", DISK_BYTES);
	CTL_OK(maker, "snapshot", "base@clean", "--wait");
	node_stop(maker);
	return store;
}

static uint64_t hot_blocks(struct node *node, const char *ref)
{
	return residency_of(node, ref, "hot_bytes") / SCENE_BLOCK;
}

static void boot_fork(struct node *node, const char *from, const uint64_t *reads, size_t count)
{
	CTL_OK(node, "fork", from, "box", "--ephemeral");
	scene_boot(node, "box", reads, count);
	CTL_OK(node, "rm", "box");
}

static void guess(struct node *node, const char *ref, uint64_t len_bytes)
{
	node_ask(node, "POST", rig_format("/v1/volumes/%s/hot", ref),
		 rig_format("{\"guess\": true, \"ranges\": [[0, %llu]]}", (unsigned long long)len_bytes));
}

static void a_miss_is_fetched_around_until_the_budget_ends(void)
{
	const char *store = store_dir_url();
	struct node *maker = NODE(.store = store), *cold = NODE(.store = store, .cache_size = "128M");
	uint64_t blocks[48], gets, budget_bytes;
	struct vhost_driver *guest;

	scene_import(maker, "base", ARRAY_LEN(blocks) * MIB);
	for (size_t i = 0; i < ARRAY_LEN(blocks); i++)
		blocks[i] = BLOCKS_IN(i * MIB) + 100;
	guest = visit_begin(cold, "base");
	visit_read(guest, blocks, 1);
	WAIT_UNTIL(residency_of(cold, "base", "cached_bytes") == MIB);
	gets = status_of(cold, "store.gets");
	visit_read(guest, (const uint64_t[]){ 0, BLOCKS_IN(MIB) - 1 }, 2);
	assert_int_equal(status_of(cold, "store.gets"), gets);

	visit_read(guest, blocks, ARRAY_LEN(blocks));
	budget_bytes = 128 * MIB / 8;
	WAIT_UNTIL(status_of(cold, "cache.cached_bytes") >= budget_bytes * 3 / 4);
	visit_end(cold, "base", guest);
	assert_in_range(status_of(cold, "store.downloaded_bytes"), 0,
			budget_bytes + ARRAY_LEN(blocks) * 96 * KIB);
}

static void a_recorded_set_turns_fetching_around_off(void)
{
	const char *store = store_with_parent();
	struct node *first = NODE(.store = store), *cold = NODE(.store = store);
	struct vhost_driver *guest;
	uint64_t bytes;

	scene_boot(first, "base", start_up(), READS);
	guest = visit_begin(cold, "base");
	wait_until_hot(cold, "base");
	bytes = status_of(cold, "store.downloaded_bytes");
	visit_read(guest, start_up() + READS, 8);
	visit_end(cold, "base", guest);
	assert_in_range(status_of(cold, "store.downloaded_bytes") - bytes, 0, 8 * 96 * KIB);
}

static void a_guess_uploads_only_a_list_and_a_whole_start_up_replaces_it(void)
{
	const char *store = store_with_parent();
	struct node *node = NODE(.store = store), *cold = NODE(.store = store);
	struct vhost_driver *guest;

	guess(node, "base", 2 * MIB);
	assert_in_range(status_of(node, "store.uploaded_bytes"), 0, 64 * KIB);
	guest = visit_begin(cold, "base");
	wait_until_hot(cold, "base");
	assert_int_equal(hot_blocks(cold, "base"), BLOCKS_IN(2 * MIB));
	/* A probe of the disk adds to the guess. */
	visit_read(guest, (const uint64_t[]){ 0, 1000, 2000, 3000 }, 4);
	visit_end(cold, "base", guest);
	assert_int_equal(hot_blocks(cold, "base"), BLOCKS_IN(2 * MIB) + 3);

	scene_boot(cold, "base", start_up(), READS);
	assert_int_equal(hot_blocks(node, "base"), READS);
	guess(node, "base", 2 * MIB);
	assert_int_equal(hot_blocks(node, "base"), READS);
}

static void a_detached_fork_teaches_its_parent(void)
{
	const char *store = store_with_parent();
	struct node *first = NODE(.store = store), *cold = NODE(.store = store);
	struct vhost_driver *guest;
	uint64_t puts;

	guess(first, "base@clean", MIB);
	boot_fork(first, "base@clean", start_up(), READS);
	assert_int_equal(hot_blocks(cold, "base@clean"), READS);
	assert_int_equal(hot_blocks(cold, "base"), 0);
	assert_string_equal(json_text_at(CTL_JSON(cold, "info", "base"), "state"), "durable");
	assert_int_equal(json_integer_at(CTL_JSON(cold, "info", "base"), "snapshot_count"), 1);

	CTL_OK(first, "gc", "--grace", "0");
	CTL_OK(cold, "fork", "base@clean", "next", "--ephemeral");
	guest = visit_begin(cold, "next");
	wait_until_hot(cold, "next");
	puts = status_of(cold, "store.puts");
	visit_read(guest, start_up(), READS);
	assert_int_equal(status_of(cold, "blocks_read.store"), 0);
	visit_end(cold, "next", guest);
	assert_int_equal(status_of(cold, "store.puts"), puts);
}

static void a_running_fork_teaches_once_it_is_quiet_and_again_when_it_is_removed(void)
{
	struct node *node = NODE(.store = store_with_parent());
	struct vhost_driver *guest;

	CTL_OK(node, "fork", "base", "box");
	guest = visit_begin(node, "box");
	visit_read(guest, start_up(), READS);
	WAIT_UNTIL(hot_blocks(node, "box") == READS);
	assert_int_equal(hot_blocks(node, "base"), READS);
	WAIT_UNTIL(strcmp(json_text_at(CTL_JSON(node, "info", "base"), "state"), "durable") == 0);
	visit_read(guest, start_up() + READS, READS / 4);
	vhost_driver_close(guest);
	CTL_OK(node, "rm", "box", "--force");
	assert_int_equal(hot_blocks(node, "base"), READS + READS / 4);
}

static void a_parent_that_has_just_learned_takes_only_a_large_gain(void)
{
	struct node *node = NODE(.store = store_with_parent());

	boot_fork(node, "base@clean", start_up(), READS);
	boot_fork(node, "base@clean", start_up(), READS + READS / 4);
	assert_int_equal(hot_blocks(node, "base@clean"), READS);
	boot_fork(node, "base@clean", start_up(), 2 * READS);
	assert_int_equal(hot_blocks(node, "base@clean"), 2 * READS);
}

static void a_parent_that_is_in_use_pinned_or_replaced_is_left_alone(void)
{
	const char *store = store_with_parent();
	struct node *node = NODE(.store = store), *other = NODE(.store = store);
	struct vhost_driver *guest = visit_begin(other, "base");

	boot_fork(node, "base@clean", start_up(), READS);
	visit_end(other, "base", guest);
	assert_int_equal(hot_blocks(other, "base@clean"), 0);

	CTL_OK(node, "warm", "base@clean", "--pin");
	boot_fork(node, "base@clean", start_up(), READS);
	assert_int_equal(hot_blocks(other, "base@clean"), 0);

	CTL_OK(other, "fork", "base@clean", "box");
	CTL_OK(other, "rm", "base@clean");
	CTL_OK(other, "snapshot", "base@clean", "--wait");
	scene_boot(other, "box", start_up(), READS);
	assert_int_equal(hot_blocks(other, "base@clean"), 0);
}

static void forks_of_a_replica_do_not_stop_its_copies(void)
{
	const char *far_store = store_dir_url();
	struct node *near = NODE(.store = store_with_parent()), *far = NODE(.store = far_store);

	CTL_OK(near, "copy", "base", "--to", far_store);
	boot_fork(far, "base@clean", start_up(), READS);
	boot_fork(near, "base@clean", start_up(), READS);
	CTL_OK(near, "copy", "base", "--to", far_store);
	assert_int_equal(hot_blocks(far, "base@clean"), READS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_miss_is_fetched_around_until_the_budget_ends),
		rig_test(a_recorded_set_turns_fetching_around_off),
		rig_test(a_guess_uploads_only_a_list_and_a_whole_start_up_replaces_it),
		rig_test(a_detached_fork_teaches_its_parent),
		rig_test(a_running_fork_teaches_once_it_is_quiet_and_again_when_it_is_removed),
		rig_test(a_parent_that_has_just_learned_takes_only_a_large_gain),
		rig_test(a_parent_that_is_in_use_pinned_or_replaced_is_left_alone),
		rig_test(forks_of_a_replica_do_not_stop_its_copies),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
