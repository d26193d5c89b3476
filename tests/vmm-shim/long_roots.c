/* Boots the agent on each layout of a root disk that test_roots leaves out. */
#include <stdio.h>
#include <string.h>

#include "tests/rig/host.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/roots.h"

#define SHOW_ROOT "grep ' / ' /proc/mounts | cut -d, -f1;"
#define SHOW_HUNDREDS_OF_MIB "echo $(($(df -m / | awk 'END { print $2 }') / 100));"
#define ROOT_TYPE "4F68BCE3-E8CD-4DB1-96E7-FBCAF984B709"
#define PART_UUID "11223344-5566-4788-99aa-bbccddeeff00"

static const char *ext4_root(const char *script)
{
	return root_filesystem("ext4", root_tree(script), 32);
}

static void the_root_s_type_wins_and_only_the_last_partition_grows(void)
{
	const char *disk =
		disk_partitioned("label: gpt\n1MiB,32MiB,L\n33MiB,32MiB," ROOT_TYPE "\n65MiB,8MiB,S", 500);
	const char *root = ext4_root(SHOW_ROOT SHOW_HUNDREDS_OF_MIB), *table = RUN_OK("sfdisk", "-d", disk);

	disk_put(disk, 1, root);
	disk_put(disk, 33, root);
	assert_string_equal(root_check(LIST(disk), ""), "/dev/vda2 / ext4 rw 0");
	assert_string_equal(RUN_OK("sfdisk", "-d", disk), table);
}

static void a_logical_partition_is_found_and_grown(void)
{
	const char *disk = disk_partitioned("label: dos\nlabel-id: 0xabcd\n1MiB,8MiB,L\n9MiB,50MiB,E\n"
					    "10MiB,2MiB,S\n13MiB,32MiB,L",
					    500);

	disk_put(disk, 1, root_filesystem("ext4", temp_dir(), 8));
	disk_put(disk, 13, ext4_root(SHOW_ROOT SHOW_HUNDREDS_OF_MIB));
	assert_string_equal(root_check(LIST(disk), "blkvm.grow=no"), "/dev/vda6 / ext4 rw 0");
	assert_string_equal(root_check(LIST(disk), "root=PARTUUID=0000ABCD-06"), "/dev/vda6 / ext4 rw 4");
}

static void a_root_is_named_by_any_of_its_ids_on_any_disk(void)
{
	const char *blank = disk_partitioned("label: gpt\n,", 8);
	const char *disk = disk_partitioned("label: gpt\n1MiB,1MiB,L\n"
					    "start=2MiB,size=32MiB,uuid=" PART_UUID ",name=\"système 1\"",
					    35);

	disk_put(disk, 2, ext4_root(SHOW_ROOT));
	for (const char *const *name = LIST(("root=UUID=" ROOT_UUID), "root=LABEL=\"my root\"",
					    ("root=PARTUUID=" PART_UUID), "\"root=PARTLABEL=système 1\"");
	     *name; name++)
		assert_string_equal(root_check(LIST(blank, disk), *name), "/dev/vdb2 / ext4 rw");
	assert_contains(root_boot(LIST(blank, disk), "root=LABEL=other"),
			"no ext4, xfs or btrfs filesystem has LABEL=other");
	assert_contains(root_boot(LIST(disk), "root=vda2"), "root=vda2 is not understood");
}

/* mkfs.btrfs makes no subvolume, so the first boot moves the root into one. */
static void fedora_s_root_is_in_a_subvolume(void)
{
	const char *disk = disk_partitioned("label: gpt\n1MiB,1MiB,U\n2MiB,8MiB,L\n10MiB,200MiB,L", 211);
	const char *tree = root_tree("if [ ! -e /moved ]; then touch /moved; btrfs -q subvolume snapshot / "
				     "/root; "
				     "mkdir /old; mv /bin /sbin /old; rm -rf /usr; hash -r; fi;"
				     "sync; grep ' / ' /proc/mounts | grep -oE 'compress=[a-z]*|subvol=[^ "
				     "]*';" SHOW_HUNDREDS_OF_MIB);

	RUN_OK("sh", "-ec",
	       "cp \"$0\" \"$1/bin\"; ldd \"$0\" | grep -o '/[^ ]*' | xargs cp -L --parents -t \"$1\"",
	       program_need("btrfs"), tree);
	RUN_OK("mkfs.ext4", "-qF", "-E", "offset=2097152,nodiscard", disk, "8M");
	disk_put(disk, 10, root_filesystem("btrfs", tree, 200));
	assert_string_equal(root_check(LIST(disk), ""), "subvol=/ 2");
	disk_resize(disk, 950);
	assert_string_equal(root_check(LIST(disk), ""), "subvol=/root 9");
	assert_string_equal(root_check(LIST(disk), ("root=UUID=" ROOT_UUID " rootflags=compress=zstd")),
			    "compress=zstd subvol=/root 9");
	assert_string_equal(root_check(LIST(disk), "rootflags=subvol=root"), "subvol=/root 9");
}

static void an_imported_root_grows_a_hundredfold(void)
{
	struct node *node = NODE(.cache_size = "64M");
	const char *archive = temp_path("root.tar"), *disk = temp_path_of_test("root.raw");

	RUN_OK("tar", "-cf", archive, "-C",
	       root_tree(CHECK_CONTAINER
			 "echo $(($(df -m / | awk 'END { print $2 }') / 10000)); mount -o remount,ro /"),
	       ".");
	CTL_OK(node, "import", "root", archive, "--size", "1G");
	CTL_OK(node, "resize", "root", "100G");
	CTL_OK(node, "export", "root", disk);
	assert_string_equal(root_check(LIST(disk), ""), "10");
	RUN_OK("e2fsck", "-fn", disk);
}

static void systemd_starts_and_ends_with_no_failure(void)
{
	const char *unit = "[Unit]\nRequires=multi-user.target\nAfter=multi-user.target\n"
			   "SuccessAction=poweroff\nFailureAction=poweroff\n"
			   "[Service]\nType=oneshot\nStandardOutput=tty\nExecStart=/bin/sh -e /check\n";
	const char *script =
		"getent hosts localhost >/dev/null; [ -c /dev/pts/ptmx ]; [ -d /dev/fd ];"
		"grep -q 192.0.0.3 /etc/resolv.conf; grep -q '^eth0.00000000.010000C0' /proc/net/route;"
		"grep -q '^fd626c6b766d.*eth0' /proc/net/if_inet6;"
		"echo passed: $(systemctl --failed --no-legend; grep -c ' /dev/[smp]' "
		"/proc/mounts;" SHOW_HUNDREDS_OF_MIB ")";
	const char *disk = temp_path_of_test("debian.raw");

	RUN_OK("cp", "--sparse=always", "build/package/debian.img", disk);
	RUN_OK("debugfs", "-wf",
	       temp_file(rig_format("write %s check\ncd /etc\nrm resolv.conf\nsymlink resolv.conf "
				    "../run/systemd/resolve/stub-resolv.conf\n"
				    "cd /etc/systemd/system\nwrite %s check.service\n",
				    temp_file(script), temp_file(unit))),
	       disk);
	disk_resize(disk, 1024);
	assert_string_equal(root_check(LIST(disk),
				       "systemd.unit=check.service "
				       "systemd.mask=serial-getty@ttyS0.service " ROOT_ON_USER_NET),
			    "3 9");
	assert_contains(RUN_OK("debugfs", "-R", "stat /etc/resolv.conf", disk), "stub-resolv.conf");
	assert_null(strstr(RUN_OK("dumpe2fs", "-h", disk), "needs_recovery"));
}

static void a_damaged_or_foreign_disk_is_not_taken_for_blank(void)
{
	const char *damaged = root_filesystem("xfs", temp_dir(), 300);
	const char *gpt = disk_partitioned("label: gpt\n1MiB,32MiB,L", 34);

	RUN_OK("dd", "if=/dev/zero", rig_format("of=%s", damaged), "bs=1", "seek=4", "count=100",
	       "conv=notrunc");
	assert_contains(root_boot(LIST(damaged), ""),
			"cannot mount /dev/vda as the root: the xfs driver refuses it");
	RUN_OK("qemu-img", "create", "-q", "-f", "qcow2", damaged, "1G");
	assert_contains(root_boot(LIST(damaged), ""), "it holds qcow2, which this kernel cannot mount");
	disk_put(gpt, 1, ext4_root("true"));
	RUN_OK("dd", "if=/dev/zero", rig_format("of=%s", gpt), "seek=1", "count=1", "conv=notrunc");
	assert_contains(root_boot(LIST(gpt), ""), "cannot mount /dev/vda as the root: it has no filesystem");
}

/* The guest keeps a shell on its console, and so runs until the test ends. */
static void a_blank_or_raw_disk_is_left_to_be_formatted(void)
{
	const char *whole = temp_file(""), *raw = temp_file("a program's own data");

	disk_resize(whole, 8);
	disk_resize(raw, 8);
	for (const char *const *disk = LIST(whole, raw, disk_partitioned("label: gpt\n,2MiB\n,", 8),
					    disk_partitioned("label: gpt", 8));
	     *disk; disk++) {
		struct process *qemu = root_start(LIST(*disk), "");

		WAIT_UNTIL(strstr(process_log(qemu), "# ") || !process_is_running(qemu));
		assert_contains(process_log(qemu), "/dev/vda has no filesystem, so the root is in memory");
		process_stop(qemu, SIGKILL);
	}
}

/* The tail of 1 MiB is too small for a block group, so the filesystem can never fill its disk. */
static void a_boot_with_nothing_to_grow_reads_nothing_more(void)
{
	const char *tree = root_tree("awk '{ print $3 }' /sys/block/vda/stat"), *counts[2];

	for (size_t i = 0; i < ARRAY_LEN(counts); i++) {
		const char *disk = temp_path_of_test("root.raw");

		RUN_OK("mkfs.ext4", "-q", "-b", "4096", "-i", "4096", "-E", "lazy_itable_init=0", "-d", tree,
		       disk, "128M");
		disk_resize(disk, 129);
		counts[i] = root_check(LIST(disk), i ? "blkvm.grow=no" : "");
	}
	printf("    %s sectors read\n", counts[0]);
	assert_string_equal(counts[0], counts[1]);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_root_s_type_wins_and_only_the_last_partition_grows),
		rig_test(a_logical_partition_is_found_and_grown),
		rig_test(a_root_is_named_by_any_of_its_ids_on_any_disk),
		rig_test(fedora_s_root_is_in_a_subvolume),
		rig_test(an_imported_root_grows_a_hundredfold),
		rig_test(systemd_starts_and_ends_with_no_failure),
		rig_test(a_damaged_or_foreign_disk_is_not_taken_for_blank),
		rig_test(a_blank_or_raw_disk_is_left_to_be_formatted),
		rig_test(a_boot_with_nothing_to_grow_reads_nothing_more),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
