/* Two nodes that both believe they own a volume. */
#include "tests/promises/cluster.h"

static struct sandbox *take_over(struct node *node, const struct replica *checkpointed)
{
	return sandbox_connect(node_attach(node, "disk", LIST("--force")), replica_copy(checkpointed),
			       (struct vhost_driver_options){ 0 });
}

static const char *fenced_name(struct node *node)
{
	json_t *item = json_at(CTL_JSON(node, "list", "--local"), "items.0");

	assert_string_equal(json_text_at(item, "state"), "fenced");
	assert_string_equal(json_text_at(item, "fenced_from"), "disk");
	return json_text_at(item, "volume");
}

static void a_paused_owner_is_fenced_and_keeps_its_state_through_the_new_owners_gc(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct replica *seeded = cluster_seed(cluster, "disk", 4 * MIB);
	struct node *old = cluster_node(cluster, NULL), *new = cluster_node(cluster, NULL);
	struct sandbox *loser = sandbox_open(old, "disk", replica_copy(seeded)), *winner;

	sandbox_write(loser, MIB, 64 * KIB);
	sandbox_flush(loser);
	CTL_REFUSED(new, old->spec.name, "attach", "disk");
	process_signal(old->process, SIGSTOP);
	winner = take_over(new, seeded);
	sandbox_verify(winner);
	for (int repeat = 0; repeat < 3; repeat++) {
		sandbox_write(winner, 0, 4 * MIB);
		CTL_OK(new, "checkpoint", "disk");
		CTL_OK(new, "gc", "--grace", "0");
	}
	process_signal(old->process, SIGCONT);

	CTL_REFUSED(old, "fenced", "checkpoint", "disk");
	assert_int_equal(sandbox_try(loser, VIRTIO_BLK_T_OUT, 0, REPLICA_BLOCK), -EIO);
	assert_int_equal(node_count(old, "fenced_volumes"), 1);
	node_crash_and_restart(old);
	CTL_OK(new, "gc", "--grace", "0");
	replica_check_export(loser->replica, old, fenced_name(old));

	CTL_OK(old, "rm", "--force", fenced_name(old));
	assert_int_equal(node_count(old, "local_volumes"), 0);
	WAIT_UNTIL((CTL_OK(new, "gc", "--grace", "0"), cluster_stored(cluster, "").bytes < 5 * MIB));
	cluster_check_cold(cluster, "disk", winner->replica);
}

static void a_commit_that_is_under_way_at_the_takeover_loses(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *old = cluster_node(cluster, NULL), *new = cluster_direct_node(cluster);
	struct sandbox *loser = sandbox_create(old, "disk", MIB, 0), *winner;
	struct proxy_rule *held;
	struct process *checkpoint;

	CTL_OK(old, "checkpoint", "disk");
	sandbox_write(loser, 0, MIB);
	held = PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_PUT, .prefix = "heads/");
	checkpoint = node_begin(old, LIST("checkpoint", "disk"));
	WAIT_UNTIL(proxy_hits(held) > 0);
	winner = take_over(new, replica_new(MIB));
	sandbox_write(winner, 0, 64 * KIB);
	CTL_OK(new, "detach", "disk");
	CTL_OK(new, "gc", "--grace", "0");
	proxy_remove(held);

	assert_int_equal(process_wait(checkpoint), 1);
	assert_contains(process_log(checkpoint), "fenced");
	CTL_OK(old, "fork", fenced_name(old), "rescued", "--wait");
	replica_check_export(loser->replica, new, "rescued");
	replica_check_export(winner->replica, new, "disk");
}

static void a_checkpoint_after_the_takeover_is_not_answered_by_a_commit_from_before_it(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *old = cluster_node(cluster, NULL), *new = cluster_direct_node(cluster);
	struct sandbox *loser = sandbox_create(old, "disk", MIB, 0);
	struct proxy_rule *held;
	struct process *late;

	CTL_OK(old, "checkpoint", "disk");
	sandbox_write(loser, 0, MIB);
	held = PROXY_RULE(cluster->proxy, PROXY_HOLD_REPLY, .verbs = PROXY_PUT, .prefix = "heads/");
	node_begin(old, LIST("checkpoint", "disk"));
	WAIT_UNTIL(proxy_hits(held) > 0);
	sandbox_verify(take_over(new, loser->replica));
	late = node_begin(old, LIST("checkpoint", "disk"));
	rig_sleep_ms(300); /* if the command starts even later, its answer is the same */
	proxy_remove(held);

	assert_int_equal(process_wait(late), 1);
	assert_contains(process_log(late), "fenced");
}

static void an_owner_recognises_its_own_commit_when_the_reply_is_lost(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, 0);
	struct proxy_rule *rule;

	CTL_OK(node, "checkpoint", "disk");
	sandbox_write(sandbox, 0, MIB);
	rule = PROXY_RULE(cluster->proxy, PROXY_DROP_REPLY, .verbs = PROXY_PUT, .prefix = "heads/",
			  .times = 1);
	CTL_OK(node, "checkpoint", "disk");
	assert_true(proxy_hits(rule) > 0);

	sandbox_write(sandbox, 0, 64 * KIB);
	rule = PROXY_RULE(cluster->proxy, PROXY_HOLD_REPLY, .verbs = PROXY_PUT, .prefix = "heads/");
	node_begin(node, LIST("checkpoint", "disk"));
	WAIT_UNTIL(proxy_hits(rule) > 0);
	node_kill(node);
	proxy_remove(rule);
	node_start(node);
	sandbox_write(sandbox, 64 * KIB, 64 * KIB);
	CTL_OK(node, "checkpoint", "disk");
	assert_int_equal(node_count(node, "fenced_volumes"), 0);
	cluster_check_cold(cluster, "disk", sandbox->replica);
}

static void of_two_takeovers_from_one_epoch_only_the_first_succeeds(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *dead = cluster_node(cluster, NULL), *first = cluster_node(cluster, NULL);
	struct node *second = cluster_node(cluster, NULL);
	const char *epoch;

	sandbox_create(dead, "disk", MIB, 0);
	node_kill(dead);
	epoch = rig_format("%d", (int)json_integer_at(CTL_JSON(first, "info", "disk"), "epoch"));
	CTL_OK(first, "attach", "disk", "--force", "--if-epoch", epoch);
	CTL_REFUSED(second, "epoch", "attach", "disk", "--force", "--if-epoch", epoch);
	CTL_OK(first, "checkpoint", "disk");
	assert_string_equal(json_text_at(CTL_JSON(second, "info", "disk"), "owner"), first->spec.name);
}

static void a_stale_owner_cannot_commit_to_a_new_volume_of_the_same_name(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *old = cluster_node(cluster, NULL), *new = cluster_node(cluster, NULL);
	struct sandbox *stale = sandbox_create(old, "disk", MIB, MIB);

	CTL_OK(old, "set", "disk", "--durability", "store");
	CTL_OK(new, "attach", "disk", "--force");
	CTL_OK(new, "rm", "--force", "disk");
	CTL_OK(new, "gc", "--grace", "0");
	CTL_OK(new, "create", "disk", "--size", "1M");
	sandbox_write(stale, 0, REPLICA_BLOCK);
	assert_int_equal(sandbox_try(stale, VIRTIO_BLK_T_FLUSH, 0, 0), -EIO);
	replica_check_export(stale->replica, old, fenced_name(old));
	replica_check_export(replica_new(MIB), new, "disk");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_paused_owner_is_fenced_and_keeps_its_state_through_the_new_owners_gc),
		rig_test(a_commit_that_is_under_way_at_the_takeover_loses),
		rig_test(a_checkpoint_after_the_takeover_is_not_answered_by_a_commit_from_before_it),
		rig_test(an_owner_recognises_its_own_commit_when_the_reply_is_lost),
		rig_test(of_two_takeovers_from_one_epoch_only_the_first_succeeds),
		rig_test(a_stale_owner_cannot_commit_to_a_new_volume_of_the_same_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
