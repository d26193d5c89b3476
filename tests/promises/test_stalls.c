/* Guests whose cold reads wait for the store, while rings stop, daemons die and writes overtake them. */
#include "tests/promises/stress.h"

static struct proxy_rule *hold_reads(const struct cluster *cluster)
{
	return PROXY_RULE(cluster->proxy, PROXY_HOLD_REPLY, .verbs = PROXY_GET, .prefix = "packs/");
}

static void stalled_reads_complete_once_across_a_kill_and_the_index_wrap(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct replica *replica = cluster_seed(cluster, "disk", 2 * MIB);
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_connect(node_attach(node, "disk", NULL), replica,
						  (struct vhost_driver_options){ .first_index = 65530 });
	struct proxy_rule *held = hold_reads(cluster);

	for (uint64_t i = 0; i < 12; i++)
		sandbox_begin(sandbox, VIRTIO_BLK_T_IN, i * 128 * KIB, REPLICA_BLOCK);
	WAIT_UNTIL(proxy_hits(held) > 0);
	node_crash_and_restart(node);
	sandbox_flush(sandbox);
	proxy_remove(held);
	sandbox_drain(sandbox);
	assert_int_equal(vhost_driver_describe_ring(sandbox->driver, 0).base, (uint16_t)(65530 + 13));
	sandbox_verify(sandbox);
}

static void a_stopping_ring_waits_for_its_read_and_delays_no_other_disk(void)
{
	stress_stopping_ring(200);
}

static void overtake(struct sandbox *sandbox, struct proxy_rule *held, uint64_t at)
{
	WAIT_UNTIL(proxy_hits(held) > 0);
	sandbox_write(sandbox, at + REPLICA_BLOCK, REPLICA_BLOCK);
	assert_int_equal(
		sandbox_try(sandbox, VIRTIO_BLK_T_WRITE_ZEROES, at + 3 * REPLICA_BLOCK, REPLICA_BLOCK), 0);
	sandbox_flush(sandbox);
	proxy_remove(held);
	sandbox_drain(sandbox);
}

static void a_late_fetch_or_read_ahead_never_undoes_a_write(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct replica *replica = cluster_seed(cluster, "disk", 4 * MIB);
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_open_on_demand(node, "disk", replica);
	struct proxy_rule *held;

	/* Load the map first, so that only data is held back below. */
	for (uint64_t at = MIB; at <= 4 * MIB; at += MIB)
		sandbox_read(sandbox, at - REPLICA_BLOCK, REPLICA_BLOCK);
	held = hold_reads(cluster);
	sandbox_begin(sandbox, VIRTIO_BLK_T_IN, 3 * MIB, 64 * KIB);
	overtake(sandbox, held, 3 * MIB);

	/*
	 * The third read in a row starts read-ahead. That read is cached, so no guest waits for what is held
	 * back.
	 */
	sandbox_read(sandbox, MIB + 128 * KIB, 64 * KIB);
	sandbox_read(sandbox, MIB, 64 * KIB);
	sandbox_read(sandbox, MIB + 64 * KIB, 64 * KIB);
	held = hold_reads(cluster);
	sandbox_read(sandbox, MIB + 128 * KIB, 64 * KIB);
	overtake(sandbox, held, MIB + 256 * KIB);

	sandbox_verify(sandbox);
	node_crash_and_restart(node);
	sandbox_verify(sandbox);
	CTL_OK(node, "checkpoint", "disk");
	cluster_check_cold(cluster, "disk", replica);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(stalled_reads_complete_once_across_a_kill_and_the_index_wrap),
		rig_test(a_stopping_ring_waits_for_its_read_and_delays_no_other_disk),
		rig_test(a_late_fetch_or_read_ahead_never_undoes_a_write),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
