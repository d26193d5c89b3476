/*
 * The log is a ring of transactions. Each has descriptor blocks, which name the copies that follow them,
 * revoke blocks, which cancel older copies, and a commit block. The log ends at the first block that lacks
 * the magic number or the expected sequence number, and a transaction without its commit does not count.
 * Numbers are big-endian. Linux's Documentation/filesystems/ext4/journal.rst describes the format.
 */
#include "tools/blkctl/files/confined/journal.h"

#include <ext2fs/ext2fs.h>
#include <string.h>

#include "base/wire.h"

#define MAGIC UINT32_C(0xc03b3998)

enum block_type {
	BLOCK_DESCRIPTOR = 1,
	BLOCK_COMMIT,
	BLOCK_SUPER_V1,
	BLOCK_SUPER_V2,
	BLOCK_REVOKE,
};

/* Offsets of fields, and sizes. */
enum {
	HEADER_TYPE = 4,
	HEADER_SEQUENCE = 8,
	HEADER_BYTES = 12,
	COMMIT_CHECKSUM = 16,
	REVOKE_RECORDS = 16,
	SUPER_BLOCK_BYTES = 12,
	SUPER_BLOCK_COUNT = 16,
	SUPER_FIRST = 20,
	SUPER_SEQUENCE = 24,
	SUPER_START = 28,
	SUPER_COMPAT = 36,
	SUPER_INCOMPAT = 40,
	SUPER_UUID = 48,
	SUPER_FAST_BLOCKS = 84,
	SUPER_CHECKSUM = 252,
	SUPER_BYTES = 1024,
	UUID_BYTES = 16,
	CHECKSUM_BYTES = 4,
};

enum {
	COMPAT_CHECKSUM_V1 = 1,
	INCOMPAT_64BIT = 2,
	INCOMPAT_ASYNC_COMMIT = 4,
	INCOMPAT_CHECKSUM_V2 = 8,
	INCOMPAT_CHECKSUM_V3 = 16,
	INCOMPAT_FAST_COMMIT = 32,
	INCOMPAT_KNOWN = 63,
	TAG_ESCAPED = 1,
	TAG_SAME_UUID = 2,
	TAG_LAST = 8,
	FAST_BLOCKS_DEFAULT = 256,
	FAST_TAG_HEAD = 9,
	/*
	 * Blocks this close together come from the store in the same frames, so reading between them is free.
	 */
	DENSE_BLOCKS = 16,
	AHEAD_BLOCKS_MAX = 512,
};

struct scan {
	struct journal *journal;
	uint8_t *block;
	uint32_t compat, incompat;
	uint32_t first, end;   /* the ring's blocks */
	uint32_t start;	       /* where the log begins */
	uint32_t sequence;     /* of the transaction that is being read */
	uint64_t step;	       /* of the next block. Steps count blocks from `start`, and do not wrap. */
	uint64_t dense_since;  /* the step after the last long run of copies */
	uint64_t wanted_until; /* a step */
	size_t usable_bytes;   /* of a descriptor or revoke block, without its checksum */
};

/* What has been read up to the end of a transaction. */
struct boundary {
	uint64_t step;
	size_t copy_count;
};

static uint32_t be32_at(const uint8_t *bytes)
{
	return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

/* Checks a checksum that covers the bytes that hold it. */
static bool is_intact(const struct journal *journal, uint32_t seed, const uint8_t *bytes, size_t len,
		      size_t at)
{
	static const uint8_t zeroes[CHECKSUM_BYTES];
	uint32_t crc = ext2fs_crc32c_le(ext2fs_crc32c_le(seed, bytes, at), zeroes, CHECKSUM_BYTES);

	crc = ext2fs_crc32c_le(crc, bytes + at + CHECKSUM_BYTES, len - at - CHECKSUM_BYTES);
	return !journal->checksum_mask || crc == be32_at(bytes + at);
}

static int read_super(struct scan *scan, struct err *err)
{
	struct journal *journal = scan->journal;
	const uint8_t *super = scan->block;
	uint32_t type, fast_blocks = 0;

	journal->source.read(journal->source.arg, 0, scan->block);
	type = be32_at(super + HEADER_TYPE);
	if (type == BLOCK_SUPER_V2) {
		scan->compat = be32_at(super + SUPER_COMPAT);
		scan->incompat = be32_at(super + SUPER_INCOMPAT);
	}
	if (scan->incompat & (INCOMPAT_CHECKSUM_V2 | INCOMPAT_CHECKSUM_V3))
		journal->checksum_mask = scan->incompat & INCOMPAT_CHECKSUM_V3 ? UINT32_MAX : UINT16_MAX;
	if (be32_at(super) != MAGIC || (type != BLOCK_SUPER_V1 && type != BLOCK_SUPER_V2) ||
	    !is_intact(journal, UINT32_MAX, super, SUPER_BYTES, SUPER_CHECKSUM))
		return err_set(err, -EUCLEAN, "its superblock is damaged");
	if (scan->incompat & ~(uint32_t)INCOMPAT_KNOWN)
		return err_set(err, -ENOTSUP, "it has unknown features (0x%x)", scan->incompat);
	if (scan->incompat & INCOMPAT_FAST_COMMIT)
		fast_blocks = be32_at(super + SUPER_FAST_BLOCKS) ?: FAST_BLOCKS_DEFAULT;
	journal->checksum_seed = ext2fs_crc32c_le(UINT32_MAX, super + SUPER_UUID, UUID_BYTES);
	scan->usable_bytes = journal->source.block_bytes - (journal->checksum_mask ? CHECKSUM_BYTES : 0);
	scan->first = be32_at(super + SUPER_FIRST);
	scan->end = be32_at(super + SUPER_BLOCK_COUNT) - fast_blocks;
	scan->start = be32_at(super + SUPER_START);
	scan->sequence = be32_at(super + SUPER_SEQUENCE);
	if (be32_at(super + SUPER_BLOCK_BYTES) != journal->source.block_bytes || scan->first == 0 ||
	    !range_fits(scan->end, fast_blocks, journal->source.block_count) ||
	    (scan->start && (scan->start < scan->first || scan->start >= scan->end)))
		return err_set(err, -EUCLEAN, "its superblock gives an impossible size or start");
	return 0;
}

static uint32_t block_at(const struct scan *scan, uint64_t step)
{
	return scan->first + (uint32_t)((scan->start - scan->first + step) % (scan->end - scan->first));
}

/*
 * Reads the next block, and returns its type, or 0 at the end of the log. Only this block says where the one
 * after it lies. So through a stretch of small transactions, it reads ahead by half of that stretch.
 */
static uint32_t read_next(struct scan *scan)
{
	const struct journal_source *source = &scan->journal->source;

	if (scan->step >= scan->end - scan->first)
		return 0;
	if (scan->step >= scan->wanted_until) {
		scan->wanted_until = scan->step + MIN((scan->step - scan->dense_since) / 2, AHEAD_BLOCKS_MAX);
		for (uint64_t step = scan->step; step < scan->wanted_until; step++)
			source->want(source->arg, block_at(scan, step));
	}
	source->read(source->arg, block_at(scan, scan->step++), scan->block);
	if (be32_at(scan->block) != MAGIC || be32_at(scan->block + HEADER_SEQUENCE) != scan->sequence)
		return 0;
	return be32_at(scan->block + HEADER_TYPE);
}

static void add(struct scan *scan, struct journal_copy copy)
{
	copy.sequence = scan->sequence;
	copy.order = (uint32_t)scan->journal->copies.len;
	vec_push(&scan->journal->copies, copy);
}

static void take_descriptor(struct scan *scan)
{
	bool is_v3 = scan->incompat & INCOMPAT_CHECKSUM_V3, is_wide = scan->incompat & INCOMPAT_64BIT;
	size_t tag_bytes = is_v3 ? 16 : 8U + (is_wide ? 4U : 0) + (scan->journal->checksum_mask ? 2U : 0);
	uint64_t first_step = scan->step;
	uint32_t flags = 0;

	for (size_t at = HEADER_BYTES; !(flags & TAG_LAST) && at + tag_bytes <= scan->usable_bytes;) {
		const uint8_t *tag = scan->block + at;

		/* Before version 3, the upper half of this field is the checksum. */
		flags = be32_at(tag + 4);
		add(scan, (struct journal_copy){ .fs_block = be32_at(tag) |
							     (is_wide ? (uint64_t)be32_at(tag + 8) << 32 : 0),
						 .journal_block = block_at(scan, scan->step++),
						 .checksum = is_v3 ? be32_at(tag + 12) : flags >> 16,
						 .is_escaped = flags & TAG_ESCAPED });
		at += tag_bytes + (flags & TAG_SAME_UUID ? 0 : UUID_BYTES);
	}
	if (scan->step - first_step > 2 * DENSE_BLOCKS)
		scan->dense_since = scan->step;
}

/* Returns whether the block is well formed. */
static bool take_revoke(struct scan *scan)
{
	size_t len = be32_at(scan->block + HEADER_BYTES), each = scan->incompat & INCOMPAT_64BIT ? 8 : 4;

	if (len > scan->usable_bytes)
		return false;
	for (size_t at = REVOKE_RECORDS; at + each <= len; at += each) {
		uint64_t upper = each == 8 ? be32_at(scan->block + at) : 0;

		add(scan,
		    (struct journal_copy){ .fs_block = upper << 32 | be32_at(scan->block + at + each - 4),
					   .is_revoke = true });
	}
	return true;
}

/* Returns whether the transaction has a commit block. */
static bool read_transaction(struct scan *scan, bool *is_sound)
{
	const struct journal *journal = scan->journal;
	uint32_t type;

	*is_sound = true;
	do {
		type = read_next(scan);
		if (type == BLOCK_DESCRIPTOR)
			take_descriptor(scan);
		else if (type == BLOCK_REVOKE)
			*is_sound &= take_revoke(scan);
		else if (type != BLOCK_COMMIT)
			return false;
		*is_sound &=
			is_intact(journal, journal->checksum_seed, scan->block, journal->source.block_bytes,
				  type == BLOCK_COMMIT ? COMMIT_CHECKSUM
						       : journal->source.block_bytes - CHECKSUM_BYTES);
	} while (type != BLOCK_COMMIT);
	return true;
}

/* With asynchronous commits, a commit block may have been written before the copies that it covers. */
static bool has_all_copies(struct scan *scan, struct boundary from, struct boundary to)
{
	const struct journal *journal = scan->journal;
	const struct journal_source *source = &journal->source;
	uint32_t crc = UINT32_MAX;

	for (uint64_t step = from.step; step < to.step; step++)
		source->want(source->arg, block_at(scan, step));
	for (size_t i = from.copy_count; i < to.copy_count; i++)
		if (!journal->copies.items[i].is_revoke &&
		    !journal_read(journal, &journal->copies.items[i], scan->block))
			return false;
	if (!(scan->compat & COMPAT_CHECKSUM_V1))
		return true;
	for (uint64_t step = from.step; step < to.step; step++) {
		source->read(source->arg, block_at(scan, step), scan->block);
		if (be32_at(scan->block) != MAGIC || be32_at(scan->block + HEADER_TYPE) == BLOCK_DESCRIPTOR)
			crc = ext2fs_crc32_be(crc, scan->block, source->block_bytes);
	}
	return crc == be32_at(scan->block + COMMIT_CHECKSUM);
}

/* A bad checksum in the last transaction is a torn write. With another transaction after it, it is damage. */
static int read_log(struct scan *scan, struct err *err)
{
	struct boundary before = { 0 }, last = { 0 };
	bool is_sound;

	while (read_transaction(scan, &is_sound)) {
		scan->sequence++;
		if (!is_sound && read_next(scan))
			return err_set(err, -EUCLEAN, "transaction %u is damaged", scan->sequence - 1);
		if (!is_sound)
			break;
		before = last;
		last = (struct boundary){ scan->step, scan->journal->copies.len };
	}
	if (scan->incompat & INCOMPAT_ASYNC_COMMIT && !has_all_copies(scan, before, last))
		last = before;
	scan->journal->copies.len = last.copy_count;
	return 0;
}

/* Fast commits follow the ring, after a gap of one block. They count if they extend the next transaction. */
static bool has_fast_commits(struct scan *scan)
{
	const struct journal_source *source = &scan->journal->source;
	struct reader in = reader_of(scan->block, source->block_bytes);

	if (!(scan->incompat & INCOMPAT_FAST_COMMIT) || scan->end + 1 >= source->block_count)
		return false;
	source->read(source->arg, scan->end + 1, scan->block);
	return read_u16(&in) == FAST_TAG_HEAD && read_span(&in, 6) && read_u32(&in) == scan->sequence;
}

/* Puts each block's deciding record last. A revoke cancels the copies in its own transaction too. */
static int by_block_and_age(const void *first, const void *second)
{
	const struct journal_copy *a = first, *b = second;

	if (a->fs_block != b->fs_block)
		return compare_u64(a->fs_block, b->fs_block);
	if (a->sequence == b->sequence && a->is_revoke != b->is_revoke)
		return a->is_revoke ? 1 : -1;
	return compare_u64(a->order, b->order);
}

static void keep_newest(struct journal *journal)
{
	struct journal_copy *copies = journal->copies.items;
	size_t kept = 0;

	vec_sort(&journal->copies, by_block_and_age);
	for (size_t i = 0; i < journal->copies.len; i++)
		if (!copies[i].is_revoke &&
		    (i + 1 == journal->copies.len || copies[i + 1].fs_block != copies[i].fs_block))
			copies[kept++] = copies[i];
	journal->copies.len = kept;
}

int journal_replay(const struct journal_source *source, struct journal *journal, struct err *err)
{
	AUTO_FREE uint8_t *block = mem_alloc(source->block_bytes);
	struct scan scan = { .journal = journal, .block = block };
	int rc;

	*journal = (struct journal){ .source = *source };
	rc = source->block_count ? read_super(&scan, err) : err_set(err, -EUCLEAN, "it has no blocks");
	if (rc < 0 || scan.start == 0)
		return rc;
	rc = read_log(&scan, err);
	if (rc < 0)
		return rc;
	journal->has_fast_commits = has_fast_commits(&scan);
	keep_newest(journal);
	return 0;
}

const struct journal_copy *journal_find(const struct journal *journal, uint64_t fs_block)
{
	size_t low = 0, high = journal->copies.len;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (journal->copies.items[middle].fs_block < fs_block)
			low = middle + 1;
		else
			high = middle;
	}
	return low < journal->copies.len ? &journal->copies.items[low] : NULL;
}

bool journal_read(const struct journal *journal, const struct journal_copy *copy, uint8_t *out)
{
	uint32_t sequence = htobe32(copy->sequence), magic = htobe32(MAGIC);
	uint32_t crc = ext2fs_crc32c_le(journal->checksum_seed, (const uint8_t *)&sequence, sizeof(sequence));

	journal->source.read(journal->source.arg, copy->journal_block, out);
	crc = ext2fs_crc32c_le(crc, out, journal->source.block_bytes);
	if (copy->is_escaped)
		memcpy(out, &magic, sizeof(magic));
	return ((crc ^ copy->checksum) & journal->checksum_mask) == 0;
}
