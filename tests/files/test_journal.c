/* Replaying journals that debugfs has written, in each of their formats. long_guest.c has Linux's own. */
#include <endian.h>
#include <string.h>
#include <sys/types.h>

#include <ext2fs/ext2fs.h>

#include "tests/files/yard.h"
#include "tools/blkctl/files/confined/journal.h"

enum {
	BLOCK = 1024,
	/* Offsets in the journal's superblock. */
	SUPER_START = 28,
	SUPER_INCOMPAT = 40,
	SUPER_FAST_BLOCKS = 84,
	SUPER_CHECKSUM = 252,
	/* In the log that make_log writes. */
	SECOND_COMMIT = 9,
	LAST_DESCRIPTOR = 12,
	LAST_COMMIT = 14,
};

static const struct format {
	const char *features, *options;
} formats[] = {
	{ "metadata_csum,64bit", "-c -v 3" }, { "metadata_csum,^64bit", "-c -v 3" },
	{ "metadata_csum,64bit", "-c -v 2" }, { "metadata_csum,^64bit", "-c -v 2" },
	{ "^metadata_csum,64bit", "" },	      { "^metadata_csum,^64bit", "" },
	{ "^metadata_csum,^64bit", "-c" },
};

struct log {
	uint8_t *bytes;
	uint32_t block_count;
	unsigned read_count;
};

/*
 * Four transactions: blocks 300 to 302 as a, b and c; 301 and 303 as d and one that must be escaped; a revoke
 * of 300 and 302; and 302 again as e.
 */
static struct log make_log(struct yard yard, const struct format *format)
{
	struct log log = { 0 };
	size_t len;

	yard_run(
		yard,
		"fill() { for c; do head -c 1024 /dev/zero | tr '\\0' $c; done; }; fill a b c >1; fill e >3; "
		"{ fill d; printf '\\300\\073\\071\\230'; fill m; } >2; mkfs j 4M -b 1024 -O %s; "
		"edit j 'jo %s' 'jw -b 300,301,302 1' 'jw -b 301,303 2' 'jw -r 300,302' 'jw -b 302 3' jc "
		"'dump <8> log'",
		format->features, format->options);
	log.bytes = (uint8_t *)temp_read(yard_path(yard, "log"), &len);
	log.block_count = (uint32_t)(len / BLOCK);
	return log;
}

static void read_log(void *arg, uint32_t block, uint8_t *out)
{
	struct log *log = arg;

	assert_true(block < log->block_count);
	log->read_count++;
	memcpy(out, log->bytes + block * BLOCK, BLOCK);
}

static void want_log(void *arg, uint32_t block)
{
	assert_true(block < ((struct log *)arg)->block_count);
}

/* Returns the error, or the last byte of blocks 300 to 303: - if there is no copy, and ! for a bad one. */
static const char *replay(struct log *log)
{
	const struct journal_source source = { BLOCK, log->block_count, read_log, want_log, log };
	char *result = rig_format("----+");
	struct journal journal;
	uint8_t block[BLOCK];
	struct err err;

	if (journal_replay(&source, &journal, &err) < 0) {
		free(journal.copies.items);
		return rig_format("%s", err.text);
	}
	for (unsigned i = 0; i < 4; i++) {
		const struct journal_copy *copy = journal_find(&journal, 300 + i);

		if (!copy || copy->fs_block != 300 + i)
			continue;
		result[i] = (char)(journal_read(&journal, copy, block) ? block[BLOCK - 1] : '!');
		if (result[i] == 'm')
			assert_memory_equal(block, "\xc0\x3b\x39\x98m", 5);
	}
	result[4] = journal.has_fast_commits ? '+' : '\0';
	free(journal.copies.items);
	return result;
}

static const char *replay_with_flip(struct log *log, unsigned block, unsigned offset)
{
	const char *result;

	log->bytes[block * BLOCK + offset] ^= 1;
	result = replay(log);
	log->bytes[block * BLOCK + offset] ^= 1;
	return result;
}

static void set_field(struct log *log, size_t offset, uint32_t value)
{
	uint32_t *fields = (uint32_t *)log->bytes;

	fields[offset / 4] = htobe32(value);
	fields[SUPER_CHECKSUM / 4] = 0;
	fields[SUPER_CHECKSUM / 4] = htobe32(ext2fs_crc32c_le(UINT32_MAX, log->bytes, BLOCK));
}

static void add_feature(struct log *log, uint32_t bit)
{
	set_field(log, SUPER_INCOMPAT, log->bytes[SUPER_INCOMPAT + 3] | bit);
}

/* Moves the log so that it wraps after `before` blocks, in a ring that ends at block `end`. */
static struct log wrapped(const struct log *log, uint32_t end, uint32_t before)
{
	struct log moved = { rig_keep(mem_zalloc(log->block_count, BLOCK)), log->block_count };

	memcpy(moved.bytes, log->bytes, BLOCK);
	memcpy(moved.bytes + (end - before) * BLOCK, log->bytes + BLOCK, before * BLOCK);
	memcpy(moved.bytes + BLOCK, log->bytes + (1 + before) * BLOCK, LAST_COMMIT * BLOCK);
	set_field(&moved, SUPER_START, end - before);
	return moved;
}

static void every_format_is_replayed(void)
{
	struct yard yard = yard_new(NODE());

	for (size_t i = 0; i < ARRAY_LEN(formats); i++) {
		struct log log = make_log(yard, &formats[i]);

		assert_string_equal(replay(&log), "-dem");
		/*
		 * The superblock, 4 descriptor or revoke blocks, 4 commits, the end, and the 3 copies asked
		 * for.
		 */
		assert_int_equal(log.read_count, 13);
		assert_string_equal(replay_with_flip(&log, LAST_COMMIT, 0), "-d-m");
		assert_string_equal(replay_with_flip(&log, SECOND_COMMIT, 11), "abc-");
		for (uint32_t before = 1; before < LAST_COMMIT; before += 2) {
			struct log moved = wrapped(&log, log.block_count, before);

			assert_string_equal(replay(&moved), "-dem");
		}
	}
}

static void checksums_tell_a_torn_end_from_damage(void)
{
	struct yard yard = yard_new(NODE());

	for (size_t i = 0; i < 4; i += 2) {
		struct log log = make_log(yard, &formats[i]);

		assert_string_equal(replay_with_flip(&log, LAST_COMMIT, 100), "-d-m");
		assert_string_equal(replay_with_flip(&log, LAST_DESCRIPTOR, 100), "-d-m");
		assert_string_equal(replay_with_flip(&log, SECOND_COMMIT, 100), "transaction 2 is damaged");
		assert_string_equal(replay_with_flip(&log, LAST_DESCRIPTOR + 1, 100), "-d!m");
		assert_string_equal(replay_with_flip(&log, 0, 100), "its superblock is damaged");
		add_feature(&log, 64);
		assert_contains(replay(&log), "unknown features");
	}
}

static void an_asynchronous_commit_counts_only_with_its_copies(void)
{
	struct yard yard = yard_new(NODE());

	for (size_t i = 0; i < ARRAY_LEN(formats); i += ARRAY_LEN(formats) - 1) {
		struct log log = make_log(yard, &formats[i]);

		add_feature(&log, 4);
		assert_string_equal(replay(&log), "-dem");
		assert_string_equal(replay_with_flip(&log, LAST_DESCRIPTOR + 1, 100), "-d-m");
	}
}

static void fast_commits_are_noticed_and_shorten_the_ring(void)
{
	struct log whole = make_log(yard_new(NODE()), formats);
	uint32_t end = whole.block_count - 16;
	struct log log = wrapped(&whole, end, 3);

	add_feature(&log, 32);
	set_field(&log, SUPER_FAST_BLOCKS, 16);
	assert_string_equal(replay(&log), "-dem");
	memcpy(log.bytes + (end + 1) * BLOCK, "\x09\0\x08\0\0\0\0\0\x05\0\0", 12);
	assert_string_equal(replay(&log), "-dem+");
	assert_string_equal(replay_with_flip(&log, end + 1, 8), "-dem");
}

/* `live` is the disk `a` with a journal that holds all the blocks in which `b` differs from it. */
static void files_are_read_through_the_journal(void)
{
	struct yard yard = yard_new(NODE());

	yard_run(
		yard,
		"mkdir t; echo 1 >t/old; seq 2000 >t/kept; seq 900 >new; mkfs a 8M -b 1024 -d t; "
		"variant a b 'mkdir d' 'write new d/new' 'rm old' 'zap_block -f kept -p 33 4'; "
		"blocks=$(cmp -l a.img b.img | awk '{ b = int(($1 - 1) / 1024) } b > 1 { print b }' | uniq); "
		"for b in $blocks; do dd if=b.img bs=1K skip=$b count=1 status=none; done >copies; "
		"variant a live 'jo -c' \"jw -b $(echo $blocks | tr ' ' ,) copies\" jc; "
		"load a; load b; load live --base a; blkctl cat live:/d/new | cmp - new");
	assert_string_equal(CTL_OK(yard.node, "diff", "a", "live", "--files"),
			    "A /d\nA /d/new\nM /kept\nD /old\n");
	assert_string_equal(CTL_OK(yard.node, "diff", "b", "live", "--files"), "");
	yard_run(yard, "blkctl export live - | cmp - live.img");

	/* The first copy is of the group descriptors. */
	yard_patch(yard, "live.img", yard_offset(yard, "live", "<8>", 2) + 900, "x", 1);
	yard_run(yard, "blkctl import bad live.img");
	CTL_FAILS(yard.node, "the journal's copy of block 2 does not match its checksum", "ls", "bad:/");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(every_format_is_replayed),
		rig_test(checksums_tell_a_torn_end_from_damage),
		rig_test(an_asynchronous_commit_counts_only_with_its_copies),
		rig_test(fast_commits_are_noticed_and_shorten_the_ring),
		rig_test(files_are_read_through_the_journal),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
