/* gc when the map of a GC root, a takeover root or a head is missing or damaged. */
#include <string.h>

#include "tests/promises/cluster.h"

#define GC "gc", "--grace", "0"

/* Leaves a pack that nothing needs, so that a run has something to free. */
static void make_garbage(struct node *node)
{
	sandbox_close(sandbox_create(node, "garbage", MIB, MIB));
	CTL_OK(node, "detach", "garbage");
	CTL_OK(node, "rm", "garbage");
}

/* Leaves a dead node with a GC root on the map of a removed volume. Returns the node, and the map's packs. */
static struct node *leave_a_gc_root(struct cluster *cluster, struct stored *packs)
{
	struct node *user = cluster_node(cluster, NULL);

	cluster_seed(cluster, "image", MIB);
	*packs = cluster_stored(cluster, "packs/");
	CTL_OK(user, "fork", "image", "scratch", "--ephemeral");
	CTL_OK(user, "rm", "image");
	node_kill(user);
	return user;
}

static void remove_all(struct stored objects)
{
	for (size_t i = 0; i < objects.count; i++)
		temp_remove(objects.paths[i]);
}

static void expect_freed_with_a_warning(struct node *collector, const struct node *culprit)
{
	json_t *report;

	make_garbage(collector);
	report = CTL_JSON(collector, GC);
	assert_true(json_integer_at(report, "freed_bytes") >= (int64_t)MIB);
	assert_int_equal(json_array_size(json_at(report, "warnings")), 1);
	assert_contains(json_text_at(report, "warnings.0"), rig_format("node %s", culprit->spec.name));
	assert_contains(node_log(collector), json_text_at(report, "warnings.0"));
}

static void a_gc_root_on_a_missing_map_is_passed_over_with_a_warning(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct stored packs;
	struct node *user = leave_a_gc_root(cluster, &packs), *informed = cluster_node(cluster, NULL);

	CTL_OK(informed, GC);
	assert_null(strstr(node_log(informed), "passed over"));
	remove_all(packs);
	expect_freed_with_a_warning(cluster_node(cluster, NULL), user);
	/* This node has the map's pages in its cache, and misses only the blocks. */
	expect_freed_with_a_warning(informed, user);
}

static void a_takeover_root_on_a_missing_map_is_passed_over_with_a_warning(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *dead = cluster_node(cluster, NULL), *taker = cluster_node(cluster, NULL);

	sandbox_close(sandbox_create(dead, "disk", MIB, MIB));
	CTL_OK(dead, "checkpoint", "disk");
	node_kill(dead);
	CTL_OK(taker, "attach", "disk", "--force");
	CTL_OK(taker, "rm", "disk", "--force");
	assert_int_equal(cluster_stored(cluster, "holds/").count, 1);
	remove_all(cluster_stored(cluster, "packs/"));
	expect_freed_with_a_warning(cluster_node(cluster, NULL), dead);
}

static void a_gc_root_on_a_damaged_map_stops_gc_until_its_node_is_retired(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct stored packs;
	struct node *user = leave_a_gc_root(cluster, &packs), *collector = cluster_node(cluster, NULL);

	for (size_t i = 0; i < packs.count; i++) {
		size_t len;
		char *bytes = temp_read(packs.paths[i], &len);

		temp_write(packs.paths[i], memset(bytes, 'x', len), len);
	}
	CTL_REFUSED(collector, rig_format("node %s", user->spec.name), GC);
	CTL_REFUSED(collector, "blkctl retire", GC);
	CTL_OK(collector, "retire", user->spec.name);
	CTL_OK(collector, GC);
	assert_int_equal(cluster_stored(cluster, "packs/").count, 0);
}

static void a_missing_map_under_a_head_stops_gc_although_a_gc_root_has_it_too(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *user = cluster_node(cluster, NULL), *collector = cluster_node(cluster, NULL);

	cluster_seed(cluster, "image", MIB);
	CTL_OK(user, "fork", "image", "scratch", "--ephemeral");
	remove_all(cluster_stored(cluster, "packs/"));
	make_garbage(collector);
	CTL_REFUSED(collector, "the volume image", GC);
	CTL_REFUSED(collector, "blkctl rm --recursive image", GC);
	assert_true(cluster_stored(cluster, "packs/").bytes >= MIB);
	CTL_OK(collector, "rm", "--recursive", "image");
	CTL_OK(collector, GC);
	assert_int_equal(cluster_stored(cluster, "packs/").count, 0);
}

static void any_other_damaged_object_that_stops_gc_is_named_with_a_remedy(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *dead = cluster_node(cluster, NULL), *node;
	const char *record = cluster_stored(cluster, "nodes/").paths[0];
	struct sandbox *disk = sandbox_create(dead, "disk", MIB, MIB);

	CTL_OK(dead, "checkpoint", "disk");
	sandbox_write(disk, 0, MIB / 2);
	CTL_OK(dead, "checkpoint", "disk");
	CTL_OK(dead, GC);
	node_kill(dead);
	node = cluster_node(cluster, NULL);
	CTL_OK(node, "attach", "disk", "--force");

	const char *const *paths =
		LIST(record, cluster_stored(cluster, "nodes/collector").paths[0],
		     cluster_stored(cluster, "moved/").paths[0], cluster_stored(cluster, "holds/").paths[0],
		     cluster_stored(cluster, "heads/").paths[0]);
	for (; *paths; paths++) {
		flip_byte(*paths, 8);
		CTL_REFUSED(
			node,
			rig_format("%s in the store is damaged; put it", *paths + strlen(cluster->dir) + 1),
			GC);
		flip_byte(*paths, 8);
	}
	CTL_OK(node, GC);
}

/* Restoring an old node record revives a GC root on blocks that a compaction has left out meanwhile. */
static void a_copy_is_compacted_again_although_a_gc_root_names_blocks_that_it_lacks(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *user = cluster_node(cluster, NULL), *node;
	const char *record = cluster_stored(cluster, "nodes/").paths[0], *without_root, *with_root;
	size_t without_root_len, with_root_len;
	struct sandbox *disk, *fork;

	without_root = temp_read(record, &without_root_len);
	node = cluster_node(cluster, NULL);
	disk = sandbox_create(node, "disk", 2 * MIB, 2 * MIB);
	CTL_OK(node, "fork", "disk", "fork", "--wait");

	/* Of the first pack, the fork that gets the GC root keeps only block 0. */
	fork = sandbox_open(node, "fork", replica_copy(disk->replica));
	sandbox_write(fork, REPLICA_BLOCK, 2 * MIB - REPLICA_BLOCK);
	CTL_OK(node, "checkpoint", "fork");
	CTL_OK(user, "fork", "fork", "scratch", "--ephemeral");
	node_kill(user);
	with_root = temp_read(record, &with_root_len);
	temp_write(record, without_root, without_root_len);
	CTL_OK(node, "rm", "--force", "fork");

	/* Overwrite block 0 before the first compaction, and the rest of its frame before the second. */
	sandbox_write(disk, 0, REPLICA_BLOCK);
	sandbox_write(disk, MIB, MIB);
	CTL_OK(node, "checkpoint", "disk");
	assert_true(json_integer_at(CTL_JSON(node, GC), "compacted_packs") > 0);
	temp_write(record, with_root, with_root_len);
	sandbox_write(disk, 0, 512 * KIB);
	CTL_OK(node, "checkpoint", "disk");
	assert_true(json_integer_at(CTL_JSON(node, GC), "compacted_packs") > 0);
	assert_null(strstr(node_log(node), "is damaged"));
	CTL_OK(node, GC);
	cluster_check_cold(cluster, "disk", disk->replica);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_gc_root_on_a_missing_map_is_passed_over_with_a_warning),
		rig_test(a_takeover_root_on_a_missing_map_is_passed_over_with_a_warning),
		rig_test(a_gc_root_on_a_damaged_map_stops_gc_until_its_node_is_retired),
		rig_test(a_missing_map_under_a_head_stops_gc_although_a_gc_root_has_it_too),
		rig_test(any_other_damaged_object_that_stops_gc_is_named_with_a_remedy),
		rig_test(a_copy_is_compacted_again_although_a_gc_root_names_blocks_that_it_lacks),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
