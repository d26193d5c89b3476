/* The back end under real QEMU and Linux. */
#include <sys/socket.h>
#include <unistd.h>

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

/* Its guest reads the disk for ever, and prints a checksum after each pass. The monitor is on stdin. */
static struct process *start_reader(const struct ramdisk *disk, const char *const *options, int monitor_fd)
{
	const char *cmdline =
		"console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests "
		"rdinit=/bin/sh -- -c \"mount -t devtmpfs dev /dev; sh /load-modules; while :; do "
		"echo sum $(dd if=/dev/vda bs=4k count=256 iflag=direct status=none | md5sum); done\"";
	const char *const *argv = LIST(
		"qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-nodefaults", "-no-reboot", "-display",
		"none", "-m", "256M", "-object", "memory-backend-memfd,id=memory,share=on,size=256M", "-numa",
		"node,memdev=memory", "-chardev", "file,id=console,path=/dev/stdout,append=on", "-serial",
		"chardev:console", "-chardev", rig_format("socket,id=disk,path=%s", disk->config.path),
		"-device", "vhost-user-blk-pci,chardev=disk", "-kernel", "build/kernel/cloud/vmlinuz",
		"-initrd", "build/guest/plain.cpio", "-append", cmdline);

	return process_start(
		(struct process_spec){ .argv = list_join(argv, options), .stdin_fd = monitor_fd });
}

static unsigned count_in_log(struct process *qemu, const char *part)
{
	unsigned count = 0;

	process_check(qemu);
	for (const char *at = process_log(qemu); (at = strstr(at, part)); at++)
		count++;
	return count;
}

static void qemu_migrates_a_guest_under_load(void)
{
	const char *channel = temp_path("migration.sock"), *copy = temp_path("copy"), *right_sum, *log;
	const char *command =
		rig_format("migrate_set_parameter max-bandwidth 10G\nmigrate -d unix:%s\n", channel);
	struct ramdisk *disk = DISK();
	struct process *source, *destination;
	int monitor[2];

	bed_fill(disk, MIB, 1);
	temp_write(copy, disk->state->data, MIB);
	right_sum = rig_format("sum %.32s", RUN_OK("md5sum", copy));
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, monitor), 0);
	source =
		start_reader(disk, LIST("-chardev", "socket,id=monitor,fd=0", "-mon", "monitor"), monitor[1]);
	destination = start_reader(disk, LIST("-incoming", rig_format("unix:%s", channel)), 0);
	WAIT_UNTIL(count_in_log(source, right_sum) > 0 && path_exists(channel));
	assert_int_equal(write(monitor[0], command, strlen(command)), strlen(command));
	WAIT_UNTIL(count_in_log(destination, right_sum) >= 3);
	/* A pass that straddles the move ends on the destination, so a wrong sum would come before these. */
	log = process_log(destination);
	assert_ptr_equal(strstr(log, "sum "), strstr(log, right_sum));
	process_stop(destination, SIGKILL);
	process_stop(source, SIGKILL);
	close(monitor[0]);
	close(monitor[1]);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		bed_test(linux_uses_the_disks_through_a_resize_and_kills),
		bed_test(qemu_migrates_a_guest_under_load),
	};

	killable_main(argc, argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
