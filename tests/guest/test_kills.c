/* Kills the daemon repeatedly under a guest that verifies its I/O. The guest must notice nothing. */
#include "tests/guest/fio.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"

enum {
	KILLS = 20
};

static void fio_verifies_across_twenty_kills(void)
{
	struct node *node = NODE(.options = LIST("--checkpoint-interval", "1s"));

	CTL_OK(node, "create", "disk", "--size", "256M");

	struct guest *guest = GUEST(.disks = LIST(node_attach(node, "disk", NULL)), .cpus = 2,
				    .reconnect = true, .with_fio = true);

	assert_string_equal(guest_check(guest, "cat /sys/block/vda/cache_type"), "write back");
	fio_start(guest);
	for (int kill = 0; kill < KILLS; kill++) {
		fio_await_progress(guest);
		node_kill(node);
		node_start(node);
	}
	fio_finish(guest);
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(fio_verifies_across_twenty_kills) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
