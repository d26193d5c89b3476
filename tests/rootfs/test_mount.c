/* Linux mounts the filesystem, finds every name through the indexes, writes to it and grows it. */
#include "tests/guest/guest.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/rootfs/build.h"
#include "tests/rootfs/listing.h"

/* With names this long, the index has two levels. */
#define NAME_COUNT 8000

/* busybox cannot grow a filesystem, so the image brings resize2fs and its libraries. */
static const char *make_tools(void)
{
	const char *folder = temp_dir();

	RUN_OK("sh", "-ec",
	       "p=$(PATH=$PATH:/sbin command -v resize2fs); cp $p $(ldd $p | grep -o '/[^ ]*') \"$0\"",
	       folder);
	return folder;
}

static const char *make_image(void)
{
	AUTO_BUF struct buf tar = { 0 };

	for (unsigned i = 0; i < NAME_COUNT; i++)
		TAR_PUT(&tar, rig_format("many/\xe9%0250u", i));
	TAR_PUT(&tar, "sparse", .data = "text", .uid = 100000, .mtime = "5000000000",
		.records = { { "GNU.sparse.size", "9000" }, { "GNU.sparse.map", "8192,4" } });
	tar_end(&tar);
	return BUILD(&tar, .folder = make_tools());
}

static void linux_reads_writes_and_grows_it(void)
{
	struct node *node = NODE(.cache_size = "512M");
	const char *exported = temp_path_of_test("exported");
	struct guest *guest;

	CTL_OK(node, "import", "disk", make_image());
	CTL_OK(node, "resize", "disk", "100G");
	guest = GUEST(.disks = LIST(node_attach(node, "disk", NULL)));
	guest_check(guest, "mount -t ext4 /dev/vda /mnt");
	/* The superblock, three blocks of descriptors, and little else. */
	assert_in_range(atoi(guest_check(guest, "awk '{ print $3 / 2 }' /sys/block/vda/stat")), 16, 512);
	assert_string_equal(guest_check(guest, "stat -c '%%u %%Y' /mnt/sparse; tr -d '\\0' </mnt/sparse"),
			    "100000 5000000000\ntext");
	assert_int_equal(atoi(guest_check(guest, "find /mnt/many -type f -size 0 | wc -l")), NAME_COUNT);
	guest_check(guest, "cd /mnt/many && touch $(seq 200)");
	guest_check(
		guest,
		"ln -s /proc/mounts /etc/mtab; /mnt/ld-linux* --library-path /mnt /mnt/resize2fs /dev/vda");
	assert_in_range(atoi(guest_check(guest, "stat -f -c %%a /mnt")), 97 * GIB / 4096, 100 * GIB / 4096);
	guest_check(guest, "mkdir /mnt/new && echo text >/mnt/new/file && umount /mnt");
	guest_check_no_disk_errors(guest);
	CTL_OK(node, "export", "disk", exported);
	assert_image_is_clean(exported);
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(linux_reads_writes_and_grows_it) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
