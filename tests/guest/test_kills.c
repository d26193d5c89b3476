/* Kills the daemon repeatedly under a guest that verifies its I/O. The guest must notice nothing. */
#include <stdlib.h>

#include "tests/guest/guest.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"

enum {
	KILLS = 20
};

/* Each pass writes other bytes, so that a lost write cannot hide behind the last pass. */
#define FIO_UNTIL_TOLD                                                                                   \
	"(pass=1; until [ -e /tmp/enough ]; do "                                                         \
	"fio --name=verify --filename=/dev/vda --direct=1 --ioengine=libaio --iodepth=16 "               \
	"--rw=randwrite --bsrange=512-64k --numjobs=2 --size=8M --offset=$((pass % 5 * 16))M "           \
	"--offset_increment=8M --fsync=64 --verify=pattern --verify_pattern=%o$((pass * 7919 + 65536)) " \
	"--verify_fatal=1 --verify_state_save=0 >/tmp/fio.log 2>&1 || { touch /tmp/failed; break; }; "   \
	"pass=$((pass + 1)); done; touch /tmp/ended) >/dev/null 2>&1 &"

/* Completed reads and writes, as the guest counts them. */
static unsigned long requests_done(struct guest *guest)
{
	return strtoul(guest_check(guest, "[ ! -e /tmp/failed ] || { cat /tmp/fio.log; exit 1; }; "
					  "read -r r _ _ _ w _ </sys/block/vda/stat; echo $((r + w))"),
		       NULL, 10);
}

static void fio_verifies_across_twenty_kills(void)
{
	struct node *node = NODE(.options = LIST("--checkpoint-interval", "1s"));

	CTL_OK(node, "create", "disk", "--size", "256M");

	struct guest *guest = GUEST(.disks = LIST(node_attach(node, "disk", NULL)), .cpus = 2,
				    .reconnect = true, .with_fio = true);

	assert_string_equal(guest_check(guest, "cat /sys/block/vda/cache_type"), "write back");
	guest_check(guest, "%s", FIO_UNTIL_TOLD);
	for (int kill = 0; kill < KILLS; kill++) {
		unsigned long before = requests_done(guest);

		WAIT_UNTIL(requests_done(guest) > before + 100);
		node_kill(node);
		node_start(node);
	}
	guest_check(guest, "touch /tmp/enough; until [ -e /tmp/ended ]; do sleep 0.1; done");
	print_message("%lu requests\n", requests_done(guest));
	guest_check_no_disk_errors(guest);
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(fio_verifies_across_twenty_kills) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
