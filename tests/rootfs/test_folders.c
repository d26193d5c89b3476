/* A folder, and the archives that GNU tar makes of it, give that folder's tree. */
#include <string.h>
#include <sys/xattr.h>

#include "base/file.h"
#include "tests/rig/process.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/rootfs/build.h"
#include "tests/rootfs/listing.h"

static const char *make_folder(void)
{
	static const char script[] =
		"cd \"$0\"; mkdir -p a/b empty; echo text >a/b/file; ln a/b/file hard; ln -s /etc/passwd "
		"link;"
		"ln -s .. a/up; mkfifo fifo; chmod 4711 hard; echo >.wh.plain; echo >\"$(printf "
		"'caf\\351')\";"
		"echo >a/$(printf %0200d 1); truncate -s 3M holes only-a-hole; echo middle >>holes;"
		"truncate -s 5M holes; find . -exec touch -h -d @1600000000 {} +";
	const char *folder = temp_dir();

	RUN_OK("sh", "-ec", script, folder);
	return folder;
}

/* The first line is the root's, which does not take the folder's owner or mode. */
static void assert_same_below_root(const char *raw_path, const char *folder)
{
	const char *listing = listing_of_image(raw_path, 0);

	assert_image_is_clean(raw_path);
	assert_string_equal(listing_line(listing, "/"), "/ 40755 0:0 @1600000000.000000000");
	assert_same_listing(strchr(listing, '\n'), strchr(listing_of_folder(folder, 0), '\n'));
}

static const char *build_from_gnu_tar(const char *folder, const char *const *options)
{
	const char *path = temp_path("tar");
	AUTO_BUF struct buf tar = { 0 };

	command_check((struct process_spec){
		.argv = list_join(list_join(LIST("tar", "-cf", path), options), LIST("-C", folder, ".")) });
	assert_int_equal(file_read(path, GIB, &tar, NULL), 0);
	return BUILD(&tar);
}

static void a_folder_is_copied_without_following_its_symlinks(void)
{
	const char *folder = make_folder(), *link = temp_path("link");

	assert_int_equal(setxattr(rig_format("%s/hard", folder), "user.note", "\0\1", 2, 0), 0);
	RUN_OK("ln", "-s", folder, link);
	assert_same_below_root(BUILD(.folder = link), folder);
	assert_contains(REFUSAL(.folder = "/nonexistent"), "cannot read the folder: No such file");
}

static void the_formats_of_gnu_tar_are_read(void)
{
	const char *folder = make_folder();

	assert_same_below_root(build_from_gnu_tar(folder, LIST("--format=gnu", "--sparse")), folder);
	assert_same_below_root(build_from_gnu_tar(folder, LIST("--format=pax", "--sparse")), folder);
	assert_same_below_root(build_from_gnu_tar(folder, LIST("--format=pax", "--sparse-version=0.0", "-S")),
			       folder);
}

static void acls_are_read_as_xattrs_and_as_text(void)
{
	/* user::rwx user:54321:rwx group::r-x mask::rwx other::--- */
	static const char acl[] = "\2\0\0\0"
				  "\1\0\7\0\xff\xff\xff\xff"
				  "\2\0\7\0\x31\xd4\0\0"
				  "\4\0\5\0\xff\xff\xff\xff"
				  "\x10\0\7\0\xff\xff\xff\xff"
				  "\x20\0\0\0\xff\xff\xff\xff";
	const char *folder = make_folder(), *shared = rig_format("%s/empty", folder);

	assert_int_equal(setxattr(shared, "system.posix_acl_access", acl, sizeof(acl) - 1, 0), 0);
	assert_int_equal(setxattr(shared, "system.posix_acl_default", acl, sizeof(acl) - 1, 0), 0);
	assert_same_below_root(BUILD(.folder = folder), folder);
	assert_same_below_root(build_from_gnu_tar(folder, LIST("--acls")), folder);
	assert_same_below_root(build_from_gnu_tar(folder, LIST("--acls", "--xattrs", "--xattrs-include=*")),
			       folder);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_folder_is_copied_without_following_its_symlinks),
		rig_test(the_formats_of_gnu_tar_are_read),
		rig_test(acls_are_read_as_xattrs_and_as_text),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
