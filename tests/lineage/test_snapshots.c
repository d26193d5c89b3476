/* Tests of snapshots: the instant that they capture, their durability, and the commands that use them. */
#include "tests/promises/cluster.h"

static const char *only_item(json_t *list)
{
	assert_int_equal(json_array_size(json_at(list, "items")), 1);
	return json_text_at(list, "items.0.ref");
}

static void a_snapshot_is_local_at_once_outlives_a_crash_and_becomes_durable_unaided(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);
	struct replica *then = replica_copy(sandbox->replica);

	proxy_refuse(cluster->proxy, true);
	assert_string_equal(
		json_text_at(node_ask(node, "PUT", "/v1/volumes/disk/snapshots/s", NULL), "state"), "local");
	sandbox_write(sandbox, 0, 512 * KIB);
	CTL_REFUSED(node, "store", "snapshot", "disk@waited", "--wait", "--timeout", "100ms");
	node_crash_and_restart(node);
	replica_check_export(then, node, "disk@s");

	proxy_refuse(cluster->proxy, false);
	WAIT_UNTIL(node_shows_state(node, "disk@s", "durable"));
	cluster_check_cold(cluster, "disk@s", then);
}

static uint32_t first_version(struct node *node, const char *ref)
{
	const char *path = temp_path("export");

	CTL_OK(node, "export", ref, path);
	return replica_version_in((uint8_t *)temp_read(path, NULL), 0);
}

/*
 * Each write waits for the one before it on the other disk, so at any instant the disks' numbers are
 * adjacent.
 */
static void snapshots_of_several_disks_share_one_instant_or_are_not_taken(void)
{
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	struct sandbox *disks[] = { sandbox_create(node, "a", 4 * KIB, 4 * KIB),
				    sandbox_create(node, "b", 4 * KIB, 4 * KIB) };

	for (unsigned repeat = 0, turn = 0; repeat < 4; repeat++) {
		const char *a = rig_format("a@%u", repeat), *b = rig_format("b@%u", repeat);
		struct process *snapshot = node_begin(node, LIST("snapshot", a, b));

		while (process_is_running(snapshot))
			sandbox_write(disks[turn++ % 2], 0, REPLICA_BLOCK);
		assert_int_equal(process_wait(snapshot), 0);
		assert_int_equal(abs((int)(first_version(node, a) - first_version(node, b))), 1);
	}
	CTL_REFUSED(node, "exists", "snapshot", "a@new", "b@0");
	assert_int_equal(node_snapshot_count(node, "a"), 4);
}

static void rollback_restores_data_and_size_and_keeps_later_snapshots(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);
	struct replica *early = replica_copy(sandbox->replica), *late = replica_new(2 * MIB);

	CTL_OK(node, "snapshot", "disk@early");
	CTL_OK(node, "resize", "disk", "2M");
	assert_int_equal(vhost_driver_read_config(sandbox->driver, NULL), 0);
	assert_int_equal(sandbox->driver->size_bytes, 2 * MIB);
	sandbox->replica = late;
	sandbox_write(sandbox, 0, 2 * MIB);
	CTL_OK(node, "snapshot", "disk@late");
	CTL_REFUSED(node, "connected", "rollback", "disk@early");

	sandbox_close(sandbox);
	WAIT_UNTIL(CTL(node, "rollback", "disk@early").status == 0);
	node_crash_and_restart(node);
	sandbox = sandbox_open(node, "disk", replica_copy(early));
	sandbox_verify(sandbox);
	sandbox_write(sandbox, 0, 64 * KIB);
	CTL_OK(node, "detach", "disk");

	replica_check_export(sandbox->replica, other, "disk");
	CTL_OK(other, "rollback", "disk@late");
	replica_check_export(late, node, "disk");
	replica_check_export(early, node, "disk@early");
}

static void many_nodes_read_one_snapshot_even_after_it_is_removed_and_collected(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct replica *replica = cluster_seed(cluster, "disk", 2 * MIB);
	struct node *owner = cluster_node(cluster, NULL), *nodes[3];
	struct sandbox *readers[ARRAY_LEN(nodes)];

	CTL_OK(owner, "snapshot", "disk@s", "--wait");
	for (size_t i = 0; i < ARRAY_LEN(nodes); i++) {
		readers[i] = sandbox_open(nodes[i] = cluster_node(cluster, NULL), "disk@s", replica);
		assert_int_equal(sandbox_try(readers[i], VIRTIO_BLK_T_OUT, 0, REPLICA_BLOCK), -EIO);
	}
	CTL_OK(owner, "rm", "--recursive", "disk");
	node_crash_and_restart(nodes[2]);
	for (size_t i = 0; i < ARRAY_LEN(nodes); i++) {
		CTL_OK(owner, "gc", "--grace", "0");
		sandbox_verify(readers[i]);
		CTL_OK(nodes[i], "detach", "disk@s");
	}
	WAIT_UNTIL((CTL_OK(owner, "gc", "--grace", "0"), cluster_stored(cluster, "packs/").count == 0));
}

static const char *snapshot_at(struct node *node, size_t index)
{
	json_t *items = json_at(node_ask(node, "GET", "/v1/volumes/disk/snapshots", NULL), "items");

	return index < json_array_size(items) ? json_text_at(json_array_get(items, index), "ref") : "";
}

static void automatic_snapshots_keep_the_newest_few_and_spare_the_users_own(void)
{
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);
	const char *first;

	CTL_OK(node, "snapshot", "disk@mine");
	CTL_OK(node, "set", "disk", "--snapshot-every", "1s", "--snapshot-keep", "1");
	WAIT_UNTIL(node_snapshot_count(node, "disk") == 2);
	first = snapshot_at(node, 0);
	sandbox_write(sandbox, 0, REPLICA_BLOCK);
	WAIT_UNTIL(strcmp(snapshot_at(node, 0), first) != 0);
	replica_check_export(sandbox->replica, node, snapshot_at(node, 0));
	assert_string_equal(snapshot_at(node, 1), "disk@mine");
	assert_int_equal(node_snapshot_count(node, "disk"), 2);
}

static void labels_reach_other_nodes_and_filter_lists(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_node(cluster, NULL);

	CTL_OK(node, "create", "disk", "--size", "1M", "--label", "team=a b", "--label", "old=1");
	CTL_OK(node, "snapshot", "disk@one", "--label", "score=1");
	CTL_OK(node, "snapshot", "disk@ten", "--label", "score=10", "--wait");
	CTL_OK(node, "fork", "disk@ten", "child", "--label", "team=a", "--wait");
	CTL_OK(node, "set", "disk", "--unlabel", "old");

	assert_string_equal(only_item(CTL_JSON(other, "list", "--label", "team=a b")), "disk");
	assert_string_equal(only_item(CTL_JSON(other, "list", "--label", "team=a")), "child");
	assert_string_equal(only_item(CTL_JSON(other, "list", "disk", "--label", "score=1")), "disk@one");
	assert_int_equal(json_array_size(json_at(CTL_JSON(other, "list", "--label", "team"), "items")), 2);
	assert_int_equal(json_array_size(json_at(CTL_JSON(other, "list", "--label", "old"), "items")), 0);
}

static void expect_member(json_t *tree, const char *ref, int depth, uint64_t own_bytes, uint64_t shared_bytes)
{
	json_t *item;
	size_t i;

	json_array_foreach(json_at(tree, "items"), i, item) {
		if (strcmp(json_text_at(item, "ref"), ref) != 0)
			continue;
		assert_int_equal(json_integer_at(item, "depth"), depth);
		assert_int_equal(json_integer_at(item, "own_bytes"), own_bytes);
		assert_int_equal(json_integer_at(item, "shared_bytes"), shared_bytes);
		return;
	}
	rig_fail("the tree lacks %s", ref);
}

static void expect_lineage(struct node *node)
{
	json_t *tree = CTL_JSON(node, "tree"), *diff = CTL_JSON(node, "diff", "disk@s", "child");

	expect_member(tree, "disk@s", 0, 32 * MIB, 0);
	expect_member(tree, "child", 1, 64 * KIB, 32 * MIB - 72 * KIB);
	assert_int_equal(json_array_size(json_at(diff, "changes")), 2);
	assert_int_equal(json_integer_at(diff, "changes.0.offset_bytes"), MIB);
	assert_int_equal(json_integer_at(diff, "changes.0.length_bytes"), 64 * KIB);
	assert_int_equal(json_integer_at(diff, "changes.1.offset_bytes"), 20 * MIB);
	assert_string_equal(json_text_at(diff, "changes.1.kind"), "zero");
}

static void tree_and_diff_agree_before_and_after_upload_and_diff_reads_only_the_change(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_node(cluster, NULL);
	struct sandbox *parent = sandbox_create(node, "disk", 32 * MIB, 32 * MIB), *child;
	int64_t gets;

	CTL_OK(node, "snapshot", "disk@s");
	CTL_OK(node, "fork", "disk@s", "child");
	child = sandbox_open(node, "child", replica_copy(parent->replica));
	sandbox_write(child, MIB, 64 * KIB);
	assert_int_equal(sandbox_try(child, VIRTIO_BLK_T_DISCARD, 20 * MIB, 8 * KIB), 0);
	expect_lineage(node);

	CTL_OK(node, "drain");
	gets = node_count(other, "store.gets");
	CTL_OK(other, "diff", "disk@s", "child");
	/* The diff may read heads, the index, two roots and two pairs of leaves, of the map's 32 leaves. */
	assert_in_range(node_count(other, "store.gets") - gets, 1, 16);
	expect_lineage(other);
}

static void a_checkpoint_of_one_block_uploads_at_most_32_kib_whatever_the_size_and_depth(void)
{
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	struct vhost_driver *driver;
	struct prng prng = { 1 };
	static uint8_t data[MIB];
	int64_t before;

	/* Full leaves, a full branch above them, and a map of the greatest height. */
	CTL_OK(node, "create", "disk", "--size", "64T");
	assert_int_equal(vhost_driver_open(node_attach(node, "disk", NULL), NULL, &driver, NULL), 0);
	rig_keep(driver);
	prng_fill(&prng, data, sizeof(data));
	for (uint64_t i = 0; i < 1024; i++) {
		assert_int_equal(vhost_driver_write(driver, i * MIB, data, i < 8 ? MIB : REPLICA_BLOCK, NULL),
				 0);
		assert_int_equal(vhost_driver_write(driver, i * 64 * GIB, data, REPLICA_BLOCK, NULL), 0);
		if (i % 16 == 0)
			node_ask(node, "PUT", rig_format("/v1/volumes/disk/snapshots/s%d", (int)i), NULL);
	}
	CTL_OK(node, "checkpoint", "disk");

	before = node_count(node, "store.uploaded_bytes");
	for (int i = 0; i < 100; i++) {
		uint64_t at = prng_below(&prng, 8 * MIB / REPLICA_BLOCK) * REPLICA_BLOCK;

		assert_int_equal(vhost_driver_write(driver, at, data, REPLICA_BLOCK, NULL), 0);
		node_ask(node, "POST", "/v1/volumes/disk/checkpoint", NULL);
	}
	before = (node_count(node, "store.uploaded_bytes") - before) / 100;
	print_message("a checkpoint uploaded %d bytes on average\n", (int)before);
	assert_in_range(before, REPLICA_BLOCK, 32 * KIB);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_snapshot_is_local_at_once_outlives_a_crash_and_becomes_durable_unaided),
		rig_test(snapshots_of_several_disks_share_one_instant_or_are_not_taken),
		rig_test(rollback_restores_data_and_size_and_keeps_later_snapshots),
		rig_test(many_nodes_read_one_snapshot_even_after_it_is_removed_and_collected),
		rig_test(automatic_snapshots_keep_the_newest_few_and_spare_the_users_own),
		rig_test(labels_reach_other_nodes_and_filter_lists),
		rig_test(tree_and_diff_agree_before_and_after_upload_and_diff_reads_only_the_change),
		rig_test(a_checkpoint_of_one_block_uploads_at_most_32_kib_whatever_the_size_and_depth),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
