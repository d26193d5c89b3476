/*
 * Guests on Debian's 6.12 kernel, whose modules are packed. `blkvm setup` fetches it, before the test moves
 * to where KVM is, since that may be a guest with no network.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/saving.h"
#include "tests/vmm-shim/sdk.h"

/* This package depends on the newest 6.12. After Debian 12, that series is either the default or gone. */
#define PACKAGE "linux-image-6.12-cloud-amd64"
#define DEFAULT_PACKAGE "linux-image-cloud-amd64"

static const char *guest_dir;

static const char *guest_file(const char *name)
{
	return rig_format("%s/%s", guest_dir, name);
}

static const char *set_up_guest(void)
{
	const char *dir = temp_path("guest");
	bool is_debian_12 = strstr(temp_read("/etc/os-release", NULL), "VERSION_CODENAME=bookworm");
	struct process *setup = process_start(
		(struct process_spec){ .argv = LIST("blkvm", "setup", "--dir", dir, "--kernel-package",
						    is_debian_12 ? PACKAGE : DEFAULT_PACKAGE) });

	if (process_wait_long(setup) != 0)
		rig_fail("setup failed: %s", process_log(setup));
	assert_contains(RUN_OK("find", dir, "-name", "virtio_blk.*"), "virtio_blk.ko.xz");
	return dir;
}

static void runs_the_new_kernel(const struct sandbox *box)
{
	const char *version = sandbox_check(box, "uname -r");

	printf("    Linux %s\n", version);
	assert_true(strverscmp(version, "6.12") > 0);
	assert_true(path_exists(guest_file(rig_format("lib/modules/%s", version))));
}

/* The checksum is of the bytes as they were generated, and the check reads them back from the disk. */
#define WRITE_FILE(name) \
	"dd if=/dev/urandom bs=1M count=4 | tee /" name " | md5sum | sed 's,-,/" name ",' >>/sums;"
#define CHECK_FILES "sync; echo 3 >/proc/sys/vm/drop_caches; md5sum -c /sums | xargs"

static void a_guest_does_verified_io_across_a_snapshot(void)
{
	const char *store = store_dir_url();
	struct node *node = NODE(.name = "a", .store = store, .cache_size = "256M");
	struct sandbox box;
	unsigned count;

	CTL_OK(node, "import", "root", sandbox_root_image(NULL));
	CTL_OK(node, "create", "counts", "--size", "1G");
	box = sandbox_run(
		(struct process_spec){ .env = LIST(rig_format("BLKVM_GUEST_DIR=%s", guest_dir)) },
		LIST("--cpus", "2", "--socket", node->socket, "--volume", "root", "--volume", "counts"));
	STEP(sandbox_await_boot(&box));
	runs_the_new_kernel(&box);
	assert_string_equal(sandbox_check(&box, WRITE_FILE("before") CHECK_FILES), "/before: OK");
	counter_start(&box);
	count = counter_await_progress(&box);
	STEP(SNAPSHOT(&box, "saved", "--wait"));
	sandbox_halt(&box);
	node_wipe(node);

	node = NODE(.name = "b", .store = store, .cache_size = "256M");
	box = STEP(RESTORE(node, "saved"));
	assert_true(counter_await_progress(&box) > count);
	counter_stop(&box);
	runs_the_new_kernel(&box);
	assert_string_equal(sandbox_check(&box, WRITE_FILE("after") CHECK_FILES), "/before: OK /after: OK");
	sandbox_stop(&box);
}

static void firecracker_s_sdk_runs_a_guest_on_a_volume(void)
{
	struct node *node = NODE(.name = "a");
	const char *disk;
	struct sandbox box;

	CTL_OK(node, "import", "root", sandbox_root_image(NULL));
	disk = node_attach(node, "root", NULL);
	sandbox_make_tap();
	box = sdk_configure((struct sdk_config){ guest_file("vmlinuz"), guest_file("initrd.cpio"),
						 SANDBOX_CMDLINE, disk, temp_path("log"), "tap0" });
	sandbox_tell(&box, "PUT", "/actions", "{'action_type':'InstanceStart'}");
	sandbox_await_boot(&box);
	assert_int_equal(process_figure(box.process->pid, "Seccomp"), 2);
	sandbox_check(&box, "grep '^/dev/vda / ext4 rw' /proc/mounts; ping -c 1 -W 60 " HOST_ADDRESS);
	assert_contains(process_log(box.process), "the name servers of ip= have no effect");
	sandbox_tell(&box, "PATCH", "/drives/root_drive",
		     rig_format("{'drive_id':'root_drive','path_on_host':'%s'}", disk));
	assert_contains(sandbox_request(&box, "PATCH", "/drives/root_drive",
					"{'drive_id':'root_drive','path_on_host':'other'}"),
			"cannot move to another socket");
	sandbox_tell(&box, "PUT", "/actions", "{'action_type':'SendCtrlAltDel'}");
	assert_int_equal(process_wait(box.process), 0);
}

static struct sandbox boot_with(const char *words)
{
	return sandbox_run((struct process_spec){ .env = LIST(rig_format("BLKVM_GUEST_DIR=%s", guest_dir)) },
			   LIST("--disk", sandbox_serve_image(sandbox_root_image(NULL)), "--cmdline",
				rig_format(SANDBOX_CMDLINE " %s", words)));
}

static void a_driver_that_is_not_loaded_is_named(void)
{
	for (const char *const *driver = LIST("virtio_mmio", "virtio_blk"); *driver; driver++) {
		struct sandbox box = boot_with(rig_format("module_blacklist=%s", *driver));

		assert_int_equal(process_wait(box.process), 1);
		assert_contains(process_log(box.process),
				rig_format("has not loaded the driver %s", *driver));
	}
}

static void a_guest_with_vsock_but_no_agent_refuses_to_shut_down(void)
{
	struct sandbox box =
		boot_with("rdinit=/bin/sh -- -c \"sh /load-modules; echo loaded-$?; sleep 9999\"");

	WAIT_UNTIL((process_check(box.process), strstr(process_log(box.process), "loaded-0")));
	/* blkvm reports success if the guest is slow to refuse the connection, so retry. */
	WAIT_UNTIL(strstr(sandbox_request(&box, "PUT", "/actions", "{'action_type':'SendCtrlAltDel'}"),
			  "it is not running"));
	sandbox_halt(&box);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_guest_does_verified_io_across_a_snapshot),
		rig_test(firecracker_s_sdk_runs_a_guest_on_a_volume),
		rig_test(a_driver_that_is_not_loaded_is_named),
		rig_test(a_guest_with_vsock_but_no_agent_refuses_to_shut_down),
	};

	guest_dir = argc > 1 ? argv[1] : set_up_guest();
	kvm_enter((char *[]){ argv[0], (char *)guest_dir, NULL });
	return cmocka_run_group_tests(tests, NULL, NULL);
}
