/* fio runs in passes, in the background of the guest's shell. */
#include "tests/guest/fio.h"

#include <stdlib.h>

#include "tests/rig/rig.h"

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

void fio_start(struct guest *guest)
{
	guest_check(guest, "%s", FIO_UNTIL_TOLD);
}

void fio_await_progress(struct guest *guest)
{
	unsigned long before = requests_done(guest);

	WAIT_UNTIL(requests_done(guest) > before + 100);
}

void fio_finish(struct guest *guest)
{
	guest_check(guest, "touch /tmp/enough; until [ -e /tmp/ended ]; do sleep 0.1; done");
	print_message("%lu requests\n", requests_done(guest));
	guest_check_no_disk_errors(guest);
}
