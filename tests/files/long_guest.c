/* The files of a running Linux guest, whose changes are still in its journal. */
#include "tests/files/yard.h"
#include "tests/guest/guest.h"

/* fsync commits the journal. Unlike sync, it does not write the metadata to its own place. */
#define COMMIT "dd if=/dev/null of=/mnt/mark conv=fsync,notrunc status=none"

#define CHURN                                                                                            \
	"(cd /mnt; i=0; while i=$((i + 1)); do mkdir -p d$((i % 9))/e$i && ln -s $i d$((i % 9))/l$i && " \
	"head -c $((i % 13 * 9000)) /dev/urandom | dd of=d$((i % 9))/e$i/f conv=fsync status=none; "     \
	"[ $((i % 20)) != 0 ] || rm -r d$((i % 9)); done) >/dev/null 2>&1 &"

static struct guest *boot(struct yard yard, const char *mkfs_options, const char *mount_options)
{
	struct guest *guest;

	yard_run(yard,
		 "mkdir -p t/folder; for f in changed removed renamed mode read mark folder/f; do echo $f "
		 ">t/$f; "
		 "done; mkfs v 64M -d t %s; load v; blkctl snapshot v@start",
		 mkfs_options);
	guest = GUEST(.disks = LIST(node_attach(yard.node, "v", NULL)));
	guest_check(guest, "mount -t ext4 -o %s /dev/vda /mnt", mount_options);
	return guest;
}

/* e2fsck replays the journal of a copy, and then no file may differ. */
static void compare_with_e2fsck(struct yard yard, const char *snapshot)
{
	assert_string_equal(
		yard_run(yard,
			 "blkctl export v@%1$s %1$s.img; dumpe2fs -h %1$s.img | grep -q needs_recovery; "
			 "e2fsck -y -E journal_only %1$s.img >&2; load %1$s; "
			 "blkctl diff v@%1$s %1$s --files",
			 snapshot),
		"");
}

/*
 * debugfs does not replay the journal. It sees the new file only if the guest happens to write it back in
 * time.
 */
static bool sees_what_only_the_journal_has(struct yard yard, struct guest *guest)
{
	static unsigned count;
	const char *name = rig_format("fresh%u", ++count);

	guest_check(guest, "echo fresh | dd of=/mnt/%s conv=fsync status=none", name);
	CTL_OK(yard.node, "snapshot", rig_format("v@%s", name));
	assert_string_equal(CTL_OK(yard.node, "cat", rig_format("v@%1$s:/%1$s", name)), "fresh\n");
	return !*yard_run(yard, "blkctl export v@%1$s raw.img; debugfs -c -R 'cat %1$s' raw.img", name);
}

static void changes_in_the_journal_are_seen(void)
{
	static const char expected[] =
		"A /added\nM /changed\nD /folder\nD /folder/f\nM /mode\nA /moved\nA /moved/f\n"
		"A /new-name\nD /removed\nD /renamed\n";
	struct yard yard = yard_new(NODE());
	struct guest *guest = boot(yard, "-b 4096", "strictatime");

	guest_check(guest,
		    "cd /mnt && rm removed && echo hello | dd of=added conv=fsync status=none && "
		    "printf C | dd of=changed conv=notrunc,fsync status=none && mv renamed new-name && "
		    "mv folder moved && chmod 600 mode && cat read && touch mark && " COMMIT);
	CTL_OK(yard.node, "snapshot", "v@live");
	assert_string_equal(CTL_OK(yard.node, "diff", "v@start", "v@live", "--files"), expected);
	assert_string_equal(CTL_OK(yard.node, "diff", "v@start", "v", "--files"), expected);
	assert_string_equal(CTL_OK(yard.node, "cat", "v:/added"), "hello\n");
	WAIT_UNTIL(sees_what_only_the_journal_has(yard, guest));
	compare_with_e2fsck(yard, "live");
	guest_kill(guest);
}

static void check_amid_writing(const char *mkfs_options, const char *mount_options)
{
	struct yard yard = yard_new(NODE());
	struct guest *guest = boot(yard, mkfs_options, mount_options);

	guest_check(guest, "%s", CHURN);
	/* The journal has 1,024 blocks, so it wraps several times. */
	for (int i = 1; i <= 6; i++) {
		WAIT_UNTIL(json_integer_at(CTL_JSON(yard.node, "info", "v"), "attachment.flushes") > 90 * i);
		CTL_OK(yard.node, "snapshot", rig_format("v@s%d", i));
		compare_with_e2fsck(yard, rig_format("s%d", i));
	}
	assert_contains(CTL_OK(yard.node, "diff", "v@start", "v", "--files"), "A /d");
	guest_kill(guest);
}

static void snapshots_amid_writing_equal_what_e2fsck_recovers(void)
{
	check_amid_writing("-b 4096 -J size=4", "data=ordered");
	check_amid_writing("-b 1024 -J size=1 -O ^metadata_csum,^64bit", "data=journal,journal_async_commit");
}

static void fast_commits_get_a_notice(void)
{
	struct yard yard = yard_new(NODE());
	struct guest *guest = boot(yard, "-b 4096 -O fast_commit", "commit=3600");
	struct output output;

	guest_check(guest,
		    "for f in first second third; do echo $f | dd of=/mnt/$f conv=fsync status=none; done");
	output = CTL(yard.node, "ls", "v:/");
	assert_int_equal(output.status, 0);
	assert_contains(output.err, "has fast commits, which are not replayed");
	guest_check(guest, "sync");
	output = CTL(yard.node, "cat", "v:/third");
	assert_string_equal(output.out, "third\n");
	assert_string_equal(output.err, "");
	guest_kill(guest);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(changes_in_the_journal_are_seen),
		rig_test(snapshots_amid_writing_equal_what_e2fsck_recovers),
		rig_test(fast_commits_get_a_notice),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
