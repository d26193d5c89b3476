/* Snapshots, forks and resizing under real guests. */
#include <string.h>

#include "tests/guest/disks.h"
#include "tests/guest/guest.h"
#include "tests/rig/rig.h"

#define WRITE_FOR_EVER                                                                                       \
	"(cd /mnt; i=0; while i=$((i + 1)); do mkdir -p d$((i % 9)) && "                                     \
	"head -c $((i % 13 * 9000)) /dev/urandom >d$((i % 9))/draft && "                                     \
	"mv d$((i % 9))/draft d$((i % 9))/f$((i % 50)); [ $((i % 3)) != 0 ] || sync; done) >/dev/null 2>&1 " \
	"&"

static const char *const forks[] = { "a", "b", "c" };

static int64_t flushes(struct node *node)
{
	return json_integer_at(CTL_JSON(node, "info", "disk"), "attachment.flushes");
}

static void snapshot_amid_writing(struct node *node)
{
	struct guest *guest = GUEST(.disks = LIST(node_attach(node, "disk", NULL)), .cpus = 2);

	guest_check(guest, "mount /dev/vda /mnt && echo ancestor >/mnt/who && sync");
	guest_check(guest, "%s", WRITE_FOR_EVER);
	for (int i = 1; i <= 3; i++) {
		int64_t before = flushes(node);

		WAIT_UNTIL(flushes(node) > before + 8);
		CTL_OK(node, "snapshot", rig_format("disk@s%d", i));
	}
	guest_check(guest, "echo later >>/mnt/who && sync");
	guest_check_no_disk_errors(guest);
	guest_kill(guest);
}

static void forks_of_a_live_snapshot_diverge(void)
{
	struct node *node = NODE();
	struct guest *guests[ARRAY_LEN(forks)];

	volume_make_ext4(node, "disk", "128M");
	snapshot_amid_writing(node);
	CTL_OK(node, "fork", "disk@s3", forks[0], forks[1], forks[2]);
	for (size_t i = 0; i < ARRAY_LEN(forks); i++)
		guests[i] = GUEST(.disks = LIST(node_attach(node, forks[i], NULL)));
	for (size_t i = 0; i < ARRAY_LEN(forks); i++)
		guest_check(guests[i],
			    "mount /dev/vda /mnt && echo %1$s >>/mnt/who && touch /mnt/only-%1$s && "
			    "umount /mnt",
			    forks[i]);
	for (size_t i = 0; i < ARRAY_LEN(forks); i++) {
		assert_string_equal(guest_check(guests[i],
						"echo 3 >/proc/sys/vm/drop_caches && "
						"mount -r /dev/vda /mnt && cd /mnt && cat who && ls only-*"),
				    rig_format("ancestor\n%s\nonly-%s", forks[i], forks[i]));
		guest_check_no_disk_errors(guests[i]);
		guest_kill(guests[i]);
		volume_check_ext4(node, forks[i]);
	}
	for (int i = 1; i <= 3; i++)
		volume_check_ext4(node, rig_format("disk@s%d", i));
}

static void a_resize_shows_in_the_running_guest(void)
{
	struct node *node = NODE();

	CTL_OK(node, "create", "disk", "--size", "1M");

	struct guest *guest = GUEST(.disks = LIST(node_attach(node, "disk", NULL)));

	assert_string_equal(guest_check(guest, "cat /sys/block/vda/size"), "2048");
	CTL_OK(node, "resize", "disk", "2M");
	WAIT_UNTIL(!strcmp(guest_check(guest, "cat /sys/block/vda/size"), "4096"));
	guest_check(guest, "printf end | dd of=/dev/vda bs=512 seek=4095 conv=fsync");

	struct output image = CTL(node, "export", "disk", "-");

	assert_int_equal(image.out_len, 2 * MIB);
	assert_string_equal(image.out + 2 * MIB - 512, "end");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(forks_of_a_live_snapshot_diverge),
		rig_test(a_resize_shows_in_the_running_guest),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
