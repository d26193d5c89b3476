/* The stress tests of stress.h at full length. */
#include "tests/promises/stress.h"

static void fifty_restarts_as_qemu_sees_them(void)
{
	stress_restarts(VHOST_RECONNECT_LIKE_QEMU, 50);
}

static void fifty_restarts_as_cloud_hypervisor_sees_them(void)
{
	stress_restarts(VHOST_RECONNECT_LIKE_CLOUD_HYPERVISOR, 50);
}

static void a_stopping_ring_outwaits_every_timeout(void)
{
	stress_stopping_ring(15000);
}

static void cache_space_is_reused_forty_times(void)
{
	stress_reused_space(40);
}

static void a_hundred_forks_come_and_go_on_queue_threads(void)
{
	stress_queue_threads(100, NULL);
}

static void queue_threads_read_and_write_the_device_directly(void)
{
	stress_queue_threads(40, LIST("--direct"));
}

static void outages_outlast_every_timeout(void)
{
	stress_outages(25000);
}

static void twenty_lost_nodes_each_leave_a_state_in_order(void)
{
	for (uint64_t seed = 2; seed < 22; seed++) {
		stress_lost_node(seed);
		processes_stop_all();
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(fifty_restarts_as_qemu_sees_them),
		rig_test(fifty_restarts_as_cloud_hypervisor_sees_them),
		rig_test(a_stopping_ring_outwaits_every_timeout),
		rig_test(cache_space_is_reused_forty_times),
		rig_test(a_hundred_forks_come_and_go_on_queue_threads),
		rig_test(queue_threads_read_and_write_the_device_directly),
		rig_test(outages_outlast_every_timeout),
		rig_test(twenty_lost_nodes_each_leave_a_state_in_order),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
