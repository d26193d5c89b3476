/* Boots a machine for each variant that test_kvm leaves out: other kernels, sizes, inits and ways to end. */
#include <pty.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/roots.h"
#include "tests/vmm-shim/sandbox.h"

#define START(...) sandbox_run((struct process_spec){ 0 }, LIST(__VA_ARGS__))

static void the_generic_kernel_boots_with_its_root_on_a_disk(void)
{
	const char *image = sandbox_root_image(NULL);
	struct sandbox box =
		START("--kernel", sandbox_file("generic", "vmlinuz"), "--initrd",
		      sandbox_file("generic", "initrd.cpio"), "--disk", sandbox_serve_image(image));

	sandbox_await_boot(&box);
	assert_null(strstr(sandbox_check(&box, "uname -r; echo kept >/note"), "cloud"));
	sandbox_stop(&box);
	assert_string_equal(RUN_OK("debugfs", "-R", "cat /note", image), "kept\n");
	assert_null(strstr(RUN_OK("dumpe2fs", "-h", image), "needs_recovery"));
}

static void a_vmlinux_boots_with_three_cpus_and_5_gib(void)
{
	struct sandbox box = START("--kernel", sandbox_extract_vmlinux(), "--initrd",
				   sandbox_file("cloud", "initrd.cpio"), "--cpus", "3", "--memory", "5G",
				   "--disk", sandbox_serve_image(sandbox_root_image(NULL)));

	sandbox_await_boot(&box);
	assert_string_equal(sandbox_check(&box, "cat /sys/devices/system/cpu/cpu*/topology/core_id | xargs"),
			    "0 1 2");
	assert_string_equal(sandbox_check(&box, "grep 'System RAM' /proc/iomem | tail -n 1"),
			    "100000000-17fffffff : System RAM");
	/* Linux fills high memory first, so this I/O is to the second bank. */
	sandbox_check(
		&box,
		"cp /bin/busybox /copy; sync; echo 3 >/proc/sys/vm/drop_caches; cmp /bin/busybox /copy");
	sandbox_tell(&box, "PUT", "/actions", "{'action_type': 'SendCtrlAltDel'}");
	assert_int_equal(process_wait(box.process), 0);
}

static void the_agent_serves_beside_a_disk_s_own_init(void)
{
	const char *init = "#!/bin/sh\nmkdir -p /etc\necho '::shutdown:/bin/echo init-shuts-down' "
			   ">/etc/inittab\nexec /bin/init\n";
	struct sandbox box = START("--disk", sandbox_serve_image(sandbox_root_image(init)), "--disk",
				   sandbox_serve_image(sandbox_root_image(NULL)));

	sandbox_await_boot(&box);
	WAIT_UNTIL(strcmp(sandbox_check(&box, "cat /proc/1/cmdline"), "init") == 0);
	sandbox_check(&box, CHECK_CONTAINER);
	/* A driver that lets go of a disk resets it, and the next one starts it afresh. */
	sandbox_check(&box, "cd /sys/bus/virtio/drivers/virtio_blk; echo virtio1 >unbind; echo virtio1 "
			    ">bind; mount /dev/vdb /mnt; cmp /bin/sh /mnt/bin/sh");
	sandbox_stop(&box);
	assert_contains(process_log(box.process), "init-shuts-down");
}

static const char *list_folder(const char *image, const char *folder)
{
	return RUN_OK("sh", "-c",
		      "debugfs -R \"ls -p $1\" \"$0\" | awk -F/ '$2 > 0 { print $6 }' | sort | xargs", image,
		      folder);
}

static void a_container_s_disk_keeps_only_its_user_s_changes(void)
{
	const char *tree = root_tree("true"), *image, *before, *disk;
	struct sandbox box;

	RUN_OK("sh", "-c", "cd \"$0\"; rm -r etc sbin", tree);
	image = root_filesystem("ext4", tree, 32);
	root_put_config(image,
			&(struct image_config){ .command = { (char *[]){ "id" }, 1 }, .user = "1000" });
	before = list_folder(image, "/");
	disk = sandbox_serve_image(image);
	box = START("--disk", disk);
	sandbox_await_boot(&box);
	assert_contains(BLKVM_OK(&box, "exec", NULL), "uid=1000 gid=0");
	sandbox_check(&box, CHECK_CONTAINER);
	sandbox_stop(&box);
	assert_string_equal(list_folder(image, "/"), before);
	assert_null(strstr(RUN_OK("dumpe2fs", "-h", image), "needs_recovery"));

	box = START("--disk", disk);
	sandbox_await_boot(&box);
	BLKVM_OK(&box, "exec", "--user", "root", "sh", "-c",
		 "echo 192.0.2.7 db >>/etc/hosts; touch /tmp/mine");
	sandbox_stop(&box);
	assert_contains(RUN_OK("debugfs", "-R", "cat /etc/hosts", image), "192.0.2.7 db\n");
	assert_string_equal(list_folder(image, "/tmp"), ". .. mine\n");
}

static void a_running_root_grows_with_its_partition(void)
{
	const char *disk = disk_partitioned("label: gpt\n1MiB,1MiB,U\n2MiB,300MiB,L", 303);
	struct node *node = NODE(.cache_size = "256M");
	struct sandbox box;

	disk_put(disk, 2, root_filesystem("xfs", root_tree("true"), 300));
	CTL_OK(node, "import", "root", disk);
	box = START("--volume", "root", "--socket", node->socket, "--cmdline",
		    (SANDBOX_CMDLINE " init=none"));
	sandbox_await_boot(&box);
	for (unsigned gib = 1; gib <= 2; gib++) {
		CTL_OK(node, "resize", "root", rig_format("%uG", gib));
		sandbox_check(
			&box,
			rig_format("until [ $(df -m / | awk 'END { print $2 }') -gt %u ]; do sleep 0.5; done",
				   gib * 900));
	}
	sandbox_stop(&box);
	assert_null(strstr(process_log(box.process), "blkvm-agent:"));
}

static void a_root_that_cannot_be_mounted_ends_the_machine(void)
{
	struct sandbox box = START("--cmdline", (SANDBOX_CMDLINE " root=/dev/vdz"));

	assert_int_equal(process_wait(box.process), 1);
	assert_contains(process_log(box.process), "cannot mount /dev/vdz as the root");
	assert_contains(process_log(box.process), "the guest's kernel panicked");
}

static void the_least_memory_that_is_accepted_boots(void)
{
	struct sandbox box = START("--memory", "32M");
	const char *least;

	assert_int_equal(process_wait(box.process), 1);
	least = strstr(process_log(box.process), "at least ");
	assert_non_null(least);
	box = START("--memory", rig_format("%ldM", strtol(least + strlen("at least "), NULL, 10)));
	sandbox_await_boot(&box);
	BLKVM(&box, "exec", "reboot", "-f");
	assert_int_equal(process_wait(box.process), 0);
}

static void a_guest_without_an_agent_can_be_stopped(void)
{
	struct sandbox box = START("--cmdline", (SANDBOX_CMDLINE " rdinit=/bin/sh"));
	struct output exec = BLKVM(&box, "exec", "--wait", "1s", "true");

	assert_int_equal(exec.status, 125);
	assert_contains(exec.err, "no agent answered");
	assert_contains(BLKVM(&box, "stop", "--wait", "1s").err, "cutting the power");
	assert_int_equal(process_wait(box.process), 0);
}

static void every_ending_restores_the_terminal(void)
{
	static const int signals[] = { 0, SIGTERM, SIGKILL };
	int keyboard_fd, terminal_fd;

	assert_return_code(openpty(&keyboard_fd, &terminal_fd, NULL, NULL, NULL), 0);
	for (size_t i = 0; i < ARRAY_LEN(signals); i++) {
		struct sandbox box = sandbox_run((struct process_spec){ .stdin_fd = terminal_fd }, NULL);

		WAIT_UNTIL(terminal_is_raw(terminal_fd));
		if (signals[i])
			process_signal(box.process, signals[i]);
		else
			dprintf(keyboard_fd, "\001x");
		assert_int_equal(process_wait(box.process), signals[i] ? 128 + signals[i] : 0);
		WAIT_UNTIL(!terminal_is_raw(terminal_fd) && !path_exists(box.api));
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_ending_restores_the_terminal),
		rig_test(a_guest_without_an_agent_can_be_stopped),
		rig_test(the_least_memory_that_is_accepted_boots),
		rig_test(a_root_that_cannot_be_mounted_ends_the_machine),
		rig_test(the_agent_serves_beside_a_disk_s_own_init),
		rig_test(a_container_s_disk_keeps_only_its_user_s_changes),
		rig_test(a_running_root_grows_with_its_partition),
		rig_test(a_vmlinux_boots_with_three_cpus_and_5_gib),
		rig_test(the_generic_kernel_boots_with_its_root_on_a_disk),
	};

	kvm_enter(argv);
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
