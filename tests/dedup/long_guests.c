/* Two real guests unpack one archive, each on its own fork of an ext4 disk. */
#include "tests/dedup/disks.h"
#include "tests/guest/disks.h"
#include "tests/guest/guest.h"

static const char *const forks[] = { "a", "b" };

/*
 * The archive is a disk of its own. Each guest first writes a file, so that the same blocks land elsewhere.
 */
static uint64_t upload_of_two_guests(const char *archive, const char *dedup)
{
	struct node *node = NODE(.cache_size = "1G", .options = LIST("--checkpoint-interval", "0"));
	struct guest *guests[ARRAY_LEN(forks)];
	struct process *checkpoints[ARRAY_LEN(forks)];
	const char *source;
	uint64_t before;

	CTL_OK(node, "import", "archive", archive, "--format", "raw");
	source = node_attach(node, "archive", LIST("--read-only"));
	volume_make_ext4(node, "disk", "512M");
	CTL_OK(node, "set", "disk", "--dedup", dedup);
	CTL_OK(node, "fork", "disk", forks[0], forks[1], "--wait");
	CTL_OK(node, "fork", "archive", "archive2", "--wait");
	before = uploaded_bytes(node);
	for (size_t i = 0; i < ARRAY_LEN(forks); i++)
		guests[i] = GUEST(.disks = LIST(node_attach(node, forks[i], NULL),
						i ? node_attach(node, "archive2", NULL) : source));
	for (size_t i = 0; i < ARRAY_LEN(forks); i++)
		guest_begin(guests[i],
			    rig_format("mount /dev/vda /mnt && head -c %zu /dev/urandom >/mnt/own && sync && "
				       "tar -xf /dev/vdb -C /mnt && umount /mnt",
				       20000 + i * 50000));
	for (size_t i = 0; i < ARRAY_LEN(forks); i++) {
		assert_int_equal(guest_finish(guests[i]).status, 0);
		guest_kill(guests[i]);
	}
	for (size_t i = 0; i < ARRAY_LEN(forks); i++)
		checkpoints[i] = process_start(node_command(node, LIST("checkpoint", forks[i])));
	for (size_t i = 0; i < ARRAY_LEN(forks); i++) {
		assert_int_equal(process_wait(checkpoints[i]), 0);
		volume_check_ext4(node, forks[i]);
	}
	return uploaded_bytes(node) - before;
}

static void two_guests_that_unpack_one_archive_upload_it_once(void)
{
	const char *archive = temp_path_of_test("files.tar");
	uint64_t one_copy, both;

	RUN_OK("tar", "-cf", archive, "-C", folder_of_files(64 * MIB), ".");
	one_copy = upload_of_two_guests(archive, "off") / 2;
	both = upload_of_two_guests(archive, "on");
	printf("    %.3f copies of %.1f MiB\n", (double)both / (double)one_copy, (double)one_copy / MIB);
	assert_in_range(both, 64 * MIB, one_copy + one_copy / 5);
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(two_guests_that_unpack_one_archive_upload_it_once) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
