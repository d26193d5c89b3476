/* Choosing a filesystem on a partitioned disk. sfdisk writes the tables. */
#include "tests/files/yard.h"
#include "tests/rig/host.h"

/* `part NAME SIZE FILE` makes a filesystem whose FILE holds NAME, and `put NAME MIB` writes it into d.img. */
#define PARTS                                                                                            \
	"part() { mkdir -p $1/etc; echo $1 >$1/$3; [ $3 != who ] || rmdir $1/etc; mkfs $1 $2 -d $1; }; " \
	"put() { dd if=$1.img of=d.img bs=1M seek=$2 conv=notrunc,sparse status=none; }; "               \
	"part boot 2M who; part root 3M etc/who; part data 5M who; truncate -s 16M d.img; "

static struct yard new_yard(void)
{
	program_need("sfdisk");
	return yard_new(NODE());
}

static void gpt_roots_are_found(void)
{
	struct yard yard = new_yard();

	yard_run(yard, PARTS
		 "printf '%%s\\n' 'label: gpt' 1M,1M,21686148-6449-6E6F-744E-656564454649 2M,2M 4M,3M 7M,5M "
		 "| sfdisk -q d.img; put boot 2; put root 4; put data 7; load d");
	assert_string_equal(CTL_OK(yard.node, "cat", "d:/etc/who"), "root\n");
	assert_string_equal(CTL_OK(yard.node, "cat", "d:/who", "--partition", "4"), "data\n");
	CTL_FAILS(yard.node, "partition 1 of d has no filesystem", "ls", "d:/", "--partition", "1");
	CTL_FAILS(yard.node, "d has no partition 9; it has 1, 2, 3, 4", "ls", "d:/", "--partition", "9");

	yard_run(yard, "sfdisk -q --part-type d.img 2 4F68BCE3-E8CD-4DB1-96E7-FBCAF984B709");
	yard_patch(yard, "d.img", 1024 + 40, "x", 1);
	assert_string_equal(yard_run(yard, "blkctl import marked d.img >&2; blkctl cat marked:/who"),
			    "boot\n");
	yard_patch(yard, "d.img", 16 * MIB - 512 + 30, "x", 1);
	yard_run(yard, "blkctl import broken d.img");
	CTL_FAILS(yard.node, "GPT partition table is damaged", "ls", "broken:/");
}

static void logical_partitions_are_found_and_may_not_loop(void)
{
	struct yard yard = new_yard();

	yard_run(yard, PARTS "printf '%%s\\n' 'label: dos' 1M,2M 3M,13M,5 4M,5M 10M,3M | sfdisk -q d.img; "
			     "put boot 1; put data 4; put root 10; load d");
	assert_string_equal(CTL_OK(yard.node, "cat", "d:/etc/who"), "root\n");
	assert_string_equal(CTL_OK(yard.node, "cat", "d:/who", "--partition", "5"), "data\n");
	/* The link in the first logical partition's table now leads to that same table. */
	yard_patch(yard, "d.img", 3 * MIB + 446 + 16 + 8, "\0\0\0", 4);
	yard_run(yard, "blkctl import looping d.img");
	CTL_FAILS(yard.node, "the logical partitions form a loop", "ls", "looping:/");
}

static void other_filesystems_are_named(void)
{
	struct yard yard = new_yard();

	program_need("mkfs.btrfs");
	yard_run(yard, PARTS
		 "truncate -s 16M other.img; mkfs.btrfs -q --mixed other.img >&2; truncate -s 24M d.img; "
		 "printf '%%s\\n' 'label: gpt' 1M,2M 3M,16M | sfdisk -q d.img; put boot 1; put other 3; "
		 "load d; printf XFSB >x.img; truncate -s 1M x.img; load x --format raw");
	CTL_FAILS(yard.node, "partition 2 of d holds btrfs, but only ext2, ext3 and ext4", "ls", "d:/");
	assert_string_equal(CTL_OK(yard.node, "ls", "d:/", "--partition", "1"), "lost+found\nwho\n");
	CTL_FAILS(yard.node, "x holds xfs", "ls", "x:/");
	CTL_OK(yard.node, "create", "blank", "--size", "1M");
	CTL_FAILS(yard.node, "blank has no filesystem", "ls", "blank:/");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(gpt_roots_are_found),
		rig_test(logical_partitions_are_found_and_may_not_loop),
		rig_test(other_filesystems_are_named),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
