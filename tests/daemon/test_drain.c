/* What drain and detach tell the operator about guests and owners. */
#include "tests/promises/cluster.h"

static void drain_names_the_guests_that_it_cuts_off(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "busy", MIB, MIB);
	json_t *reply;

	CTL_OK(node, "create", "idle", "--size", "1M");
	node_attach(node, "idle", NULL);
	reply = CTL_JSON(node, "drain");
	assert_int_equal(json_array_size(json_at(reply, "disconnected")), 1);
	assert_string_equal(json_text_at(reply, "disconnected.0"), "busy");
	assert_int_equal(json_integer_at(reply, "local_volumes"), 0);
	WAIT_UNTIL(strstr(node_log(node), "cuts off the running guest of busy"));
	assert_int_equal(json_array_size(json_at(CTL_JSON(node, "drain"), "disconnected")), 0);

	sandbox_verify(sandbox_open(node, "busy", sandbox_close(sandbox)));

	struct output output = CTL(node, "drain");

	assert_int_equal(output.status, 0);
	assert_contains(output.err, "running guest of busy");
}

static bool is_cordoned(struct node *node)
{
	return json_is_true(json_at(node_ask(node, "GET", "/v1/status", NULL), "cordoned"));
}

static void drain_can_wait_for_guests_and_takes_no_new_ones_meanwhile(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "busy", MIB, MIB);
	struct replica *replica;
	struct process *drain;

	CTL_OK(node, "create", "free", "--size", "1M");
	CTL_OK(node, "fork", "free", "held", "--ephemeral");
	CTL_TIMES_OUT(node, "such as busy", "drain", "--wait");
	assert_false(is_cordoned(node));
	drain = node_begin(node, LIST("drain", "--wait"));
	WAIT_UNTIL(is_cordoned(node));
	process_stop(drain, SIGINT);
	WAIT_UNTIL(!is_cordoned(node));

	drain = node_begin(node, LIST("drain", "--wait"));
	WAIT_UNTIL(is_cordoned(node));
	CTL_REFUSED(node, "the drain that is under way", "attach", "free");
	CTL_REFUSED(node, "is cordoned", "attach", "held");
	sandbox_write(sandbox, 0, 64 * KIB);
	process_check(drain);
	replica = sandbox_close(sandbox);
	assert_int_equal(process_wait(drain), 0);
	assert_null(strstr(process_log(drain), "cut off"));
	assert_int_equal(node_count(node, "local_volumes"), 0);
	cluster_check_cold(cluster, "busy", replica);
	CTL_OK(node, "attach", "free");
}

static void a_volume_that_is_removed_meanwhile_does_not_fail_a_drain(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct proxy_rule *held;
	struct process *drain;

	sandbox_close(sandbox_create(node, "disk", MIB, MIB));
	held = PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_PUT, .prefix = "packs/");
	drain = node_begin(node, LIST("drain"));
	WAIT_UNTIL(proxy_hits(held) > 0);
	CTL_OK(node, "rm", "--force", "disk");
	assert_int_equal(process_wait(drain), 0);
	assert_int_equal(node_count(node, "local_volumes"), 0);
	node_stop(node);
	proxy_stop(cluster->proxy);
}

static void a_rebuilt_node_does_not_send_the_operator_to_itself(void)
{
	struct node *node = NODE(.name = "c", .store = store_dir_url());
	const char *old_id = json_text_at(CTL_JSON(node, "status"), "node_id");
	struct output output;

	CTL_OK(node, "create", "disk", "--size", "1M");
	node_attach(node, "disk", NULL);
	CTL_OK(node, "checkpoint", "disk");
	node_wipe(node);
	output = CTL(node_start(node), "detach", "disk");
	assert_int_equal(output.status, 1);
	assert_null(strstr(output.err, "detach it there"));
	assert_contains(output.err, old_id);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(drain_names_the_guests_that_it_cuts_off),
		rig_test(drain_can_wait_for_guests_and_takes_no_new_ones_meanwhile),
		rig_test(a_volume_that_is_removed_meanwhile_does_not_fail_a_drain),
		rig_test(a_rebuilt_node_does_not_send_the_operator_to_itself),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
