/* Boots the agent on two disks like those of cloud images. long_roots has the other layouts. */
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/roots.h"

/* As Red Hat's: BIOS boot, EFI, /boot, and then the root. No type says which is the root. */
static const char *disk_with_boot_partitions(void)
{
	const char *disk = disk_partitioned("label: gpt\n1MiB,1MiB,21686148-6449-6E6F-744E-656564454649\n"
					    "2MiB,2MiB,U\n4MiB,8MiB,L\n12MiB,300MiB,L",
					    313);

	disk_put(disk, 4, root_filesystem("ext4", temp_dir(), 8));
	return disk;
}

static void an_xfs_root_on_the_fourth_partition_is_found_and_grown(void)
{
	const char *disk = disk_with_boot_partitions();
	const char *script =
		CHECK_CONTAINER "grep ' / ' /proc/mounts | cut -d, -f1; cat /sys/block/vda/vda4/size;"
				"[ $(df -m / | awk 'END { print $2 }') -gt 900 ]";

	disk_put(disk, 12, root_filesystem("xfs", root_tree(script), 300));
	disk_resize(disk, 1024);
	assert_string_equal(root_check(LIST(disk), ""),
			    rig_format("/dev/vda4 / xfs rw %u", (1023 - 12) * 2048));
}

/* As if the root were on LVM or encrypted: neither /boot nor memory may take its place. */
static void a_root_that_is_not_found_ends_the_boot(void)
{
	const char *disk = disk_with_boot_partitions(), *console;

	disk_put(disk, 12, temp_file("LUKS"));
	console = root_boot(LIST(disk), "");
	assert_contains(console, "cannot find the root among the partitions of /dev/vda");
	assert_contains(console, "/dev/vda3: it lacks a root's folders");
	assert_contains(console, "/dev/vda4: it has no filesystem that this kernel knows");
	assert_contains(console, "Kernel panic");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(an_xfs_root_on_the_fourth_partition_is_found_and_grown),
		rig_test(a_root_that_is_not_found_ends_the_boot),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
