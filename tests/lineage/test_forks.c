/* Tests of forks: before any upload, on other nodes, in hundreds, and ephemeral or expiring ones. */
#include "tests/promises/cluster.h"

static struct sandbox *diverge(struct node *node, const char *name, const struct replica *from, uint64_t at)
{
	struct sandbox *sandbox = sandbox_open(node, name, replica_copy(from));

	sandbox_write(sandbox, at, 64 * KIB);
	return sandbox;
}

static const char *first_name(json_t *reply)
{
	return json_text_at(reply, "names.0");
}

static void forks_work_before_any_upload_and_outlive_a_crash_and_their_parent(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *parent = sandbox_create(node, "disk", MIB, MIB), *child, *grandchild;
	const char *child_name, *grandchild_name;

	proxy_refuse(cluster->proxy, true);
	CTL_OK(node, "snapshot", "disk@s");
	child_name = first_name(CTL_JSON(node, "fork", "disk@s", "--count", "1"));
	child = diverge(node, child_name, parent->replica, 0);
	grandchild_name = first_name(CTL_JSON(node, "fork", child_name, "--count", "1"));
	grandchild = diverge(node, grandchild_name, child->replica, 32 * KIB);
	sandbox_write(parent, 0, MIB);
	sandbox_write(child, 0, 128 * KIB);
	node_crash_and_restart(node);
	sandbox_verify(parent);
	sandbox_verify(child);
	CTL_OK(node, "rm", "--force", child_name);

	proxy_refuse(cluster->proxy, false);
	CTL_OK(node, "rm", "--force", "--recursive", "disk");
	CTL_OK(node, "detach", grandchild_name);
	CTL_OK(node, "gc", "--grace", "0");
	cluster_check_cold(cluster, grandchild_name, grandchild->replica);
}

static void forks_on_another_node_share_the_cache_and_the_store(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *home = cluster_node(cluster, NULL), *away = cluster_node(cluster, NULL);
	struct sandbox *parent = sandbox_create(home, "disk", 4 * MIB, 4 * MIB), *forks[3];
	static const char *const names[] = { "a", "b", "c" };

	CTL_OK(home, "checkpoint", "disk");
	CTL_OK(away, "fork", "disk", "a", "b", "c");
	CTL_REFUSED(home, "exists", "fork", "disk", "d", "c");
	for (size_t i = 0; i < ARRAY_LEN(forks); i++) {
		forks[i] = diverge(away, names[i], parent->replica, i * 32 * KIB);
		sandbox_verify(forks[i]);
	}
	CTL_OK(away, "drain");
	assert_in_range(node_count(away, "store.downloaded_bytes"), 3 * MIB, 5 * MIB);
	assert_in_range(cluster_stored(cluster, "packs/").bytes, 4 * MIB, 5 * MIB);
	for (size_t i = 0; i < ARRAY_LEN(forks); i++)
		replica_check_export(forks[i]->replica, home, names[i]);
	sandbox_verify(parent);
	CTL_REFUSED(away, "d", "info", "d");
}

static void a_request_id_yields_the_same_forks_after_a_crash_and_on_any_node(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_node(cluster, NULL);
	struct sandbox *parent = sandbox_create(node, "disk", MIB, MIB), *fork;
	const char *const *request = LIST("fork", "disk@s", "--count", "3", "--request-id", "step 7");
	json_t *first;

	CTL_OK(node, "snapshot", "disk@s", "--wait");
	first = node_json(node, request);
	fork = diverge(node, first_name(first), parent->replica, 0);
	node_crash_and_restart(node);
	assert_true(json_equal(node_json(node, request), first));
	assert_true(json_equal(node_json(other, request), first));
	sandbox_verify(fork);
	assert_int_equal(json_array_size(json_at(CTL_JSON(other, "list"), "items")), 4);
	assert_false(json_equal(CTL_JSON(node, "fork", "disk@s", "--count", "3", "--request-id", "step 8"),
				first));
}

static void removing_any_ancestors_leaves_their_descendants_whole(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "g0", MIB, MIB);

	for (int i = 0; i < 4; i++) {
		CTL_OK(node, "snapshot", rig_format("g%d@s", i));
		CTL_OK(node, "fork", rig_format("g%d@s", i), rig_format("g%d", i + 1));
		sandbox = diverge(node, rig_format("g%d", i + 1), sandbox_close(sandbox), i * 96 * KIB);
	}
	CTL_OK(node, "drain");
	CTL_REFUSED(other, "snapshot", "rm", "g2");
	CTL_OK(other, "rm", "g2@s", "g2", "g0@s");
	CTL_OK(other, "gc", "--grace", "0");
	CTL_OK(other, "verify", "g3@s");
	CTL_OK(other, "rm", "--recursive", "g0", "g1", "g3");
	CTL_OK(other, "gc", "--grace", "0");
	cluster_check_cold(cluster, "g4", sandbox->replica);
}

static void two_hundred_ephemeral_rollouts_upload_no_data_and_leave_no_tombstone(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, LIST("--checkpoint-interval", "50ms"));
	struct replica *base = sandbox_close(sandbox_create(node, "base", MIB, MIB));
	struct stored packs;

	CTL_OK(node, "snapshot", "base@s", "--wait");
	CTL_OK(node, "detach", "base");
	packs = cluster_stored(cluster, "packs/");
	for (uint64_t i = 0; i < 200; i++) {
		const char *name = first_name(node_ask(node, "POST", "/v1/volumes/base@s/forks",
						       "{\"count\": 1, \"ephemeral\": true}"));
		const char *attachment = rig_format("/v1/volumes/%s/attachment", name);
		struct sandbox *rollout =
			sandbox_connect(json_text_at(node_ask(node, "PUT", attachment, NULL), "path"),
					replica_copy(base), (struct vhost_driver_options){ 0 });

		sandbox_write(rollout, i * REPLICA_BLOCK, 64 * KIB);
		sandbox_flush(rollout);
		sandbox_read(rollout, i * REPLICA_BLOCK, 128 * KIB);
		sandbox_close(rollout);
		if (i % 2)
			node_ask(node, "DELETE", attachment, NULL);
		node_ask(node, "DELETE", rig_format("/v1/volumes/%s?force=true", name), NULL);
	}
	CTL_OK(node, "drain");
	assert_int_equal(cluster_stored(cluster, "packs/").bytes, packs.bytes);
	assert_int_equal(cluster_stored(cluster, "heads/").count, 1);
	assert_int_equal(node_count(node, "unsent_bytes"), 0);
}

static void a_snapshot_of_an_ephemeral_fork_keeps_it(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct replica *base = cluster_seed(cluster, "base", MIB);
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *winner;

	CTL_OK(node, "fork", "base", "winner", "--ephemeral");
	winner = diverge(node, "winner", base, 0);
	CTL_OK(node, "snapshot", "winner@best", "--wait");
	node_wipe(node);
	cluster_check_cold(cluster, "winner@best", winner->replica);
}

static void expired_forks_go_by_themselves_or_at_gc_but_not_under_a_guest(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct replica *base = cluster_seed(cluster, "base", MIB);
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *busy, *reader;

	CTL_OK(node, "fork", "base", "busy");
	busy = diverge(node, "busy", base, 0);
	CTL_OK(node, "set", "busy", "--expires", "1ms");
	CTL_OK(node, "fork", "base", "read", "--ephemeral");
	reader = sandbox_connect(node_attach(node, "read", LIST("--read-only")), replica_copy(base),
				 (struct vhost_driver_options){ 0 });
	CTL_OK(node, "set", "read", "--expires", "1ms");
	CTL_OK(node, "fork", "base", "later", "stored", "--expires", "1h", "--wait");
	CTL_OK(node, "set", "stored", "--expires", "1ms");
	CTL_OK(node, "fork", "base", "local", "--ephemeral", "--expires", "100ms");
	WAIT_UNTIL(CTL(node, "info", "local").status == 1);
	CTL_OK(node, "gc");
	assert_int_equal(CTL(node, "info", "stored").status, 1);
	CTL_OK(node, "info", "later");
	sandbox_verify(busy);
	sandbox_verify(reader);
	CTL_OK(node, "info", "read");

	/* A guest that disconnects is given time to connect again. */
	rig_sleep_ms(500);

	uint64_t hung_up_ns = rig_now_ns();

	sandbox_close(busy);
	sandbox_close(reader);
	WAIT_UNTIL(CTL(node, "info", "busy").status == 1);
	assert_true(rig_now_ns() - hung_up_ns >= NS_PER_S);
	WAIT_UNTIL(CTL(node, "info", "read").status == 1);
	assert_contains(node_log(node), "stored expired at");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(forks_work_before_any_upload_and_outlive_a_crash_and_their_parent),
		rig_test(forks_on_another_node_share_the_cache_and_the_store),
		rig_test(a_request_id_yields_the_same_forks_after_a_crash_and_on_any_node),
		rig_test(removing_any_ancestors_leaves_their_descendants_whole),
		rig_test(two_hundred_ephemeral_rollouts_upload_no_data_and_leave_no_tombstone),
		rig_test(a_snapshot_of_an_ephemeral_fork_keeps_it),
		rig_test(expired_forks_go_by_themselves_or_at_gc_but_not_under_a_guest),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
