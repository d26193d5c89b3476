/* Tests that a guest's disk outlives its node: another node serves it from the bucket alone. */
#include <libgen.h>

#include "tests/guest/disks.h"
#include "tests/guest/guest.h"
#include "tests/objstore/servers.h"
#include "tests/rig/host.h"
#include "tests/rig/rig.h"

/* On both vCPUs at once: 120 files of many sizes, and two of 6 MiB. */
#define WRITE_FILES                                                                                    \
	"cd /mnt; for side in a b; do (mkdir $side; head -c 6291456 /dev/urandom >$side/large; "       \
	"head -c 99 /dev/urandom >$side/gone; for i in $(seq 60); do seq $((i * i)) >$side/$i; done; " \
	"sync; rm $side/gone) & done; wait"
#define DIGEST "cd /mnt; md5sum a/* b/* >/tmp/sums && wc -l </tmp/sums && md5sum </tmp/sums"

static struct node *start_node(struct s3_site site)
{
	return NODE(.store = site.url, .env = site.env);
}

/* The guest does not unmount, so the next one replays the journal. */
static struct node *lose_node(struct node *node, struct guest *guest, struct s3_site site)
{
	guest_check(guest, "sync");
	guest_check_no_disk_errors(guest);
	CTL_OK(node, "checkpoint", "disk");
	node_wipe(node);
	guest_kill(guest);
	return start_node(site);
}

static void files_outlive_their_node(void)
{
	struct s3_site site = minio_site("");
	struct node *first = start_node(site);

	volume_make_ext4(first, "disk", "1G");

	struct guest *guest = GUEST(.disks = LIST(node_attach(first, "disk", NULL)), .cpus = 2);

	assert_string_equal(guest_check(guest, "cat /sys/block/vda/cache_type"), "write back");
	assert_string_equal(guest_check(guest, "ls /sys/block/vda/mq"), "0  1");
	guest_check(guest, "mount -o discard /dev/vda /mnt");
	guest_check(guest, WRITE_FILES);

	const char *digest = guest_check(guest, DIGEST);
	struct node *second = lose_node(first, guest, site);
	struct output unforced = CTL(second, "attach", "disk");

	assert_memory_equal(digest, "122\n", 4);
	assert_int_equal(unforced.status, 1);
	assert_contains(unforced.err, first->spec.name);

	guest = GUEST(.disks = LIST(node_attach(second, "disk", LIST("--force"))), .cpus = 2);
	guest_check(guest, "mount /dev/vda /mnt");
	assert_string_equal(guest_check(guest, DIGEST), digest);
	guest_check(guest, "umount /mnt");
	guest_check_no_disk_errors(guest);
	volume_check_ext4(second, "disk");
}

static void a_volume_is_the_root_filesystem_on_two_nodes(void)
{
	struct s3_site site = minio_site("");
	struct node *node = start_node(site);

	CTL_OK(node, "import", "disk", guest_root_image());

	struct guest *guest = GUEST(.disks = LIST(node_attach(node, "disk", NULL)), .root_on_disk = true);

	assert_contains(guest_check(guest, "cat /proc/mounts"), "/dev/vda / ext4 rw");
	guest_check(guest, "echo 'echo installed' >/bin/new && chmod +x /bin/new");
	node = lose_node(node, guest, site);
	guest = GUEST(.disks = LIST(node_attach(node, "disk", LIST("--force"))), .root_on_disk = true);
	assert_string_equal(guest_check(guest, "new"), "installed");
	guest_check_no_disk_errors(guest);
}

static void the_demo_shows_the_files(void)
{
	char *bin = rig_format("%s", program_need("blkd"));

	assert_contains(RUN_OK("tools/demo/demo.sh", dirname(bin), "build/kernel/cloud/vmlinuz",
			       "build/guest/demo.cpio"),
			"guest| hello.txt: OK\nguest| random.bin: OK\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(files_outlive_their_node),
		rig_test(a_volume_is_the_root_filesystem_on_two_nodes),
		rig_test(the_demo_shows_the_files),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
