/*
 * Each target is a byte and a pointer, which is coded against the one before. The byte is a count of items,
 * or for a page `TAG_PAGE | kind << 4 | level + 1`.
 */
#include "blkd/gc/summary.h"

#include "blkd/schema/snapshot.h"

enum {
	TAG_PAGE = 0x80
};

struct writer {
	struct buf *out;
	struct block_ptr before;
};

/* A hot set is always one leaf, whatever its root says. */
struct target target_of_root(const struct map_root *root, enum map_kind kind)
{
	return (struct target){ root->ptr, 0, (int8_t)(kind == MAP_OF_HOT_SET ? 0 : root->height - 1),
				(uint8_t)kind };
}

static void put(struct writer *writer, struct target target)
{
	if (!ptr_is_stored(&target.ptr))
		return;
	buf_put_u8(writer->out,
		   (uint8_t)(target.items ? target.items : TAG_PAGE | target.kind << 4 | (target.level + 1)));
	ptr_encode(writer->out, &target.ptr, &writer->before);
	writer->before = target.ptr;
}

bool summary_next(struct reader *summary, struct target *target)
{
	uint8_t tag = read_u8(summary);

	*target = (struct target){ ptr_decode(summary, &target->ptr), tag & TAG_PAGE ? 0 : tag,
				   (int8_t)((tag & 15) - 1), tag >> 4 & 3 };
	return !summary->bad;
}

static void put_snapshot(void *arg, const struct snapshot *snapshot)
{
	put(arg, target_of_root(&snapshot->root, MAP_OF_BLOCKS));
	put(arg, target_of_root(&snapshot->hot, MAP_OF_HOT_SET));
}

static void put_runs(struct writer *writer, const struct page *leaf)
{
	struct target run = { 0 };
	struct block_ptr before = PTR_HOLE;

	for (size_t i = 0; i < leaf->len; i++) {
		struct block_ptr ptr = page_entry(leaf, i);

		if (!ptr_is_next_in_frame(&ptr, &before) || run.items == FRAME_BLOCKS_MAX ||
		    addr_index(ptr.addr) == 0 || !ptr_is_stored(&ptr)) {
			put(writer, run);
			run = (struct target){ ptr };
		}
		run.items++;
		before = ptr;
	}
	put(writer, run);
}

int summary_make(const struct target *page, const struct buf *bytes, struct buf *out, struct err *err)
{
	struct writer writer = { out };
	AUTO_FREE struct page *decoded = NULL;
	int rc = page_decode(bytes->data, bytes->len, page->level, &decoded, err);

	if (rc < 0)
		return rc;
	if (page->level == PAGE_BLOB)
		return index_shard_each(decoded, put_snapshot, &writer, err);
	if (page->level == 0 && page->kind != MAP_OF_SNAPSHOTS) {
		put_runs(&writer, decoded);
		return 0;
	}
	for (size_t i = 0; i < decoded->len; i++)
		put(&writer,
		    (struct target){ page_entry(decoded, i), 0, (int8_t)(page->level - 1), page->kind });
	return 0;
}
