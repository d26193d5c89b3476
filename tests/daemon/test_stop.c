/* SIGTERM: a last checkpoint while guests are still served, and a prompt end when there can be none. */
#include "tests/e2e/powerfs.h"
#include "tests/promises/cluster.h"
#include "tests/rig/host.h"

/* Longer than the rig waits, so the test fails if the daemon waits for this timeout. */
#define ENDLESS LIST("--stop-timeout", "1h")

static void begin_stop(struct node *node, const struct proxy_rule *held)
{
	process_signal(node->process, SIGTERM);
	WAIT_UNTIL((process_check(node->process), proxy_hits(held) > 0));
}

static void assert_left_unsent(struct node *node, const struct cluster *cluster, struct sandbox *sandbox)
{
	assert_contains(node_log(node), "1 MiB of writes");
	assert_contains(node_log(node), "the store lacks changes to disk");
	proxy_remove_all(cluster->proxy);
	node_start(node);
	sandbox_verify(sandbox);
	node_stop_at_once(node);
	proxy_stop(cluster->proxy);
}

static void volumes_forks_and_snapshots_outlive_the_node(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);
	struct replica *then = replica_copy(sandbox->replica);
	char *fork = rig_format("%s", CTL_OK(node, "fork", "disk", "--count", "1"));

	CTL_OK(node, "snapshot", "disk@then");
	CTL_OK(node, "fork", "disk", "--count", "1", "--ephemeral");
	sandbox_write(sandbox, 0, 64 * KIB);
	node_stop(node);
	assert_null(strstr(node_log(node), "the store lacks"));
	node_wipe(node);
	replica_check_export(sandbox->replica, other, "disk");
	replica_check_export(then, other, "disk@then");
	replica_check_export(then, other, strsep(&fork, "\n"));
	assert_int_equal(json_array_size(json_at(CTL_JSON(other, "list"), "items")), 2);
}

static void guests_are_served_meanwhile_and_their_writes_are_sent_too(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, ENDLESS);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);
	struct proxy_rule *held =
		PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_PUT, .prefix = "packs/");

	begin_stop(node, held);
	/* A repeated SIGTERM changes nothing. */
	process_signal(node->process, SIGTERM);
	sandbox_write(sandbox, 0, 64 * KIB);
	sandbox_flush(sandbox);
	proxy_remove(held);
	assert_int_equal(process_wait(node->process), 0);
	cluster_check_cold(cluster, "disk", sandbox->replica);
	proxy_stop(cluster->proxy);
}

static void the_timeout_ends_it(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, LIST("--stop-timeout", "300ms"));
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);

	PROXY_RULE(cluster->proxy, PROXY_SILENCE, .verbs = PROXY_PUT, .prefix = "packs/");
	node_stop(node);
	assert_contains(node_log(node), "--stop-timeout");
	assert_left_unsent(node, cluster, sandbox);
}

static void a_second_signal_ends_it(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, ENDLESS);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);

	begin_stop(node, PROXY_RULE(cluster->proxy, PROXY_SILENCE, .verbs = PROXY_PUT, .prefix = "packs/"));
	assert_int_equal(process_stop(node->process, SIGINT), 0);
	assert_contains(node_log(node), "second signal");
	assert_left_unsent(node, cluster, sandbox);
}

static void a_failing_store_ends_it(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, ENDLESS);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);

	PROXY_RULE(cluster->proxy, PROXY_FAIL);
	node_stop(node);
	assert_contains(node_log(node), "the store has been failing");
	assert_left_unsent(node, cluster, sandbox);
}

static void a_retired_node_does_not_wait(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, ENDLESS);

	sandbox_create(node, "disk", MIB, MIB);
	CTL_OK(cluster_node(cluster, NULL), "retire", json_text_at(CTL_JSON(node, "status"), "node_id"));
	node_stop(node);
	assert_contains(node_log(node), "the last checkpoint is incomplete");
}

static void without_a_timeout_nothing_is_sent(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, LIST("--stop-timeout", "0"));

	sandbox_create(node, "disk", MIB, MIB);
	node_stop(node);
	assert_contains(node_log(node), "the store lacks changes to disk");
	assert_int_equal(cluster_stored(cluster, "packs/").count, 0);
}

/* Returns a node that is stopping while the kernel has yet to complete a checkpoint's reads. */
static struct node *stop_amid_reads(void)
{
	struct node *node;

	need_io_uring();
	node = NODE(.data_dir = powerfs_mount(1), .store = store_dir_url(),
		    .options = LIST("--checkpoint-interval", "0", "--direct", "--io-engine", "uring"));
	sandbox_flush(sandbox_create(node, "disk", MIB, MIB));
	powerfs_hold_reads(true);
	node_begin(node, LIST("checkpoint", "disk"));
	WAIT_UNTIL(powerfs_held_reads() > 0);
	process_signal(node->process, SIGTERM);
	process_signal(node->process, SIGINT);
	return node;
}

static void a_stop_waits_for_the_reads_that_the_kernel_holds_but_not_for_ever(void)
{
	struct node *node = stop_amid_reads();
	const char *log;

	WAIT_UNTIL(strstr(log = node_log(node), "stopped") || strstr(log, "without waiting longer"));
	powerfs_hold_reads(false);
	assert_int_equal(process_wait(node->process), 0);
	assert_contains(log, "without waiting longer for the cache device");

	/* Here the reads end in time, so the leak checker runs. */
	node = stop_amid_reads();
	WAIT_UNTIL(strstr(node_log(node), "stopping at once"));
	powerfs_hold_reads(false);
	assert_int_equal(process_wait(node->process), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(volumes_forks_and_snapshots_outlive_the_node),
		rig_test(guests_are_served_meanwhile_and_their_writes_are_sent_too),
		rig_test(the_timeout_ends_it),
		rig_test(a_second_signal_ends_it),
		rig_test(a_failing_store_ends_it),
		rig_test(a_retired_node_does_not_wait),
		rig_test(without_a_timeout_nothing_is_sent),
		rig_test(a_stop_waits_for_the_reads_that_the_kernel_holds_but_not_for_ever),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
