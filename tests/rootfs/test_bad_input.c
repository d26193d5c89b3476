/* Archives that are cut or damaged, or that ext4 cannot hold, are refused, with the cause. */
#include <string.h>
#include <tar.h>

#include "tests/rig/rig.h"
#include "tests/rootfs/build.h"

/* Returns the error's text, or NULL if the archive is accepted. */
static const char *add(const void *data, size_t len, bool is_layer)
{
	static struct err err;
	struct rootfs *rootfs = build_begin(0);
	struct reader in = reader_of(data, len);
	int rc = rootfs_add_tar(rootfs, &(struct tar_stream){ read_from_memory, &in, is_layer }, &err);

	rootfs_free(rootfs);
	return rc < 0 ? err.text : NULL;
}

static void a_plain_archive_is_refused_wherever_it_is_cut(void)
{
	static const char zeroes[1500];
	AUTO_BUF struct buf tar = { 0 };

	TAR_PUT(&tar, "folder", DIRTYPE);
	TAR_PUT(&tar, "global", 'g', .data = "13 comment=x\n");
	TAR_PUT(&tar, "pax", .data = "text", .mtime = "1.5");
	TAR_PUT(&tar, "looks-like-the-end", .data = zeroes, .len = sizeof(zeroes));
	tar_end(&tar);
	for (size_t len = 0; len < tar.len; len += len % 512 < 5 || len % 512 > 508 ? 1 : 56)
		assert_contains(add(tar.data, len, false) ?: rig_format("accepted %zu", len), "cut short");
	assert_null(add(tar.data, tar.len, false));
}

static void a_layer_may_end_after_any_whole_entry(void)
{
	AUTO_BUF struct buf tar = { 0 };

	TAR_PUT(&tar, "folder", DIRTYPE);
	TAR_PUT(&tar, "file", .data = "12\0\0", .len = 4);
	for (size_t len = 0; len <= tar.len; len += len % 512 < 5 || len % 512 > 508 ? 1 : 56) {
		bool is_whole = len == 0 || len == 512 || len >= 1024 + 4;

		if (is_whole != !add(tar.data, len, true))
			rig_fail("a layer of %zu bytes was misjudged", len);
	}
}

static void damage_between_entries_is_refused(void)
{
	AUTO_BUF struct buf tar = { 0 };

	TAR_PUT(&tar, "first");
	TAR_PUT(&tar, "second", .mtime = "1");
	TAR_PUT(&tar, "third");
	tar_end(&tar);
	tar.data[1024] = 'x';
	assert_contains(add(tar.data, tar.len, true), "damaged");
	tar.data[512] ^= 1;
	assert_contains(add(tar.data, tar.len, true), "damaged");
	memset(tar.data + 512, 0, 1024);
	assert_contains(add(tar.data, tar.len, false), "data follows the end of the archive");
}

static void impossible_entries_are_named(void)
{
	const char *too_long = rig_format("%04096d", 1);
	const struct {
		struct tar_entry entry;
		const char *message;
	} cases[] = {
		{ { "loop/file" }, "loop/file: its path leads through a loop of symlinks" },
		{ { "file/below" }, "its parent file is not a folder" },
		{ { "./", SYMTYPE, .target = "x" }, "the root must be a folder" },
		{ { "..", LNKTYPE, .target = "file" }, "the root must be a folder" },
		{ { "x", LNKTYPE, .target = "absent" }, "hard link to absent, which is no earlier file" },
		{ { "x", LNKTYPE, .target = "folder" }, "no earlier file" },
		{ { "folder/.wh.." }, "names no file" },
		{ { "folder/.wh..." }, "names no file" },
		{ { too_long + 4096 - 256 }, "a name in its path has more than 255 bytes" },
		{ { too_long }, "...: its path has more than 4095 bytes" },
		{ { "x", SYMTYPE, .target = too_long }, "target must have 1 to 4095 bytes" },
		{ { "x", SYMTYPE }, "target must have 1 to 4095 bytes" },
		{ { "x", .uid = UINT32_MAX }, "its owner or group" },
		{ { "x", CHRTYPE, .major = 4096 }, "device number" },
		{ { "x", .records = { { "SCHILY.xattr.user.a", too_long } } }, "xattrs do not fit" },
		{ { "x", .records = { { "SCHILY.xattr.system.posix_acl_access", "junk" } } },
		  "ACL is malformed" },
		{ { "x", .len = TIB }, "the contents are over 64 GiB" },
		{ { "x",
		    .records = { { "GNU.sparse.size", "17592186044416" }, { "GNU.sparse.map", "0,0" } } },
		  "smaller than 16 TiB" },
		{ { "x", .data = "12345678",
		    .records = { { "GNU.sparse.size", "9" }, { "GNU.sparse.map", "4,4,2,4" } } },
		  "overlap" },
		{ { "lost+found" }, "/lost+found must be a folder" },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		AUTO_BUF struct buf tar = { 0 };

		TAR_PUT(&tar, "loop", SYMTYPE, .target = "folder/../loop");
		TAR_PUT(&tar, "file");
		TAR_PUT(&tar, "folder", DIRTYPE);
		tar_put(&tar, &cases[i].entry);
		assert_contains(REFUSAL(&tar, .as_layers = true), cases[i].message);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_plain_archive_is_refused_wherever_it_is_cut),
		rig_test(a_layer_may_end_after_any_whole_entry),
		rig_test(damage_between_entries_is_refused),
		rig_test(impossible_entries_are_named),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
