/* Tests the guest rig itself, on disks of qemu-storage-daemon. If this fails, the fault is not blkd's. */
#include "tests/guest/guest.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

static struct process *serve(const char *image, const char *socket)
{
	struct process *daemon = process_start((struct process_spec){
		.argv = LIST("qemu-storage-daemon", "--blockdev",
			     rig_format("driver=file,node-name=disk,filename=%s", image), "--export",
			     rig_format("vhost-user-blk,id=export,node-name=disk,writable=on,num-queues=2,"
					"addr.type=unix,addr.path=%s",
					socket)) });

	WAIT_UNTIL(path_exists(socket));
	return daemon;
}

static void guest_boots_from_one_disk_and_writes_to_another(void)
{
	const char *root_socket = temp_path("root.sock"), *data_socket = temp_path("data.sock");
	const char *data = temp_path("data.raw");

	RUN_OK("truncate", "-s", "1M", data);
	serve(guest_root_image(), root_socket);
	serve(data, data_socket);

	struct guest *guest = GUEST(.disks = LIST(root_socket, data_socket), .cpus = 2, .root_on_disk = true);
	struct output output = guest_run(guest, "echo out; echo err >&2; exit 3");

	assert_int_equal(output.status, 3);
	assert_string_equal(output.out, "out\nerr\n");
	assert_string_equal(guest_check(guest, "nproc"), "2");
	assert_contains(guest_check(guest, "cat /proc/mounts"), "/dev/vda / ext4 rw");
	guest_check(guest, "printf hello | dd of=/dev/vdb conv=fsync");
	guest_check_no_disk_errors(guest);
	assert_string_equal(temp_read(data, NULL), "hello");
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(guest_boots_from_one_disk_and_writes_to_another) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
