/* diff --files. debugfs makes the changes, since it can leave times and sizes as they were. */
#include "tests/files/yard.h"

#define TREE                                                                                              \
	"mkdir -p t/folder/inner t/moved t/becomes-file t/private; cd t; "                                \
	"for f in same touched rewritten mode owner group xattr big-xattr removed renamed reused linked " \
	"becomes-folder folder/inner/f moved/f becomes-file/f; do echo $f >$f; done; "                    \
	"seq 100000 >large; cp large large-same; head -c 8192 /dev/zero | tr '\\0' x >filled; "           \
	"ln linked linked-too; ln -s same link; ln -s $(seq -s / 60) long-link; cd ..; "                  \
	"seq 200 >value; seq 2 201 | head -c $(wc -c <value) >other-value; echo REUSED >new; "

#define CHANGES                                                                                             \
	"'sif touched atime 20200101' 'sif touched mtime 20200101' 'sif mode mode 0100600' 'sif owner uid " \
	"65536' "                                                                                           \
	"'sif group gid 77' 'sif private mode 040700' 'ea_set xattr user.a 2' "                             \
	"'ea_set -f other-value big-xattr user.b' 'zap_block -f large -o 9 -l 1 -p 33 570' "                \
	"'zap_block -f linked -l 1 -p 33 0' 'rm reused' 'write new reused' 'rm rewritten' 'rm removed' "    \
	"'write t/rewritten rewritten' 'sif rewritten uid 0' 'sif rewritten gid 0' "                        \
	"'ln renamed new-name' 'unlink renamed' 'ln moved moved-here' 'unlink moved' "                      \
	"'rm folder/inner/f' 'rmdir folder/inner' 'rm link' 'symlink link mode' "                           \
	"'zap_block -f long-link -l 1 -p 55 0' 'rm becomes-folder' 'mkdir becomes-folder' "                 \
	"'write new becomes-folder/f' 'rm becomes-file/f' 'rmdir becomes-file' 'write new becomes-file' "   \
	"'punch filled 2 3' 'ln same same-too' 'sif same links_count 2' 'rm device' 'mknod device c 1 5'"

static const char expected[] =
	"M /becomes-file\nD /becomes-file/f\nM /becomes-folder\nA /becomes-folder/f\n"
	"M /big-xattr\nM /device\nM /filled\nD /folder/inner\nD /folder/inner/f\nM /group\n"
	"M /large\nM /link\nM /linked\nM /linked-too\nM /long-link\nM /mode\nD /moved\n"
	"A /moved-here\nA /moved-here/f\nD /moved/f\nA /new-name\nM /owner\nM /private\n"
	"D /removed\nD /renamed\nM /reused\nA /same-too\nM /xattr\n";

/* The files that are written again get root as their owner, whoever runs the test. */
#define PREPARE                                                                                         \
	"'ea_set xattr user.a 1' 'ea_set -f value big-xattr user.b' 'mknod device c 1 3' "              \
	"'ea_set -f value same user.b' 'sif rewritten uid 0' 'sif rewritten gid 0' 'sif reused uid 0' " \
	"'sif reused gid 0' 'sif link uid 0' 'sif link gid 0'"

static void every_kind_of_change_is_found(void)
{
	struct yard yard = yard_new(NODE());
	json_t *reverse;

	yard_run(yard, TREE "mkfs a 8M -b 1024 -d t; edit a " PREPARE "; variant a b " CHANGES
			    "; load a; load b --base a; blkctl import apart b.img; "
			    "TYPE=ext3 mkfs other 16M -b 4096 -d t; edit other " PREPARE "; load other");
	assert_string_equal(CTL_OK(yard.node, "diff", "a", "b", "--files"), expected);
	/* These share no blocks, and the second has another layout too. */
	assert_string_equal(CTL_OK(yard.node, "diff", "a", "apart", "--files"), expected);
	assert_string_equal(CTL_OK(yard.node, "diff", "other", "b", "--files"), expected);
	assert_string_equal(CTL_OK(yard.node, "diff", "a", "other", "--files"), "");
	assert_int_equal(
		json_array_size(json_at(CTL_JSON(yard.node, "diff", "a", "a", "--files"), "changes")), 0);
	reverse = CTL_JSON(yard.node, "diff", "b", "a", "--files");
	assert_string_equal(json_text_at(reverse, "changes.1.change"), "A");
	assert_string_equal(json_text_at(reverse, "changes.1.path"), "/becomes-file/f");
}

/* Here the inodes are in blocks that the disks share, and only a block of data or of attributes differs. */
static void a_change_is_found_even_if_no_inode_changed(void)
{
	struct yard yard = yard_new(NODE());

	yard_run(yard, "mkdir t; seq 100000 >t/large; seq 9000 >t/same; : >t/xattr; seq 200 >value; "
		       "mkfs a 8M -b 4096 -O ^metadata_csum -d t; edit a 'ea_set -f value xattr user.a'; "
		       "block=$(debugfs -R 'stat xattr' a.img | sed -n 's/^File ACL: \\([0-9]*\\).*/\\1/p'); "
		       "tr 7 8 <value >other; variant a b 'zap_block -f large -l 1 -p 33 140'; "
		       "variant a x 'ea_set -f other xattr user.a'; "
		       "dd if=x.img of=b.img bs=4K skip=$block seek=$block count=1 conv=notrunc status=none; "
		       "load a; load b --base a");
	assert_string_equal(CTL_OK(yard.node, "diff", "a", "b", "--files"), "M /large\nM /xattr\n");
}

static void stored_zeroes_equal_a_hole_and_inline_data_equals_a_block(void)
{
	struct yard yard = yard_new(NODE());

	yard_run(yard, "mkdir t; seq 5000 >t/f; seq 30 >t/small; echo x >t/tiny; mkfs a 4M -b 1024 -d t; "
		       "edit a 'zap_block -f f 3'; load a; echo y >t/tiny; "
		       "mkfs b 4M -b 1024 -I 256 -O inline_data -d t; edit b 'punch f 3 3'; load b");
	assert_string_equal(CTL_OK(yard.node, "diff", "a", "b", "--files"), "M /tiny\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_kind_of_change_is_found),
		rig_test(a_change_is_found_even_if_no_inode_changed),
		rig_test(stored_zeroes_equal_a_hole_and_inline_data_equals_a_block),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
