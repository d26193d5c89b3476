/* Hot sets are recorded, inherited, refined and bounded, and losing one does no harm. */
#include <glob.h>
#include <string.h>

#include "tests/fleet/scene.h"
#include "tests/rig/temp.h"

#define DISK_BYTES (16 * MIB)
enum {
	READS = 200
};

static const uint64_t *start_up(void)
{
	return scene_scatter(2 * READS, BLOCKS_IN(DISK_BYTES), 1);
}

static struct node *booted_base(const char *store, const char *const *options)
{
	struct node *node = NODE(.store = store, .options = options);

	scene_import(node, "base", DISK_BYTES);
	scene_boot(node, "base", start_up(), READS);
	return node;
}

static void descend(struct node *node, const char *from, const char *name, const uint64_t *reads,
		    size_t count)
{
	struct vhost_driver *guest;

	CTL_OK(node, "fork", from, name);
	guest = visit_begin(node, name);
	visit_read(guest, reads, count);
	CTL_OK(node, "snapshot", rig_format("%s@s", name), "--wait");
	visit_end(node, name, guest);
}

static void a_grandchild_starts_from_a_few_requests(void)
{
	const char *store = store_dir_url();
	struct node *first = booted_base(store, NULL), *cold = NODE(.store = store);
	uint64_t uploaded = status_of(first, "store.uploaded_bytes"), gets;
	struct vhost_driver *guest;

	descend(first, "base", "idle", NULL, 0);
	descend(first, "idle@s", "same", start_up(), READS);
	assert_int_equal(residency_of(first, "same@s", "hot_bytes"), READS * SCENE_BLOCK);
	assert_in_range(status_of(first, "store.uploaded_bytes") - uploaded, 0, 32 * KIB);

	descend(first, "same@s", "more", start_up() + READS, READS);
	assert_int_equal(residency_of(first, "more@s", "hot_bytes"), 2 * READS * SCENE_BLOCK);
	assert_in_range(status_of(first, "store.uploaded_bytes") - uploaded, 0, READS * SCENE_BLOCK * 5 / 4);

	guest = visit_begin(cold, "more@s");
	WAIT_UNTIL(status_of(cold, "cache.cached_bytes") >= 2 * READS * SCENE_BLOCK);
	assert_in_range(status_of(cold, "store.gets"), 1, 25);
	wait_until_hot(cold, "more@s");
	gets = status_of(cold, "store.gets");
	visit_read(guest, start_up(), 2 * READS);
	assert_int_equal(status_of(cold, "store.gets"), gets);
	assert_in_range(status_of(cold, "store.downloaded_bytes"), 0, 2 * READS * SCENE_BLOCK * 5 / 4);
	visit_end(cold, "more@s", guest);
}

static void overwritten_blocks_are_never_read_from_a_stale_copy(void)
{
	const char *store = store_dir_url();
	struct node *first = booted_base(store, NULL), *cold = NODE(.store = store);
	struct vhost_driver *guest = visit_begin(first, "base");
	uint64_t seen = scene_written_blocks_seen();

	visit_write(guest, start_up(), READS / 2);
	visit_end(first, "base", guest);
	CTL_OK(first, "gc", "--grace", "0");
	guest = visit_begin(cold, "base");
	wait_until_hot(cold, "base");
	visit_read(guest, start_up(), READS);
	assert_int_equal(scene_written_blocks_seen() - seen, READS / 2);
	assert_int_equal(status_of(cold, "blocks_read.store"), 0);
	visit_end(cold, "base", guest);
}

static void a_set_is_bounded_and_forgets_what_nobody_reads(void)
{
	struct node *node = booted_base(store_dir_url(), LIST("--hot-size", "400K"));
	const uint64_t *blocks = start_up();

	assert_int_equal(residency_of(node, "base", "hot_bytes"), 400 * KIB);
	for (size_t repeat = 1; repeat <= 4; repeat++)
		scene_boot(node, "base", blocks + READS, 40 + repeat);
	assert_int_equal(residency_of(node, "base", "hot_bytes"), 44 * SCENE_BLOCK);
}

static void a_fork_of_a_local_snapshot_gets_the_set_that_is_saved_with_it(void)
{
	struct node *node = NODE(.store = store_dir_url());
	struct vhost_driver *guest;

	scene_import(node, "base", DISK_BYTES);
	guest = visit_begin(node, "base");
	visit_read(guest, start_up(), READS);
	CTL_OK(node, "fork", "base", "early", "--ephemeral");
	CTL_OK(node, "snapshot", "base@s", "--wait");
	assert_int_equal(residency_of(node, "early", "hot_bytes"), READS * SCENE_BLOCK);
	visit_end(node, "base", guest);
}

static size_t list_packs(const char *store, glob_t *out)
{
	assert_int_equal(glob(rig_format("%s/packs/*/*", store + strlen("file://")), 0, NULL, out), 0);
	return out->gl_pathc;
}

/* A set's objects are the last that the node wrote: one bundle, and then its list. */
static void lose_part_of_a_set(size_t from_the_end)
{
	const char *store = store_dir_url();
	struct node *first = booted_base(store, NULL), *cold = NODE(.store = store), *next;
	struct vhost_driver *guest;
	glob_t packs;
	size_t count = list_packs(store, &packs);

	temp_remove(packs.gl_pathv[count - from_the_end]);
	globfree(&packs);
	node_stop(first);
	CTL_OK(cold, "gc", "--grace", "0");
	guest = visit_begin(cold, "base");
	visit_read(guest, start_up(), READS);
	WAIT_UNTIL(from_the_end == 1 || strstr(node_log(cold), "costs only speed"));
	visit_end(cold, "base", guest);

	next = NODE(.store = store);
	CTL_OK(next, "warm", "base", "--hot");
	assert_int_equal(residency_of(next, "base", "hot_cached_bytes"), READS * SCENE_BLOCK);
	assert_in_range(status_of(next, "store.downloaded_bytes"), 0, 2 * READS * SCENE_BLOCK);
}

static void a_lost_list_costs_only_speed_and_is_replaced(void)
{
	lose_part_of_a_set(1);
}

static void a_lost_bundle_costs_only_speed_and_is_replaced(void)
{
	lose_part_of_a_set(2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_grandchild_starts_from_a_few_requests),
		rig_test(overwritten_blocks_are_never_read_from_a_stale_copy),
		rig_test(a_set_is_bounded_and_forgets_what_nobody_reads),
		rig_test(a_fork_of_a_local_snapshot_gets_the_set_that_is_saved_with_it),
		rig_test(a_lost_list_costs_only_speed_and_is_replaced),
		rig_test(a_lost_bundle_costs_only_speed_and_is_replaced),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
