/* What gc and `retire` free, and what they must not. Most runs have no grace period to hide a mistake. */
#include "tests/lineage/incomplete_view.h"
#include "tests/promises/cluster.h"

static json_t *collect(struct node *node)
{
	return node_ask(node, "POST", "/v1/gc", "{\"grace_seconds\": 0}");
}

static void gc_deletes_nothing_on_an_incomplete_view_and_misses_no_new_clone(void)
{
	gc_on_an_incomplete_view(3);
}

/* Leaves "fork" detached, with its parent removed and three quarters of it overwritten. */
static struct replica *make_garbage(struct node *node, uint64_t size_bytes)
{
	struct sandbox *sandbox = sandbox_create(node, "parent", size_bytes, size_bytes);

	CTL_OK(node, "snapshot", "parent@s", "--wait");
	CTL_OK(node, "fork", "parent@s", "fork");
	sandbox = sandbox_open(node, "fork", sandbox_close(sandbox));
	CTL_OK(node, "rm", "--force", "--recursive", "parent");
	sandbox_scatter(sandbox, &(struct prng){ 1 }, 75);
	CTL_OK(node, "detach", "fork");
	return sandbox_close(sandbox);
}

static void gc_leaves_little_more_than_the_live_bytes_and_at_last_only_small_records(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);
	struct replica *replica = make_garbage(node, 16 * MIB);
	struct stored before = cluster_stored(cluster, ""), after;
	int64_t foretold = json_integer_at(CTL_JSON(node, "gc", "--grace", "0", "--dry-run"), "freed_bytes");

	assert_true(before.bytes > 27 * MIB);
	assert_int_equal(cluster_stored(cluster, "").bytes, before.bytes);
	assert_int_equal(json_integer_at(CTL_JSON(node, "gc", "--grace", "1h"), "freed_bytes"), 0);
	assert_in_range(json_integer_at(collect(node), "freed_bytes"), foretold - MIB, foretold + MIB);
	after = cluster_stored(cluster, "");
	print_message("gc left %.2f times the live bytes\n", (double)after.bytes / (16 * MIB));
	assert_in_range(after.bytes, 16 * MIB, 24 * MIB);
	cluster_check_cold(cluster, "fork", replica);

	CTL_OK(node, "rm", "fork");
	collect(node);
	after = cluster_stored(cluster, "");
	assert_int_equal(after.count,
			 cluster_stored(cluster, "heads/").count + cluster_stored(cluster, "nodes/").count);
	assert_in_range(after.largest_bytes, 1, 256);
}

static void a_snapshots_packs_are_compacted_twice_while_a_reader_carries_on(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL), *far = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", 8 * MIB, 8 * MIB), *reader;
	struct prng prng = { 1 };

	CTL_OK(node, "checkpoint", "disk");
	for (uint64_t repeat = 0; repeat < 2; repeat++) {
		const char *snapshot = rig_format("disk@%d", (int)repeat);

		sandbox_scatter(sandbox, &prng, 50);
		CTL_OK(node, "snapshot", snapshot, "--wait");
		if (repeat)
			CTL_OK(node, "rm", "disk@0");
		reader = sandbox_open(far, snapshot, replica_copy(sandbox->replica));
		sandbox_read(reader, (4 * repeat + 1) * MIB, REPLICA_BLOCK);
		CTL_OK(far, "gc", "--grace", "0", "--dry-run");
		WAIT_UNTIL((collect(node), cluster_stored(cluster, "packs/").bytes < 10 * MIB));
		assert_true(cluster_stored(cluster, "moved/").count > 0);
		/* The second repeat leaves the reader with stale knowledge of where the first half went. */
		sandbox_read(reader, 0, repeat ? 8 * MIB : 64 * KIB);
		CTL_OK(far, "detach", snapshot);
		CTL_OK(far, "drain");
	}
	CTL_OK(far, "verify", "disk@1");
	cluster_check_cold(cluster, "disk", sandbox->replica);
}

static void a_read_in_flight_follows_its_pack_when_gc_takes_it_away(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_direct_node(cluster);
	struct replica *replica = make_garbage(node, MIB);
	struct sandbox *reader = sandbox_open(cluster_node(cluster, NULL), "fork", replica);
	struct proxy_rule *held =
		PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_GET, .prefix = "packs/", .skip = 1);

	sandbox_begin(reader, VIRTIO_BLK_T_IN, 0, SANDBOX_IO_BYTES_MAX);
	WAIT_UNTIL(proxy_hits(held) > 0);
	assert_true(json_integer_at(collect(node), "compacted_packs") > 0);
	proxy_remove(held);
	sandbox_drain(reader);
	sandbox_verify(reader);
	assert_true(proxy_count(cluster->proxy, PROXY_GET, "moved/").requests > 0);
}

static void gc_that_is_killed_at_each_step_harms_nothing_and_the_next_one_finishes(void)
{
	static const struct proxy_rule steps[] = {
		{ PROXY_HOLD, PROXY_PUT, "packs/" },
		{ PROXY_HOLD, PROXY_PUT, "moved/", .skip = 1 },
		{ PROXY_HOLD, PROXY_DELETE, "packs/", .skip = 1 },
	};
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct replica *replica = make_garbage(node, 8 * MIB);

	for (size_t i = 0; i < ARRAY_LEN(steps); i++) {
		struct proxy_rule *held = proxy_add(cluster->proxy, steps[i]);

		node_begin(node, LIST("gc", "--grace", "0"));
		WAIT_UNTIL(proxy_hits(held) > 0);
		node_kill(node);
		proxy_remove(held);
		node_start(node);
		CTL_OK(node, "verify", "fork");
	}
	collect(node);
	assert_in_range(json_integer_at(collect(node), "stored_bytes"), 8 * MIB, 9 * MIB);
	cluster_check_cold(cluster, "fork", replica);
}

static void a_paused_gc_harms_nothing_after_another_has_overtaken_it(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *slow = cluster_node(cluster, NULL), *fast = cluster_direct_node(cluster);
	struct sandbox *sandbox = sandbox_open(fast, "fork", make_garbage(fast, 2 * MIB));
	struct proxy_rule *held =
		PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_PUT, .prefix = "moved/");
	struct process *gc = node_begin(slow, LIST("gc", "--grace", "0"));

	WAIT_UNTIL(proxy_hits(held) > 0);
	collect(fast);
	sandbox_scatter(sandbox, &(struct prng){ 2 }, 50);
	CTL_OK(fast, "detach", "fork");
	collect(fast);
	proxy_remove(held);
	assert_in_range(process_wait(gc), 0, 1);
	CTL_OK(fast, "verify", "fork");
	collect(slow);
	cluster_check_cold(cluster, "fork", sandbox->replica);
}

static void a_scheduled_gc_runs_beside_a_writer_and_spares_its_uploads(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *writer = cluster_node(cluster, LIST("--checkpoint-interval", "20ms"));
	struct node *collector = cluster_node(cluster, LIST("--gc-interval", "30ms", "--gc-grace", "0"));
	struct sandbox *sandbox = sandbox_create(writer, "disk", MIB, MIB);
	struct prng prng = { 1 };

	for (int repeat = 0; repeat < 20; repeat++) {
		sandbox_scatter(sandbox, &prng, 40);
		node_ask(writer, "PUT", rig_format("/v1/volumes/disk/snapshots/%d", repeat), NULL);
		if (repeat)
			node_ask(writer, "DELETE", rig_format("/v1/volumes/disk/snapshots/%d", repeat - 1),
				 NULL);
		node_ask(collector, "POST", "/v1/volumes/disk/verify", NULL);
	}
	CTL_OK(writer, "drain");
	WAIT_UNTIL(strstr(node_log(collector), "gc freed") &&
		   json_integer_at(CTL_JSON(writer, "gc", "--dry-run"), "stored_bytes") < 2 * (int64_t)MIB);
	assert_null(strstr(node_log(collector), "failed"));
	replica_check_export(sandbox->replica, collector, "disk@19");
}

static void retire_frees_what_a_dead_node_held_and_it_cannot_come_back_to_commit(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *dead = cluster_node(cluster, NULL), *alive = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(dead, "disk", MIB, MIB);
	struct replica *checkpointed = replica_copy(sandbox->replica);

	cluster_seed(cluster, "image", 4 * MIB);
	CTL_OK(dead, "fork", "image", "scratch", "--ephemeral");
	CTL_OK(dead, "checkpoint", "disk");
	sandbox_write(sandbox, 0, 64 * KIB);
	node_kill(dead);
	CTL_OK(alive, "rm", "image");
	collect(alive);
	assert_true(cluster_stored(cluster, "packs/").bytes > 5 * MIB);
	CTL_REFUSED(alive, "retire", "rm", "disk");

	assert_int_equal(json_integer_at(CTL_JSON(alive, "retire", dead->spec.name), "released_volumes"), 1);
	collect(alive);
	assert_true(cluster_stored(cluster, "packs/").bytes < 2 * MIB);
	node_start(dead);
	CTL_REFUSED(dead, "fenced", "checkpoint", "disk");
	CTL_REFUSED(dead, "retired", "checkpoint", "scratch");
	sandbox_verify(sandbox_open(alive, "disk", checkpointed));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(gc_deletes_nothing_on_an_incomplete_view_and_misses_no_new_clone),
		rig_test(gc_leaves_little_more_than_the_live_bytes_and_at_last_only_small_records),
		rig_test(a_snapshots_packs_are_compacted_twice_while_a_reader_carries_on),
		rig_test(a_read_in_flight_follows_its_pack_when_gc_takes_it_away),
		rig_test(gc_that_is_killed_at_each_step_harms_nothing_and_the_next_one_finishes),
		rig_test(a_paused_gc_harms_nothing_after_another_has_overtaken_it),
		rig_test(a_scheduled_gc_runs_beside_a_writer_and_spares_its_uploads),
		rig_test(retire_frees_what_a_dead_node_held_and_it_cannot_come_back_to_commit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
