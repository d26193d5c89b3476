/* The back end under real QEMU and Linux. */
#include "tests/guest/guest.h"
#include "tests/vhost/killable.h"

static void linux_uses_the_disks_through_a_resize_and_kills(void)
{
	struct killable back = killable_start();
	struct ramdisk *growing = DISK(), *read_only = DISK(.read_only = true);
	struct guest *guest = GUEST(.disks = LIST(back.path, growing->config.path, read_only->config.path),
				    .cpus = 4, .reconnect = true);

	assert_string_equal(guest_check(guest, "cd /sys/block; cat vda/serial; echo; ls vda/mq | wc -l; "
					       "cat vda/cache_type vda/queue/physical_block_size vdc/ro"),
			    "ramdisk\n4\nwrite back\n4096\n1");
	guest_check(guest, "printf hello | dd of=/dev/vdb conv=fsync");
	assert_true(bed_disk_has(growing, 0, "hello", 5));
	assert_true(growing->state->flushes > 0);
	guest_check(guest, "blkdiscard /dev/vdb");
	assert_true(bed_disk_has(growing, 0, "\0\0\0\0", 5));
	bed_resize(growing, 32 * MIB);
	WAIT_UNTIL(strcmp(guest_check(guest, "cat /sys/block/vdb/size"), "65536") == 0);

	guest_check(guest,
		    "head -c 1048576 /dev/urandom >/data && dd if=/data of=/dev/vda bs=64k oflag=direct");
	back.disk->state->stall_below_bytes = MIB;
	guest_begin(guest, "head -c 1048576 /dev/vda | cmp /data && echo same");
	for (int kill = 0; kill < 2; kill++) {
		WAIT_UNTIL(back.disk->state->stalled > 0);
		process_stop(back.process, SIGKILL);
		killable_restart(&back);
	}
	back.disk->state->stall_below_bytes = 0;
	assert_string_equal(guest_finish(guest).out, "same\n");
	guest_check_no_disk_errors(guest);
	guest_kill(guest);
	ramdisk_free(back.disk);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		bed_test(linux_uses_the_disks_through_a_resize_and_kills),
	};

	killable_main(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
