/* Archives that are built to exhaust time, memory or scratch space stop at the limits. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <tar.h>
#include <unistd.h>

#include "tests/rig/rig.h"
#include "tests/rootfs/build.h"
#include "tests/rootfs/listing.h"

/* An archive without an end: `head`, and then `body` again and again. */
struct bomb {
	struct buf head, body;
	uint64_t read_bytes, fails_after_bytes;
	uint64_t scratch_bytes; /* the most that the spool has taken */
};

static uint64_t spool_bytes(void)
{
	for (int fd = 0; fd < 64; fd++) {
		char link[32], target[256] = "";
		struct stat file;

		snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
		if (readlink(link, target, sizeof(target) - 1) > 0 && strstr(target, "/spool") &&
		    !fstat(fd, &file))
			return (uint64_t)file.st_blocks * 512;
	}
	rig_fail("there is no spool");
}

static ssize_t read_bomb(void *arg, void *out, size_t len, struct err *err)
{
	struct bomb *bomb = arg;

	if (bomb->fails_after_bytes && bomb->read_bytes >= bomb->fails_after_bytes)
		return err_set(err, -EBADMSG, "the digest is wrong");
	for (size_t done = 0, piece; done < len; done += piece, bomb->read_bytes += piece) {
		bool in_head = bomb->read_bytes < bomb->head.len;
		const struct buf *part = in_head ? &bomb->head : &bomb->body;
		size_t at = in_head ? bomb->read_bytes : (bomb->read_bytes - bomb->head.len) % part->len;

		piece = MIN(len - done, part->len - at);
		memcpy((char *)out + done, part->data + at, piece);
	}
	bomb->scratch_bytes = MAX(bomb->scratch_bytes, spool_bytes());
	return (ssize_t)len;
}

/* Frees the bomb's buffers, and returns the error's text. */
static const char *set_off(struct bomb *bomb, uint64_t size_bytes)
{
	struct rootfs *rootfs = build_begin(size_bytes);
	struct err err;

	assert_true(rootfs_add_tar(rootfs, &(struct tar_stream){ read_bomb, bomb, true }, &err) < 0);
	rootfs_free(rootfs);
	buf_free(&bomb->head);
	buf_free(&bomb->body);
	return rig_format("%s", err.text);
}

static void the_error_of_a_stream_is_passed_on(void)
{
	struct bomb within = { .fails_after_bytes = MIB }, after = { .fails_after_bytes = MIB };

	TAR_PUT(&within.body, "file", .data = "text");
	assert_contains(set_off(&within, 0), "the digest is wrong");
	TAR_PUT(&after.head, "file");
	tar_end(&after.body);
	assert_string_equal(set_off(&after, 0), "the digest is wrong");
}

static void endless_zeroes_stop_early(void)
{
	struct bomb file = { 0 }, padding = { 0 };

	TAR_PUT(&file.head, "zeroes", .len = TIB);
	tar_end(&file.body);
	assert_contains(set_off(&file, GIB), "zeroes: --size 1 GiB is too small");
	assert_true(file.read_bytes <= MIB);
	tar_end(&padding.body);
	assert_contains(set_off(&padding, GIB), "more than 16 MiB follow the end");
}

static void a_file_on_disk_may_be_larger_than_any_layer(void)
{
	struct bomb file = { .fails_after_bytes = MIB };
	struct rootfs *rootfs = build_begin(0);
	struct err err;

	TAR_PUT(&file.head, "large", .len = TIB);
	tar_end(&file.body);
	assert_int_equal(
		rootfs_add_tar(rootfs, &(struct tar_stream){ read_bomb, &file, .is_on_disk = true }, &err),
		-EBADMSG);
	rootfs_free(rootfs);
	file.read_bytes = 0;
	assert_contains(set_off(&file, 0), "the contents are over 64 GiB");
}

static void scratch_space_stays_within_the_size(void)
{
	struct bomb large = { 0 }, replaced = { .fails_after_bytes = 32 * MIB };

	TAR_PUT(&large.head, "large", .len = 1000 * MIB);
	buf_printf(&large.body, "%065536d", 1);
	large.fails_after_bytes = 64 * MIB;
	set_off(&large, 8 * MIB);
	assert_in_range(large.scratch_bytes, 7 * MIB, 8 * MIB + 64 * KIB);
	TAR_PUT(&replaced.body, "again", .data = rig_format("%0100000d", 1));
	set_off(&replaced, 8 * MIB);
	assert_true(replaced.scratch_bytes <= MIB);
}

static void endless_data_stops_at_the_size(void)
{
	struct bomb bomb = { 0 };

	TAR_PUT(&bomb.body, "again", .data = rig_keep(mem_zalloc(1, 4 * MIB)), .len = 4 * MIB);
	assert_contains(set_off(&bomb, 8 * MIB), "--size 8 MiB is too small");
	assert_true(bomb.read_bytes < GIB + 17 * MIB);
}

static void an_endless_header_is_refused(void)
{
	struct bomb bomb = { 0 };

	TAR_PUT(&bomb.head, "sparse", .len = TIB,
		.records = { { "GNU.sparse.major", "1" }, { "GNU.sparse.minor", "0" } });
	buf_printf(&bomb.head, "99999999999\n");
	buf_printf(&bomb.body, "%063d\n", 1);
	assert_contains(set_off(&bomb, 0), "a header of more than 8 MiB");
}

static char *repeat(const char *text, size_t count)
{
	struct buf out = { 0 };

	while (count--)
		buf_printf(&out, "%s", text);
	return rig_keep(out.data);
}

static void endless_entries_are_refused(void)
{
	struct bomb parents = { 0 }, xattrs = { 0 }, symlinks = { 0 };

	TAR_PUT(&parents.body, repeat("a/", 2000));
	TAR_PUT(&parents.body, "a");
	TAR_PUT(&parents.body, "a", DIRTYPE);
	assert_contains(set_off(&parents, 0), "more than 2000000 entries");
	TAR_PUT(&xattrs.body, "a", .records = { { "SCHILY.xattr.user.a", repeat("a", 4000) } });
	assert_contains(set_off(&xattrs, 0), "take more than 256 MiB");
	TAR_PUT(&symlinks.head, "far", SYMTYPE, .target = repeat("/", 4000));
	TAR_PUT(&symlinks.body, rig_format("%sfile", repeat("far/", 40)));
	assert_contains(set_off(&symlinks, 0), "more than 64 MiB of symlinks");
}

static void symlinks_cannot_deepen_the_tree_without_end(void)
{
	AUTO_BUF struct buf tar = { 0 };

	TAR_PUT(&tar, "deep", SYMTYPE, .target = repeat("a/", 2000));
	TAR_PUT(&tar, rig_format("deep/%sfile", repeat("b/", 47)));
	assert_image_is_clean(BUILD(&tar, .as_layers = true));
	TAR_PUT(&tar, rig_format("deep/%sfile", repeat("b/", 48)));
	assert_contains(REFUSAL(&tar, .as_layers = true), "more than 2048 folders deep");
}

static void a_huge_sparse_file_takes_no_room(void)
{
	AUTO_BUF struct buf tar = { 0 };

	TAR_PUT(&tar, "lastlog", .data = "last",
		.records = { { "GNU.sparse.size", "17592186040320" },
			     { "GNU.sparse.map", "17592186040316,4" } });
	assert_image_is_clean(BUILD(&tar, .as_layers = true, .size_bytes = 8 * MIB));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_error_of_a_stream_is_passed_on),
		rig_test(endless_zeroes_stop_early),
		rig_test(a_file_on_disk_may_be_larger_than_any_layer),
		rig_test(scratch_space_stays_within_the_size),
		rig_test(endless_data_stops_at_the_size),
		rig_test(an_endless_header_is_refused),
		rig_test(endless_entries_are_refused),
		rig_test(symlinks_cannot_deepen_the_tree_without_end),
		rig_test(a_huge_sparse_file_takes_no_room),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
