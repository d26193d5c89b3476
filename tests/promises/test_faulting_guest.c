/* A disk that a guest is using does not expire, however short the guest's connections are. */
#include "tests/promises/cluster.h"

/* A guest that offers more requests than its ring holds is disconnected at once. */
static void connect_and_fault(const char *socket)
{
	struct vhost_driver *driver;
	struct err err;

	if (vhost_driver_open(socket, NULL, &driver, &err) < 0)
		rig_fail("%s", err.text);
	driver->rings[0].next_avail += 2 * driver->options.queue_size;
	vhost_driver_kick(driver, 0);
	assert_int_equal(vhost_driver_wait(driver, RIG_TIMEOUT_S * NS_PER_S, &err), -ECONNRESET);
	vhost_driver_close(driver);
}

static void a_disk_whose_guest_keeps_faulting_its_ring_stays(void)
{
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	const char *socket;

	CTL_OK(node, "create", "used", "--size", "1M");
	CTL_OK(node, "create", "unused", "--size", "1M");
	node_attach(node, "unused", NULL);
	socket = node_attach(node, "used", NULL);
	connect_and_fault(socket);
	node_ask(node, "PATCH", "/v1/volumes/used", "{\"expires_in_seconds\": 0.001}");
	node_ask(node, "PATCH", "/v1/volumes/unused", "{\"expires_in_seconds\": 0.3}");
	do {
		rig_sleep_ms(400);
		connect_and_fault(socket);
	} while (CTL(node, "info", "unused").status == 0);
	CTL_OK(node, "info", "used");
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(a_disk_whose_guest_keeps_faulting_its_ring_stays) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
