/* A node that cannot commit says so, and one that is retired takes on nothing until it rejoins. */
#include <string.h>

#include "tests/api/http.h"
#include "tests/promises/cluster.h"

static bool reports(struct node *node, const char *problem)
{
	const char *text = json_string_value(json_object_get(CTL_JSON(node, "status"), "commit_problem"));

	return text && strstr(text, problem);
}

static const char *metrics_of(struct node *node)
{
	return HTTP(node, "GET", "/metrics").text;
}

static void check_tells_the_truth(struct node *node, const char *problem, uint64_t unsent_bytes)
{
	json_t *health;

	WAIT_UNTIL(!node_is_healthy(node) && reports(node, problem));
	health = node_ask(node, "GET", "/v1/health", NULL);
	assert_string_equal(json_text_at(health, "health"), "degraded");
	assert_contains(json_text_at(health, "commit_problem"), problem);
	assert_contains(metrics_of(node), "\nblkd_commits_failing 1\n");
	assert_true(node_count(node, "unsent_bytes") >= (int64_t)unsent_bytes);
}

static void a_retired_node_says_so_refuses_volumes_and_can_rejoin(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct replica *free_volume = cluster_seed(cluster, "free", MIB);
	struct node *node = cluster_node(cluster, NULL), *other = cluster_node(cluster, NULL);
	struct sandbox *guest = sandbox_create(node, "disk", MIB, MIB);
	const char *leftover;

	sandbox_flush(guest);
	CTL_OK(other, "retire", node->spec.name);
	CTL_REFUSED(node, "blkctl rejoin", "create", "new", "--size", "1M");
	CTL_REFUSED(node, "blkctl rejoin", "attach", "free");
	CTL_REFUSED(node, "blkctl rejoin", "fork", "free", "--count", "1");
	check_tells_the_truth(node, "retired", MIB);
	assert_contains(metrics_of(node), "\nblkd_retired 1\n");
	assert_int_equal(sandbox_try(guest, VIRTIO_BLK_T_OUT, 0, REPLICA_BLOCK), -EIO);
	node_crash_and_restart(node);
	check_tells_the_truth(node, "retired", MIB);

	assert_ptr_equal(json_at(CTL_JSON(node, "rejoin"), "rejoined"), json_true());
	assert_ptr_equal(json_at(CTL_JSON(node, "rejoin"), "rejoined"), json_false());
	assert_true(node_is_healthy(node));
	leftover = json_text_at(CTL_JSON(node, "list", "--local"), "items.0.volume");
	CTL_OK(node, "fork", leftover, "rescued", "--wait");
	CTL_OK(other, "gc", "--grace", "0");
	cluster_check_cold(cluster, "rescued", guest->replica);
	sandbox_verify(sandbox_open(node, "free", free_volume));
}

static void a_claim_that_lands_after_retire_is_given_back(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct replica *replica = cluster_seed(cluster, "disk", MIB);
	struct node *node = cluster_node(cluster, NULL), *other = cluster_direct_node(cluster);
	struct proxy_rule *held =
		PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_PUT, .prefix = "heads/");
	struct process *attach = node_begin(node, LIST("attach", "disk"));

	WAIT_UNTIL(proxy_hits(held) > 0);
	CTL_OK(other, "retire", node->spec.name);
	proxy_remove(held);
	process_wait(attach);
	/* Claiming a name makes the node read its record, which it would otherwise do only after a minute. */
	CTL_REFUSED(node, "has been retired", "create", "new", "--size", "1M");

	WAIT_UNTIL(json_at(CTL_JSON(other, "info", "disk"), "owner") == json_null());
	sandbox_verify(sandbox_open(other, "disk", replica));
}

static void a_node_that_cannot_read_its_record_does_not_claim_to_be_a_member(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct proxy_rule *refusal =
		PROXY_RULE(cluster->proxy, PROXY_ANSWER, .verbs = PROXY_GET, .prefix = "nodes/",
			   .status = 403, .body = "<Error><Code>AccessDenied</Code></Error>");

	CTL_REFUSED(node, "nodes/", "rejoin");
	proxy_remove(refusal);
	CTL_OK(node, "rejoin");
}

static void a_store_that_refuses_heads_is_reported_with_the_bytes_at_risk(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, LIST("--checkpoint-interval", "50ms"));
	struct sandbox *guest = sandbox_create(node, "disk", MIB, 0);
	struct proxy_rule *refusal;

	CTL_OK(node, "checkpoint", "disk");
	refusal = PROXY_RULE(cluster->proxy, PROXY_ANSWER, .verbs = PROXY_PUT, .prefix = "heads/",
			     .status = 403, .body = "<Error><Code>AccessDenied</Code></Error>");
	sandbox_write(guest, 0, 256 * KIB);
	check_tells_the_truth(node, "cannot commit disk", 256 * KIB);
	assert_int_equal(node_count(node, "failing_volumes"), 1);

	proxy_remove(refusal);
	WAIT_UNTIL(node_is_healthy(node) && node_count(node, "unsent_bytes") == 0);
	cluster_check_cold(cluster, "disk", guest->replica);
}

static void a_node_that_lacks_a_volumes_key_says_so_before_a_commit_is_due(void)
{
	struct cluster *cluster = cluster_on_dir();
	const char *key = temp_path("key");
	struct node *node;
	struct sandbox *guest;

	temp_write(key, rig_format("%064d", 1), 64);
	node = cluster_node(cluster, LIST("--key-file", key));
	guest = sandbox_create(node, "disk", MIB, MIB);
	sandbox_flush(guest);
	node_kill(node);
	node->spec.options = list_join(LIST("--checkpoint-interval", "0"), NULL);
	check_tells_the_truth(node_start(node), "key", MIB);
	node_kill(node);
}

static void a_rebuilt_node_is_not_told_to_detach_on_itself(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);

	sandbox_close(sandbox_create(node, "disk", MIB, 0));
	CTL_OK(node, "checkpoint", "disk");
	node_wipe(node);
	CTL_REFUSED(node_start(node), "before it was rebuilt", "attach", "disk");
	CTL_REFUSED(node, "another node called", "rm", "disk");
	CTL_OK(node, "attach", "disk", "--force");
}

static void snapshot_and_fork_need_no_store_after_a_restart_amid_a_commit(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *guest = sandbox_create(node, "disk", MIB, MIB);
	struct replica *first = replica_copy(guest->replica);
	struct proxy_rule *held;
	const char *fork;

	CTL_OK(node, "snapshot", "disk@first", "--wait");
	sandbox_write(guest, 0, 64 * KIB);
	held = PROXY_RULE(cluster->proxy, PROXY_HOLD_REPLY, .verbs = PROXY_PUT, .prefix = "heads/");
	node_begin(node, LIST("checkpoint", "disk"));
	WAIT_UNTIL(proxy_hits(held) > 0);
	node_kill(node);
	proxy_remove(held);
	proxy_refuse(cluster->proxy, true);
	node_start(node);

	CTL_OK(node, "snapshot", "disk@second", "--timeout", "30s");
	fork = json_text_at(CTL_JSON(node, "fork", "disk@second", "--count", "1", "--timeout", "30s"),
			    "names.0");
	proxy_refuse(cluster->proxy, false);
	CTL_OK(node, "checkpoint", "disk");
	CTL_OK(node, "checkpoint", fork);
	CTL_OK(node, "gc", "--grace", "0");
	cluster_check_cold(cluster, "disk@first", first);
	cluster_check_cold(cluster, fork, guest->replica);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_retired_node_says_so_refuses_volumes_and_can_rejoin),
		rig_test(a_claim_that_lands_after_retire_is_given_back),
		rig_test(a_node_that_cannot_read_its_record_does_not_claim_to_be_a_member),
		rig_test(a_store_that_refuses_heads_is_reported_with_the_bytes_at_risk),
		rig_test(a_node_that_lacks_a_volumes_key_says_so_before_a_commit_is_due),
		rig_test(a_rebuilt_node_is_not_told_to_detach_on_itself),
		rig_test(snapshot_and_fork_need_no_store_after_a_restart_amid_a_commit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
