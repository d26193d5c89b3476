/*
 * Copies the blocks that a batch of leaves lacks. They are sorted by their addresses in the source, which
 * brings together those that occur twice, those that share a hint, and those that one request can fetch.
 */
#include <string.h>

#include "base/bulk.h"
#include "blkd/copy/round.h"

enum {
	GROUPS_AT_ONCE = 64,  /* whose hints are followed side by side, to hide the store's latency */
	GROUPS_PER_TURN = 64, /* that need no request, before guests get a turn */
};

struct batch {
	struct round *round;
	const struct version *version;
	const struct map_root *partial;
	struct bases *bases;
	struct wanted_block *blocks;
	size_t count;
	VEC(size_t) starts; /* of each group within the blocks, and then their end */
	VEC(struct block_addr) addrs;
	struct buf *hints; /* for each group */
};

static int compare_blocks(const void *a, const void *b)
{
	const struct block_addr *x = &((const struct wanted_block *)a)->copy.from->addr,
				*y = &((const struct wanted_block *)b)->copy.from->addr;

	return x->node != y->node ? compare_u64(x->node, y->node) : compare_u64(x->number, y->number);
}

static void sort_into_groups(void *arg)
{
	struct batch *batch = arg;

	qsort(batch->blocks, batch->count, sizeof(*batch->blocks), compare_blocks);
	for (size_t i = 0; i < batch->count; i++) {
		struct block_addr addr = batch->blocks[i].copy.from->addr;

		if (i && addr_same_group(addr, batch->blocks[i - 1].copy.from->addr))
			continue;
		vec_push(&batch->starts, i);
		vec_push(&batch->addrs, addr);
	}
	vec_push(&batch->starts, batch->count);
}

/* The addr_bit of each block of the group that has no copy yet. */
static uint16_t lacking(const struct batch *batch, size_t group)
{
	uint16_t bits = 0;

	for (size_t i = batch->starts.items[group]; i < batch->starts.items[group + 1]; i++) {
		if (!ptr_is_stored(batch->blocks[i].copy.to))
			bits |= addr_bit(batch->blocks[i].copy.from->addr);
	}
	return bits;
}

/*
 * Takes the group's blocks from a leaf. Returns whether the leaf that wants one of them is at the same place.
 */
static bool take_from_leaf(struct batch *batch, size_t group, const struct copied_page *copied, uint64_t leaf)
{
	struct block_ptr found[FRAME_BLOCKS_MAX] = { 0 };
	bool is_same_place = false;

	for (size_t i = 0; copied->origin.page && i < copied->origin.page->len; i++) {
		struct block_addr addr = page_entry(copied->origin.page, i).addr;

		if (addr_same_group(addr, batch->addrs.items[group]))
			found[addr.number % FRAME_BLOCKS_MAX] = page_entry(copied->page, i);
	}
	for (size_t i = batch->starts.items[group]; i < batch->starts.items[group + 1]; i++) {
		const struct wanted_block *block = &batch->blocks[i];
		const struct block_ptr *ptr = &found[block->copy.from->addr.number % FRAME_BLOCKS_MAX];

		if (!ptr_is_stored(ptr) || ptr_is_stored(block->copy.to))
			continue;
		COVER("a copy found a block by a hint");
		*block->copy.to = *ptr;
		is_same_place |= block->leaf == leaf;
	}
	return is_same_place;
}

static int follow_hint(struct batch *batch, size_t group, const struct copy_hint *hint, struct err *err)
{
	struct round *round = batch->round;
	struct bases places = { 0 };
	int rc;

	if (strcmp(hint->volume, round->name) == 0)
		bases_add(&places, (struct version){ *batch->partial });
	rc = bases_add_hinted(round, hint, &places, err);
	for (size_t i = 0; i < batch->bases->count; i++)
		bases_add(&places, batch->bases->list[i]);
	for (size_t i = 0; i < places.count && rc == 0 && hint->blocks & lacking(batch, group); i++) {
		const struct copied_page *copied;

		rc = copied_pages_find(&round->copier->pages, places.list[i].root, 0, hint->leaf << LEAF_BITS,
				       &copied, err);
		if (copied && take_from_leaf(batch, group, copied, hint->leaf))
			bases_add(batch->bases, places.list[i]);
	}
	return rc;
}

static int follow_hints(void *arg, size_t group, struct err *err)
{
	struct batch *batch = arg;
	struct reader list = reader_of(batch->hints[group].data, batch->hints[group].len);
	struct copy_hint hint;
	int rc = 0;

	while (rc == 0 && copy_hint_next(&list, &hint))
		rc = hint.blocks & lacking(batch, group) ? follow_hint(batch, group, &hint, err) : 0;
	if (batch->hints[group].len)
		fiber_yield();
	return rc;
}

static bool repeats(const struct batch *batch, size_t index)
{
	return index &&
	       addr_equal(batch->blocks[index].copy.from->addr, batch->blocks[index - 1].copy.from->addr);
}

static int send_lacking(struct batch *batch, struct err *err)
{
	AUTO_FREE struct block_copy *sent = mem_zalloc(batch->count, sizeof(*sent));
	size_t count = 0;
	int rc;

	for (size_t i = 0; i < batch->count; i++) {
		if (!ptr_is_stored(batch->blocks[i].copy.to) && !repeats(batch, i))
			sent[count++] = batch->blocks[i].copy;
	}
	rc = round_send_blocks(batch->round, sent, count, err);
	for (size_t i = 0; i < batch->count; i++) {
		if (repeats(batch, i))
			*batch->blocks[i].copy.to = *batch->blocks[i - 1].copy.to;
	}
	return rc;
}

/* Blocks that were found get a hint too, since the replica that lent them may be removed first. */
static void put_hints(struct batch *batch, size_t group)
{
	struct copy_hint hint = { .part = batch->version->part,
				  .taken_unix_ns = batch->version->taken_unix_ns };
	AUTO_BUF struct buf list = { 0 };

	STR_SET(hint.volume, batch->round->name);
	for (size_t i = batch->starts.items[group]; i < batch->starts.items[group + 1]; i++) {
		if (repeats(batch, i))
			continue;
		if (hint.blocks && hint.leaf != batch->blocks[i].leaf) {
			copy_hint_encode(&list, &hint);
			hint.blocks = 0;
		}
		hint.leaf = batch->blocks[i].leaf;
		hint.blocks |= addr_bit(batch->blocks[i].copy.from->addr);
	}
	copy_hint_encode(&list, &hint);
	copy_hints_put(&batch->round->copier->hints, batch->addrs.items[group], &list, &batch->hints[group]);
}

int blocks_copy(struct round *round, const struct version *version, const struct map_root *partial,
		struct bases *bases, struct wanted_block *blocks, size_t count, struct err *err)
{
	struct batch batch = { round, version, partial, bases, blocks, count };
	int rc;

	if (count == 0)
		return 0;
	bulk_run(count, sort_into_groups, &batch);
	batch.hints = mem_zalloc(batch.addrs.len, sizeof(*batch.hints));
	copy_hints_get(&round->copier->hints, batch.addrs.items, batch.hints, batch.addrs.len);
	rc = fiber_each(batch.addrs.len, GROUPS_AT_ONCE, follow_hints, &batch, err);
	if (rc == 0)
		rc = send_lacking(&batch, err);
	for (size_t group = 0; group < batch.addrs.len; group++) {
		if (rc == 0)
			put_hints(&batch, group);
		buf_free(&batch.hints[group]);
		if ((group + 1) % GROUPS_PER_TURN == 0)
			fiber_yield();
	}
	copy_hints_end_puts(&round->copier->hints);
	free(batch.hints);
	free(batch.starts.items);
	free(batch.addrs.items);
	return rc;
}
