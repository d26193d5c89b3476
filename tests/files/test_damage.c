/* Damaged and looping filesystems give an error that says so. */
#include <string.h>

#include "tests/files/yard.h"

/* It has no checksums, so that each fault gets past libext2fs to the check that is meant for it. */
#define BASE "mkfs v 4M -b 1024 -O ^metadata_csum -d t; "

static void rename_in_place(struct yard yard, const char *old, const char *new)
{
	size_t len;
	const char *image = temp_read(yard_path(yard, "v.img"), &len),
		   *at = memmem(image, len, old, strlen(old));

	assert_non_null(at);
	yard_patch(yard, "v.img", (uint64_t)(at - image), new, strlen(old));
}

/* Makes the file's indirect blocks one block, in which every pointer leads to that block again. */
static void loop_indirect_blocks(struct yard yard, const char *path)
{
	uint64_t offset_bytes = yard_offset(yard, "v", path, 0);
	uint32_t pointers[256];

	for (size_t i = 0; i < ARRAY_LEN(pointers); i++)
		pointers[i] = (uint32_t)(offset_bytes / KIB);
	yard_patch(yard, "v.img", offset_bytes, pointers, sizeof(pointers));
	yard_run(
		yard,
		"edit v 'sif %1$s flags 0' 'sif %1$s block[0] 0' 'sif %1$s block[1] 0' 'sif %1$s block[4] 0' "
		"'sif %1$s block[5] 0' 'sif %1$s block[TIND] %2$u'",
		path, pointers[0]);
}

static void damaged_files_are_refused(void)
{
	static const char *const cases[][3] = {
		{ "cat", "v:/ping", "its symbolic links form a loop" },
		{ "cat", "v:/huge", "has the impossible size" },
		{ "cat", "v:/outside", "has blocks outside the filesystem" },
		{ "cat", "v:/endless", "has more blocks than the filesystem" },
		{ "cat", "v:/extents", "is damaged: inode" },
		{ "cat", "v:/freed", "has a name, but is not in use" },
		{ "cat", "v:/secret", "is encrypted" },
		{ "cat", "v:/long-link", "has no valid target" },
		{ "ls", "v:/slash", "has an invalid name, \"../../evil\"" },
		{ "ls", "v:/twice", "has the name \"name-one\" twice" },
		{ "ls", "v:/garbage", "directory corrupted" },
	};
	struct yard yard = yard_new(NODE());

	yard_run(yard, "mkdir -p t/slash t/twice t/garbage t/cycle/a/b t/partly/sub; cd t; ln -s pong ping; "
		       "ln -s ping pong; ln -s $(seq -s / 60) long-link; "
		       "for f in huge outside endless extents freed secret slash/harmless-1 twice/name-one "
		       "twice/name-two partly/good partly/sub/bad; do echo data >$f; done; cd ..; " BASE
		       "edit v 'sif huge size 0x7000000000000000' 'sif outside block[5] 999999' "
		       "'sif extents block[0] 0x1234' 'sif freed links_count 0' 'sif secret flags 0x80800' "
		       "'sif long-link size 5000' 'zap_block -f garbage -p 1 0' 'ln cycle cycle/a/b/up' "
		       "'sif partly/sub/bad block[5] 999999'");
	loop_indirect_blocks(yard, "endless");
	rename_in_place(yard, "harmless-1", "../../evil");
	rename_in_place(yard, "name-two", "name-one");
	yard_run(yard, "load v; mkdir out");
	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		CTL_FAILS(yard.node, cases[i][2], cases[i][0], cases[i][1]);
	CTL_FAILS(yard.node, "form a loop, or share an inode, at /cycle/a/b/up", "ls", "v:/cycle",
		  "--recursive");
	CTL_FAILS(yard.node, "form a loop", "cp", "v:/cycle", yard_path(yard, "out"));
	CTL_FAILS(yard.node, "outside the filesystem", "cp", "v:/partly", yard_path(yard, "out"));
	CTL_FAILS(yard.node, "is damaged", "diff", "v", "v", "--files", "--json");
	assert_string_equal(yard_run(yard, "ls -A out"), "");
}

static void damaged_superblocks_and_checksums_are_refused(void)
{
	struct yard yard = yard_new(NODE());

	yard_run(yard, "mkdir t; echo data >t/some-name; mkfs v 4M -b 1024 -O metadata_csum -d t; "
		       "head -c 2M v.img >cut.img; load cut --format raw; variant v groups 'ssv "
		       "inodes_per_group 0'; load "
		       "groups; "
		       "variant v outer 'ssv journal_inum 0' 'feature needs_recovery'; load outer");
	rename_in_place(yard, "some-name", "some-fame");
	yard_run(yard, "load v");
	CTL_FAILS(yard.node, "larger than the 2 MiB that it lies in", "ls", "cut:/");
	CTL_FAILS(yard.node, "superblock is corrupt", "ls", "groups:/");
	CTL_FAILS(yard.node, "its journal, which is on another device", "ls", "outer:/");
	CTL_FAILS(yard.node, "checksum", "ls", "v:/");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(damaged_files_are_refused),
		rig_test(damaged_superblocks_and_checksums_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
