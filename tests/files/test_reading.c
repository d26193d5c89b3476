/* ls, cat and cp on sound filesystems. */
#include <string.h>
#include <sys/stat.h>

#include "tests/files/yard.h"

#define DESCRIBE "find . -mindepth 1 ! -name lost+found -printf '%%p %%y %%m %%Ts %%l\\n' | sort"

static void a_copy_equals_the_tree_in_every_layout(void)
{
	static const char *const layouts[][2] = {
		{ "ext2", "-b 1024 -I 128" },
		{ "ext3", "-b 4096" },
		{ "ext4", "-b 4096 -O inline_data,64bit,metadata_csum" },
		{ "ext4", "-b 1024 -O meta_bg,^resize_inode,^flex_bg -g 1024" },
		{ "ext4", "-b 4096 -O bigalloc -C 16384" },
	};
	struct yard yard = yard_new(NODE());

	yard_run(yard, "mkdir -p t/a/b/c t/empty; cd t; : >nothing; echo tiny >a/tiny; seq 30 >a/b/small; "
		       "seq 120000 >a/b/c/large; ln a/b/small a/again; ln -s a/tiny short; "
		       "ln -s $(seq -s / 60) long; chmod 750 a/b; chmod 500 a/tiny; "
		       "for i in $(seq 9); do echo $i | dd of=pieces bs=64K seek=$i status=none; done; "
		       "for i in $(seq 90); do echo $i >a/a-rather-long-name-$i; done; "
		       "touch -h -d 2001-02-03 short a a/b/small");
	for (size_t i = 0; i < ARRAY_LEN(layouts); i++) {
		yard_run(yard,
			 "rm -rf out v.img; TYPE=%s mkfs v 16M -d t %s; blkctl import v%zu v.img; blkctl cp "
			 "v%zu:/ "
			 "out; "
			 "diff -r --no-dereference -x lost+found t out >&2; test out/a/again -ef "
			 "out/a/b/small",
			 layouts[i][0], layouts[i][1], i, i);
		assert_string_equal(yard_run(yard, "cd out; " DESCRIBE), yard_run(yard, "cd t; " DESCRIBE));
	}
	yard_run(yard,
		 "blkctl cat v0:/a/b/c/large | cmp - t/a/b/c/large; blkctl cat v2:pieces | cmp - t/pieces");
}

static struct yard small_root(void)
{
	struct yard yard = yard_new(NODE());

	yard_run(yard,
		 "mkdir -p t/etc t/usr/bin; cd t; echo guest >etc/hostname; echo run >usr/bin/su; "
		 "ln -s usr/bin bin; ln -s /etc/hostname usr/absolute; ln -s nowhere usr/dangling; "
		 "ln -s ../../../../etc/hostname usr/up; cd ..; mkfs v 4M -d t; "
		 "edit v 'sif usr/bin/su mode 0106755' 'sif usr/bin/su uid 70000' 'sif usr/bin/su gid 5' "
		 "'sif usr/bin/su mtime 20010203040506' 'cd usr/bin' 'mknod null c 1 3' 'mknod pipe p'; load "
		 "v");
	return yard;
}

static void ls_and_cat_follow_links_within_the_root(void)
{
	struct node *node = small_root().node;
	json_t *su = json_at(CTL_JSON(node, "ls", "v:/bin"), "entries.2");

	assert_string_equal(json_text_at(su, "path"), "/usr/bin/su");
	assert_string_equal(json_text_at(su, "mode"), "6755");
	assert_int_equal(json_integer_at(su, "uid"), 70000);
	assert_string_equal(CTL_OK(node, "ls", "v"), "bin\netc\nlost+found\nusr\n");
	assert_string_equal(CTL_OK(node, "ls", "v:usr", "--recursive"),
			    "/usr/absolute\n/usr/bin\n/usr/bin/null\n/usr/bin/pipe\n/usr/bin/su\n/usr/"
			    "dangling\n/usr/up\n");
	assert_string_equal(squeezed(CTL_OK(node, "ls", "v:/bin/su", "--long")),
			    "-rwsr-sr-x 70000 5 4 2001-02-03T04:05:06Z su\n");
	assert_contains(CTL_OK(node, "ls", "v:/bin", "--long"), " bin -> usr/bin\n");
	assert_string_equal(CTL_OK(node, "ls", "v:/usr/dangling"), "dangling\n");
	assert_string_equal(CTL_OK(node, "cat", "v:/usr/absolute"), "guest\n");
	assert_string_equal(CTL_OK(node, "cat", "v:/../bin/../up"), "guest\n");
	assert_string_equal(json_text_at(CTL_JSON(node, "cat", "v:/etc/hostname"), "content_base64"),
			    "Z3Vlc3QK");
	CTL_FAILS(node, "cannot find /usr/dangling in v: No such file", "cat", "v:/usr/dangling");
	CTL_FAILS(node, "Not a directory", "cat", "v:/etc/hostname/");
	CTL_FAILS(node, "/etc in v is a folder", "cat", "v:/etc");
	CTL_FAILS(node, "not a regular file", "cat", "v:/bin/null");
	expect_exit(CTL(node, "cat", "v"), 2, "write REF:PATH");
}

static void cp_makes_nothing_dangerous_and_follows_no_link_here(void)
{
	struct yard yard = small_root();
	struct output output = CTL(yard.node, "cp", "v:/bin", yard.dir, "--json");

	assert_int_equal(output.status, 0);
	assert_contains(output.out, "\"skipped\": 2");
	assert_contains(output.err, "left out /usr/bin/null");
	assert_string_equal(yard_run(yard, "ls bin; stat -c %%A bin/su | cut -c 1-4"), "su\n-rwx\n");
	CTL_FAILS(yard.node, "does not merge", "cp", "v:/bin", yard.dir);
	assert_string_equal(yard_run(yard, "cd bin; blkctl cp v:/etc/. .; ls -A"), "hostname\nsu\n");
	CTL_FAILS(yard.node, "/bin: File exists, and cp does not merge", "cp", "v:/", yard.dir);
	assert_false(path_exists(yard_path(yard, "etc")));
	CTL_FAILS(yard.node, "which cp does not copy", "cp", "v:/bin/null", yard.dir);
	expect_exit(CTL(yard.node, "cp", "file", "v:/etc"), 2, "cp copies only out of a disk");

	yard_run(yard,
		 "echo mine >victim; ln -s victim hostname; ln victim linked; blkctl cp v:/usr/up linked");
	CTL_FAILS(yard.node, "is not a regular file", "cp", "v:/etc/hostname", yard.dir);
	assert_string_equal(yard_run(yard, "cat victim linked; ls -A | grep -c blkctl || :"),
			    "mine\nguest\n0\n");
}

static void holes_stay_holes(void)
{
	struct yard yard = yard_new(NODE());
	struct stat status;

	yard_run(yard,
		 "mkdir t; echo start >t/sparse; : >t/reserved; "
		 "echo middle | dd of=t/sparse bs=1M seek=9000 status=none; mkfs v 4M -b 1024 -d t; "
		 "edit v 'sif sparse size 0x400000000' 'fallocate reserved 0 3' 'sif reserved size 4096' "
		 "'zap_block -f reserved -p 7 1'; load v; blkctl cp v:/sparse .; "
		 "blkctl cat v:/reserved >reserved; head -c 4096 /dev/zero | cmp - reserved");
	assert_int_equal(stat(yard_path(yard, "sparse"), &status), 0);
	assert_int_equal(status.st_size, 16 * GIB);
	assert_true(status.st_blocks < 4096);
	assert_string_equal(yard_run(yard, "dd if=sparse bs=1M skip=9000 count=1 status=none | head -c 7"),
			    "middle\n");
	CTL_FAILS(yard.node, "far more than its disk; use cp", "cat", "v:/sparse");
}

/* Each command is still writing to the pipe when its end comes. Those that end by a signal print nothing. */
static void a_closed_pipe_or_terminal_leaves_nothing(void)
{
	struct yard yard = yard_new(NODE());

	assert_string_equal(
		yard_run(yard,
			 "mkdir t tmp; seq 200000 >t/f; mkfs v 4M -d t; load v; export TMPDIR=$PWD/tmp; "
			 "run=\"env --default-signal blkctl --store $(blkctl status | sed -n 's/^Store: "
			 "*//p')\"; "
			 "{ $run cat v:/f 2>err || echo $? >status; } | head -n 1; cat status err; ls tmp; "
			 "mkfifo pipe; $run cat v:/f >pipe 2>err & exec 3<pipe; head -n 1 <&3; "
			 "kill -HUP $!; wait $! || echo $?; cat err; ls tmp"),
		"1\n141\n1\n129\n");
}

static void names_stay_text(void)
{
	static const char *const names[] = { "\033[2Jx",    "a\nD b",	     "a\\x0aD b",
					     "caf\xc3\xa9", "\xe2\x80\xaez", "\xff" };
	struct yard yard = yard_new(NODE());
	json_t *listing;

	yard_run(yard, "mkdir -p t/d");
	for (size_t i = 0; i < ARRAY_LEN(names); i++)
		temp_write(yard_path(yard, rig_format("t/d/%s", names[i])), "\033]0;x\a\\\t\xc3\xa9\n", 11);
	yard_run(yard, "mkfs v 4M -d t; load v; mkfs none 4M; load none; blkctl cp v:/d .; diff -r d t/d");
	assert_string_equal(CTL_OK(yard.node, "ls", "v:/d"),
			    "\\x1b[2Jx\na\\x0aD b\na\\\\x0aD b\ncaf\xc3\xa9\n\\xe2\\x80\\xaez\n\\xff\n");
	assert_contains(CTL_OK(yard.node, "diff", "none", "v", "--files"), "\nA /d/a\\x0aD b\n");
	listing = CTL_JSON(yard.node, "ls", "v:/d");
	assert_string_equal(json_text_at(listing, "entries.1.name"), names[1]);
	assert_string_equal(json_text_at(listing, "entries.5.name"), "\\xff");
	assert_string_equal(json_text_at(listing, "entries.5.path_hex"), "2f642fff");
	assert_string_equal(CTL_OK(yard.node, "cat", "v:/d/\xff"), "\033]0;x\a\\\t\xc3\xa9\n");
	assert_string_equal(yard_run(yard, "script -qec 'blkctl cat v:/d/caf\xc3\xa9' /dev/null"),
			    "\\x1b]0;x\\x07\\\t\xc3\xa9\r\n");
	CTL_FAILS(yard.node, "cannot find /\\x1b\\xfe in v", "cat", "v:/\033\xfe");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_copy_equals_the_tree_in_every_layout),
		rig_test(ls_and_cat_follow_links_within_the_root),
		rig_test(cp_makes_nothing_dangerous_and_follows_no_link_here),
		rig_test(holes_stay_holes),
		rig_test(a_closed_pipe_or_terminal_leaves_nothing),
		rig_test(names_stay_text),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
