/* The filesystem's size, its layout, and the bytes that do not depend on who made it. */
#include <ext2fs/ext2fs.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checksum.h"
#include "tests/rig/prng.h"
#include "tests/rig/process.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/rootfs/build.h"
#include "tests/rootfs/listing.h"

#define BLOCK 4096

static void put_files(struct buf *tar, const char *folder, unsigned count, size_t max_len)
{
	AUTO_FREE void *data = mem_alloc(max_len);
	struct prng prng = { count };

	for (unsigned i = 0; i < count; i++) {
		AUTO_FREE char *path = str_format("%s/%u/file-%u", folder, i / 20, i);
		size_t len = 1 + prng_below(&prng, max_len);

		prng_fill(&prng, data, len);
		TAR_PUT(tar, path, .data = data, .len = len);
	}
}

struct block {
	uint64_t index, sum;
};

struct blocks {
	VEC(struct block) list;
};

/* Lists the blocks that are not all zeroes. The list is kept until exit. */
static struct blocks blocks_of(const char *raw_path)
{
	AUTO_CLOSE int fd = open(raw_path, O_RDONLY | O_CLOEXEC);
	struct blocks blocks = { 0 };
	uint8_t data[BLOCK];

	for (off_t at = 0; (at = lseek(fd, at, SEEK_DATA)) >= 0; at += BLOCK) {
		assert_int_equal(pread(fd, data, BLOCK, at), BLOCK);
		if (!mem_is_zero(data, BLOCK))
			vec_push(&blocks.list, (struct block){ (uint64_t)at / BLOCK, checksum(data, BLOCK) });
	}
	rig_keep(blocks.list.items);
	return blocks;
}

/* Counts the blocks of `changed` that `base` does not have at the same place. */
static size_t count_new_blocks(struct blocks base, struct blocks changed)
{
	size_t count = 0, at = 0;

	for (size_t i = 0; i < changed.list.len; i++) {
		while (at + 1 < base.list.len && base.list.items[at].index < changed.list.items[i].index)
			at++;
		count += memcmp(&base.list.items[at], &changed.list.items[i], sizeof(struct block)) != 0;
	}
	return count;
}

static struct ext2_super_block superblock_of(const char *raw_path)
{
	AUTO_CLOSE int fd = open(raw_path, O_RDONLY | O_CLOEXEC);
	struct ext2_super_block super;

	assert_int_equal(pread(fd, &super, sizeof(super), SUPERBLOCK_OFFSET), sizeof(super));
	return super;
}

static void the_same_input_gives_the_same_bytes(void)
{
	AUTO_BUF struct buf tar = { 0 };
	const char *first, *other;
	time_t built;

	put_files(&tar, "usr", 300, 5000);
	tar_end(&tar);
	first = BUILD(&tar);
	built = time(NULL);
	WAIT_UNTIL(time(NULL) > built);
	assert_int_equal(count_new_blocks(blocks_of(first), blocks_of(BUILD(&tar))), 0);
	tar.data[512] ^= 1;
	other = BUILD(&tar);
	assert_memory_not_equal(superblock_of(first).s_uuid, superblock_of(other).s_uuid, 16);
}

static void the_default_size_leaves_room_and_costs_little(void)
{
	AUTO_BUF struct buf tar = { 0 };
	const char *raw_path, *groups;
	struct ext2_super_block super;
	struct stat file;

	tar_end(&tar);
	raw_path = BUILD(&tar);
	super = superblock_of(raw_path);
	assert_image_is_clean(raw_path);
	assert_in_range(super.s_free_blocks_count, 16 * GIB / BLOCK, 17 * GIB / BLOCK);
	assert_true(super.s_free_inodes_count >= 1000000 && ext2fs_has_feature_journal(&super));
	assert_int_equal(stat(raw_path, &file), 0);
	assert_true(file.st_blocks * 512 < 512 * (off_t)KIB);
	groups = RUN_OK("sh", "-c", "dumpe2fs \"$0\" | grep -c '^Group.*ITABLE_ZEROED'", raw_path);
	assert_int_equal(atoi(groups), super.s_inodes_count / super.s_inodes_per_group);
}

static void metadata_is_compact_and_a_second_image_shares_it(void)
{
	struct buf layers[2] = { 0 };
	struct blocks base;
	size_t runs = 1;

	put_files(layers, "usr", 3000, 9000);
	put_files(layers + 1, "usr/7/app", 10, 100);
	base = blocks_of(BUILD(layers, .as_layers = true));
	for (size_t i = 1; i < base.list.len; i++)
		runs += base.list.items[i].index != base.list.items[i - 1].index + 1;
	/*
	 * Ten are backups of the superblock. The others are bitmaps, inodes, folders with the journal, and
	 * data.
	 */
	assert_in_range(runs, 1, 10 + 7);
	/* Each of the eleven superblocks differs too, with its three blocks of descriptors. */
	assert_in_range(count_new_blocks(base, blocks_of(BUILD(layers, 2, .as_layers = true))), 10,
			10 + 4 * 11 + 12);
	buf_free(&layers[0]);
	buf_free(&layers[1]);
}

static void check_advised_size(const struct buf *layers, size_t count, uint64_t size_bytes)
{
	const char *message = REFUSAL(layers, count, .as_layers = true, .size_bytes = size_bytes);
	uint64_t advised_bytes;

	assert_contains(message, "is too small: the files need --size ");
	advised_bytes = strtoull(strrchr(message, ' '), NULL, 10) * MIB;
	assert_image_is_clean(BUILD(layers, count, .as_layers = true, .size_bytes = advised_bytes));
	if (advised_bytes > MIB)
		REFUSAL(layers, count, .as_layers = true, .size_bytes = advised_bytes - MIB);
}

static void a_size_that_is_too_small_is_told_what_would_do(void)
{
	struct buf layers[2] = { 0 };
	AUTO_BUF struct buf empty_files = { 0 };

	check_advised_size(layers, 1, 512);
	put_files(layers, "usr", 100, 200000);
	check_advised_size(layers, 1, MIB);
	check_advised_size(layers, 1, 12 * MIB);
	TAR_PUT(layers + 1, ".wh.usr");
	check_advised_size(layers, 2, MIB);
	for (unsigned i = 0; i < 5000; i++)
		TAR_PUT(&empty_files, rig_format("%u", i));
	check_advised_size(&empty_files, 1, MIB);
	buf_free(&layers[0]);
	buf_free(&layers[1]);
}

static void odd_sizes_give_sound_filesystems(void)
{
	static const uint64_t sizes[] = {
		MIB,	   8 * MIB - 512,   8 * MIB,	      128 * MIB, 128 * MIB + BLOCK,
		131 * MIB, 384 * MIB + 512, 1154 * MIB + 512, 300 * GIB
	};
	AUTO_BUF struct buf tar = { 0 };
	struct stat file;

	put_files(&tar, "usr", 30, 5000);
	for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
		const char *raw_path = BUILD(&tar, .as_layers = true, .size_bytes = sizes[i]);

		assert_image_is_clean(raw_path);
		assert_int_equal(stat(raw_path, &file), 0);
		assert_int_equal(file.st_size, sizes[i]);
	}
}

/* These counts lie around one full block and one full index. */
static void large_folders_are_indexed(void)
{
	static const struct {
		unsigned count;
		int name_len;
	} folders[] = { { 338, 4 }, { 339, 4 }, { 15 * 507, 255 }, { 15 * 507 + 1, 255 }, { 20000, 250 } };
	AUTO_BUF struct buf tar = { 0 };
	const char *raw_path;

	for (size_t i = 0; i < ARRAY_LEN(folders); i++)
		for (unsigned file = 0; file < folders[i].count; file++) {
			AUTO_FREE char *path = str_format("%zu/%0*u", i, folders[i].name_len, file);

			TAR_PUT(&tar, path);
		}
	raw_path = BUILD(&tar, .as_layers = true);
	assert_image_is_clean(raw_path);
	assert_contains(RUN_OK("debugfs", "-R", "stat /0", raw_path), "Size: 4096\n");
	assert_contains(RUN_OK("debugfs", "-R", "htree /2", raw_path), "Indirect levels: 0");
	assert_contains(RUN_OK("debugfs", "-R", "htree /3", raw_path), "Indirect levels: 1");
}

static bool read_at(void *arg, uint64_t offset_bytes, void *out, size_t len)
{
	return pread(*(int *)arg, out, len, (off_t)offset_bytes) == (ssize_t)len;
}

static void the_config_survives_e2fsck(void)
{
	AUTO_IMAGE_CONFIG struct image_config config = { .user = str_dup("app") }, loaded = { 0 };
	AUTO_BUF struct buf tar = { 0 };
	AUTO_CLOSE int fd = -1;
	const char *raw_path;

	tar_end(&tar);
	vec_push(&config.env, str_format("LONG=%0100000d", 1));
	raw_path = BUILD(&tar, .config = &config);
	assert_image_is_clean(raw_path);
	assert_in_range(RUN("e2fsck", "-fyD", raw_path).status, 0, 1);
	assert_contains(RUN_OK("debugfs", "-R", "stat <5>", raw_path), "Blockcount: 200");
	fd = open(raw_path, O_RDONLY | O_CLOEXEC);
	assert_true(image_config_load(read_at, &fd, &loaded));
	assert_string_equal(loaded.user, "app");
	assert_string_equal(loaded.env.items[0], config.env.items[0]);
	vec_push(&config.env, str_format("LONGER=%0200000d", 1));
	assert_contains(REFUSAL(&tar, .config = &config), "more than 256 KiB");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_same_input_gives_the_same_bytes),
		rig_test(the_default_size_leaves_room_and_costs_little),
		rig_test(metadata_is_compact_and_a_second_image_shares_it),
		rig_test(a_size_that_is_too_small_is_told_what_would_do),
		rig_test(odd_sizes_give_sound_filesystems),
		rig_test(large_folders_are_indexed),
		rig_test(the_config_survives_e2fsck),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
