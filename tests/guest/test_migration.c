/*
 * Live migration between two QEMUs. Data that the daemon reads into guest memory meanwhile must migrate too.
 */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/guest/guest.h"
#include "tests/promises/cluster.h"

/*
 * In each pass the guest refills its page cache from the disk's first 4 MiB, writes beyond them and reads
 * that back, and prints the checksum of the cached pages. Only the daemon writes to those pages, so without
 * its dirty log they would arrive stale. QEMU's monitor is on stdin.
 */
static struct process *start_guest(const char *socket, const char *const *options, int monitor_fd)
{
	const char *cmdline =
		"console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests "
		"init_on_alloc=0 "
		"rdinit=/bin/sh -- -c \"mount -t devtmpfs dev /dev; sh /load-modules; exec 3</dev/vda; "
		"for n in $(seq 9999); do blockdev --flushbufs /dev/vda || echo WRONG; "
		"dd if=/dev/vda of=/dev/null bs=64k count=64 status=none; yes $n | head -c 65536 >/d; "
		"dd if=/d of=/dev/vda bs=16k seek=256 oflag=direct conv=notrunc,fsync status=none && "
		"dd if=/dev/vda bs=16k skip=256 count=4 iflag=direct status=none | cmp /d || echo WRONG; "
		"echo sum $(dd if=/dev/vda bs=64k count=64 status=none | md5sum); done\"";
	const char *const *argv =
		LIST("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-nodefaults", "-no-reboot",
		     "-display", "none", "-m", GUEST_MIGRATING_MEMORY, "-object",
		     rig_format("memory-backend-memfd,id=memory,share=on,size=%s", GUEST_MIGRATING_MEMORY),
		     "-numa", "node,memdev=memory", "-chardev", "file,id=console,path=/dev/stdout,append=on",
		     "-serial", "chardev:console", "-chardev", rig_format("socket,id=disk,path=%s", socket),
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

static void check_console(const struct process *qemu, const char *right_sum)
{
	const char *log = process_log(qemu);

	assert_ptr_equal(strstr(log, "sum "), strstr(log, right_sum));
	assert_null(strstr(log, "WRONG"));
	assert_null(strstr(log, "I/O error"));
}

static void qemu_migrates_a_guest_under_load(void)
{
	const char *channel = temp_path("migration.sock"), *image = temp_path("image"), *right_sum, *disk;
	const char *command =
		rig_format("migrate_set_parameter max-bandwidth 64M\nmigrate -d unix:%s\n", channel);
	struct node *node = NODE(.options = LIST("--checkpoint-interval", "200ms"));
	uint8_t *data = rig_keep(mem_alloc(4 * MIB));
	struct process *source, *destination;
	int monitor[2];

	for (uint64_t block = 0; block < 4 * MIB / REPLICA_BLOCK; block++)
		replica_fill(data + block * REPLICA_BLOCK, block, 1);
	temp_write(image, data, 4 * MIB);
	right_sum = rig_format("sum %.32s", RUN_OK("md5sum", image));
	CTL_OK(node, "import", "disk", image, "--size", "5M");
	disk = node_attach(node, "disk", NULL);

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, monitor), 0);
	source = start_guest(disk, LIST("-chardev", "socket,id=monitor,fd=0", "-mon", "monitor"), monitor[1]);
	destination = start_guest(disk, LIST("-incoming", rig_format("unix:%s", channel)), 0);
	WAIT_UNTIL(count_in_log(source, right_sum) > 0 && path_exists(channel));
	assert_int_equal(write(monitor[0], command, strlen(command)), strlen(command));
	WAIT_UNTIL(count_in_log(destination, right_sum) >= 3);
	/* A pass that straddles the move ends on the destination, so a wrong sum would come before these. */
	check_console(destination, right_sum);
	check_console(source, right_sum);
	assert_true(json_is_null(json_at(CTL_JSON(node, "info", "disk"), "problem")));
	process_stop(destination, SIGKILL);
	process_stop(source, SIGKILL);
	close(monitor[0]);
	close(monitor[1]);
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(qemu_migrates_a_guest_under_load) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
