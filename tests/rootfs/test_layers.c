/* Layers give the tree that umoci unpacks from them. */
#include <tar.h>

#include "tests/rig/prng.h"
#include "tests/rig/process.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/rootfs/build.h"
#include "tests/rootfs/listing.h"

/* cap_net_raw, permitted and effective. */
static const char capability[20] = { 1, 0, 0, 2, 0, 0x20 };
/* user::rw- user:7:rwx group::r-- mask::rwx other::--- */
static const char acl[] = "\2\0\0\0"
			  "\1\0\6\0\xff\xff\xff\xff"
			  "\2\0\7\0\7\0\0\0"
			  "\4\0\4\0\xff\xff\xff\xff"
			  "\x10\0\7\0\xff\xff\xff\xff"
			  "\x20\0\0\0\xff\xff\xff\xff";

/* Ends and frees the layers. Returns the listing of their filesystem. */
static const char *compare_with_umoci(struct buf *layers, size_t count, unsigned flags)
{
	const char *layout = temp_path("layout"), *image = rig_format("%s:tag", layout), *raw_path;

	RUN_OK("umoci", "init", "--layout", layout);
	RUN_OK("umoci", "new", "--image", image);
	for (size_t i = 0; i < count; i++) {
		const char *path = temp_path_of_test("layer.tar");

		tar_end(&layers[i]);
		temp_write(path, layers[i].data, layers[i].len);
		RUN_OK("umoci", "raw", "add-layer", "--image", image, path);
	}
	raw_path = BUILD(layers, count, .as_layers = true);
	for (size_t i = 0; i < count; i++)
		buf_free(&layers[i]);
	assert_image_equals_umoci(raw_path, image, flags);
	return listing_of_image(raw_path, 0);
}

static void every_type_of_file_keeps_its_attributes(void)
{
	struct buf tar = { 0 };
	const char *listing;

	TAR_PUT(&tar, "./", DIRTYPE, 0751, .uid = 3, .gid = 4);
	TAR_PUT(&tar, "tmp/", DIRTYPE, 01777);
	TAR_PUT(&tar, "su", .mode = 06755, .data = "su", .uid = 4000000000, .gid = 70000);
	TAR_PUT(&tar, "empty", .mtime = "1234.000000567");
	TAR_PUT(&tar, "old", .mtime = "-86400");
	TAR_PUT(&tar, "after-2038", .mtime = "5000000000.5");
	TAR_PUT(&tar, "null", CHRTYPE, 0666, .major = 1, .minor = 3);
	TAR_PUT(&tar, "disk", BLKTYPE, 0660, .major = 259, .minor = 70000, .gid = 6);
	TAR_PUT(&tar, "fifo", FIFOTYPE);
	for (int len = 58; len <= 61; len++)
		TAR_PUT(&tar, rig_format("link%d", len), SYMTYPE, .target = rig_format("%0*d", len, 1),
			.uid = 9);
	TAR_PUT(&tar, "longest-link", SYMTYPE, .target = rig_format("%04095d", 1));
	TAR_PUT(&tar, rig_format("tmp/%0255d", 1), .data = "longest name");
	TAR_PUT(&tar, "latin-\xe9\xff", .data = "not UTF-8");
	TAR_PUT(&tar, "e\xcc\x81", .data = "decomposed");
	TAR_PUT(&tar, "\xc3\xa9", SYMTYPE, .target = "e\xcc\x81");
	TAR_PUT(&tar, "._resource", .data = "an ordinary file");
	listing = compare_with_umoci(&tar, 1, 0);
	assert_string_equal(listing_line(listing, "/disk"),
			    "/disk 60660 0:6 @1700000000.000000000 names=1 device=259,70000");
	assert_contains(listing_line(listing, "/su"), " 106755 4000000000:70000 ");
}

static void xattrs_and_acls_are_kept(void)
{
	struct buf layers[2] = { 0 };
	const char *listing;

	TAR_PUT(layers, "ping", .data = "ping", .uid = 1,
		.records = { { "SCHILY.xattr.security.capability", capability, sizeof(capability) } });
	TAR_PUT(layers, "many",
		.records = { { "SCHILY.xattr.user.b", rig_format("%03000d", 1) },
			     { "SCHILY.xattr.user.a", "\0\n=\xff", 4 },
			     { "SCHILY.xattr.trusted.c", "c" },
			     { "SCHILY.xattr.com.apple.quarantine", "unknown to Linux" } });
	TAR_PUT(layers, "labelled", .records = { { "SCHILY.xattr.security.selinux", "builder_t" } });
	TAR_PUT(layers, "link", SYMTYPE, .target = "ping",
		.records = { { "SCHILY.xattr.trusted.big", rig_format("%0500d", 1) } });
	TAR_PUT(layers, "shared", DIRTYPE,
		.records = { { "SCHILY.xattr.system.posix_acl_default", acl, sizeof(acl) - 1 } });
	TAR_PUT(layers, "private", .mode = 0670,
		.records = { { "SCHILY.xattr.system.posix_acl_access", acl, sizeof(acl) - 1 } });
	TAR_PUT(layers, "again", DIRTYPE, .records = { { "SCHILY.xattr.user.old", "1" } });
	TAR_PUT(layers + 1, "again", DIRTYPE, .records = { { "SCHILY.xattr.user.new", "2" } });
	listing = compare_with_umoci(layers, 2, 0);
	assert_contains(listing_line(listing, "/ping"), " security.capability=0100000200200000");
	assert_contains(listing_line(listing, "/private"), " system.posix_acl_access=02000000");
}

static void whiteouts_remove_only_what_earlier_layers_wrote(void)
{
	static const char *const old[] = { "gone",	   "tree/a/b", "first/old",  "last/old",
					   "last/sub/old", "both/old", "file/child", "kept" };
	struct buf layers[2] = { 0 };
	const char *listing;

	for (size_t i = 0; i < ARRAY_LEN(old); i++)
		TAR_PUT(layers, old[i], .data = old[i]);
	TAR_PUT(layers, "folder", .data = "a file for now");
	TAR_PUT(layers + 1, ".wh.gone");
	TAR_PUT(layers + 1, "./.wh.tree");
	TAR_PUT(layers + 1, ".wh.absent");
	TAR_PUT(layers + 1, "nowhere/.wh.absent");
	TAR_PUT(layers + 1, "first/.wh..wh..opq");
	TAR_PUT(layers + 1, "first/new");
	TAR_PUT(layers + 1, "last/sub/new");
	TAR_PUT(layers + 1, "last/.wh..wh..opq");
	TAR_PUT(layers + 1, "both/new");
	TAR_PUT(layers + 1, ".wh.both");
	TAR_PUT(layers + 1, "file", .data = "was a folder");
	TAR_PUT(layers + 1, "file/.wh.child");
	TAR_PUT(layers + 1, "folder", DIRTYPE);
	TAR_PUT(layers + 1, "folder/child");
	listing = compare_with_umoci(layers, 2, LISTING_NO_FOLDER_TIMES);
	assert_string_equal(listing_line(listing, "/last/sub/old"), "");
	assert_contains(listing, "\n/last/sub/new ");
}

static void hard_links_outlive_their_first_name(void)
{
	struct buf layers[3] = { 0 };
	const char *listing;

	TAR_PUT(layers, "a", .data = "first", .uid = 5);
	TAR_PUT(layers, "b", LNKTYPE, 0600, "a");
	TAR_PUT(layers, "link", SYMTYPE, .target = "a");
	TAR_PUT(layers + 1, "c", LNKTYPE, .target = "/./b");
	TAR_PUT(layers + 1, "second-link", LNKTYPE, .target = "link");
	TAR_PUT(layers + 1, "d", LNKTYPE, .target = "../a");
	TAR_PUT(layers + 2, ".wh.a");
	TAR_PUT(layers + 2, "b", .data = "second");
	listing = compare_with_umoci(layers, 3, 0);
	assert_contains(listing_line(listing, "/c"), " 100644 5:0 @1700000000.000000000 names=2 size=5 ");
}

static void paths_stay_inside_the_root(void)
{
	const char *outside = temp_dir(), *listing;
	struct buf layers[2] = { 0 };

	TAR_PUT(layers, "usr/lib/old");
	TAR_PUT(layers, "lib", SYMTYPE, .target = "usr/lib");
	TAR_PUT(layers, "usr/up", SYMTYPE, .target = "../../../..");
	TAR_PUT(layers, "out", SYMTYPE, .target = outside);
	TAR_PUT(layers, "odd", SYMTYPE, .target = "absent/../lib/./");
	TAR_PUT(layers, "replaced", SYMTYPE, .target = "usr");
	TAR_PUT(layers + 1, "lib/libc.so");
	TAR_PUT(layers + 1, "lib/.wh.old");
	TAR_PUT(layers + 1, "lib/../beside-the-link");
	TAR_PUT(layers + 1, "usr/up/top");
	TAR_PUT(layers + 1, "out/escaped");
	TAR_PUT(layers + 1, "odd/deep/er");
	TAR_PUT(layers + 1, "../../dots");
	TAR_PUT(layers + 1, rig_format("%s/absolute", outside));
	TAR_PUT(layers + 1, "hard", LNKTYPE, .target = "lib/libc.so");
	TAR_PUT(layers + 1, "replaced/", DIRTYPE);
	listing = compare_with_umoci(layers, 2, LISTING_NO_FOLDER_TIMES);
	assert_contains(listing, rig_format("\n%s/escaped ", outside));
	assert_string_equal(RUN_OK("ls", "-A", outside), "");
}

static void data_with_holes_is_kept(void)
{
	enum {
		LEN = 6 * MIB + 5
	};
	uint8_t *data = rig_keep(mem_zalloc(1, LEN));
	struct prng prng = { 1 };
	struct buf tar = { 0 };

	/* Enough runs for two blocks of extents. */
	for (size_t at = 4 * KIB; at + 100 < LEN; at += 8 * KIB)
		prng_fill(&prng, data + at + prng_below(&prng, 2000), 100);
	TAR_PUT(&tar, "stripes", .data = data, .len = LEN);
	prng_fill(&prng, data, LEN);
	for (size_t len = 4095; len <= 4097; len++)
		TAR_PUT(&tar, rig_format("%zu", len), .data = data, .len = len);
	TAR_PUT(&tar, "solid", .data = data, .len = LEN);
	TAR_PUT(&tar, "sparse", .data = data, .len = 1536,
		.records = { { "GNU.sparse.size", "3000000" },
			     { "GNU.sparse.numblocks", "3" },
			     { "GNU.sparse.map", "512,512,3584,512,1048576,512" } });
	compare_with_umoci(&tar, 1, 0);
}

/* Names of one letter are folders or nothing, so that every path can be made. */
static void put_random_entry(struct buf *tar, struct prng *prng, unsigned serial)
{
	const char *folder = ".";
	char letter = (char)('a' + prng_below(prng, 3));

	for (uint64_t depth = prng_below(prng, 4); depth > 0; depth--)
		folder = rig_format("%s/%c", folder, (char)('a' + prng_below(prng, 3)));
	switch (prng_below(prng, 12)) {
	case 0:
		TAR_PUT(tar, rig_format("%s/.wh..wh..opq", folder));
		break;
	case 1:
		TAR_PUT(tar, rig_format("%s/.wh.%c", folder, letter));
		break;
	case 2:
		TAR_PUT(tar, rig_format("%s/.wh.%c.x", folder, letter));
		break;
	case 3:
	case 4:
		TAR_PUT(tar, folder, DIRTYPE, 0700 + serial % 64, .uid = serial);
		break;
	case 5:
		TAR_PUT(tar, rig_format("%s/%c.x", folder, letter), DIRTYPE, .uid = serial);
		break;
	default:
		TAR_PUT(tar, rig_format("%s/%c.x", folder, letter), .data = rig_format("%u", serial));
	}
}

static void random_layers_agree(void)
{
	for (uint64_t seed = 1; seed <= rig_setting("SEEDS", 4); seed++) {
		struct prng prng = { seed };
		struct buf layers[4] = { 0 };

		for (unsigned i = 0; i < 160; i++)
			put_random_entry(&layers[i < 100 ? 0 : 1 + i % 3], &prng, i);
		compare_with_umoci(layers, ARRAY_LEN(layers), LISTING_NO_FOLDER_TIMES);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_type_of_file_keeps_its_attributes),
		rig_test(xattrs_and_acls_are_kept),
		rig_test(whiteouts_remove_only_what_earlier_layers_wrote),
		rig_test(hard_links_outlive_their_first_name),
		rig_test(paths_stay_inside_the_root),
		rig_test(data_with_holes_is_kept),
		rig_test(random_layers_agree),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
