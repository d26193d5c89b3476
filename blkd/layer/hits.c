/*
 * A cached read misses the processor's cache five times in a row: for the leaf page, its entry, the read
 * cache's hash table, the slot, and the data. So each step is taken for all the blocks before the next step
 * begins, and prefetches what that next step needs. The misses of different blocks then overlap.
 *
 * The data takes one pass over memory. While a block is summed and copied into a private buffer, the one
 * before it leaves that buffer for the guest, and the one after it is prefetched, wherever it lies. A guest
 * thus gets only bytes that were verified, even if their slot is being reused at that moment.
 */
#include "blkd/layer/hits.h"

#include "base/checksum.h"

enum {
	/*
	 * The start of a block this far ahead is prefetched too, so that its page's translation is ready.
	 * Within a run of adjacent slots it mostly is, and asking would only hold up the copy.
	 */
	FAR_BLOCKS = 6
};

struct location {
	/* First the pointer to the block's leaf page, then to the block; a hole if the map is not used. */
	struct block_ptr ptr;
	const struct page *leaf;
	uint32_t slot; /* in the log or the read cache; 0 if the block is in neither */
	uint64_t sum;
};

static bool shares_leaf(const struct hit *a, const struct hit *b)
{
	return a->view == b->view && a->block >> LEAF_BITS == b->block >> LEAF_BITS;
}

static void look_in_deltas(struct layers *layers, const struct hit *hits, size_t count, struct location *out)
{
	for (size_t i = 0; i < count; i++) {
		const struct view *view = hits[i].view;
		uint8_t sectors = ALL_SECTORS;
		uint64_t span = 0;
		const struct log_entry *entry =
			view ? delta_find(&view->delta, view->published_seq, hits[i].block, &sectors, &span)
			     : NULL;

		out[i] = (struct location){ 0 };
		if (span == 0 || !view_is_current(view))
			continue;
		PREEMPT();
		if (!entry && i && ptr_is_stored(&out[i - 1].ptr) && shares_leaf(&hits[i - 1], &hits[i]))
			out[i].ptr = out[i - 1].ptr;
		else if (!entry)
			out[i].ptr = map_prefetch_leaf(layers->pages, &view->base, hits[i].block);
		else if (SHARED_LOAD(entry->kind) == RECORD_DATA)
			out[i] = (struct location){ .slot = log_entry_readable_slot(entry),
						    .sum = entry->word };
	}
}

static void find_leaves(struct pages *pages, const struct hit *hits, size_t count, struct location *out)
{
	for (size_t i = 0; i < count; i++) {
		if (!ptr_is_stored(&out[i].ptr))
			continue;
		out[i].leaf = i && addr_equal(out[i].ptr.addr, out[i - 1].ptr.addr)
				      ? out[i - 1].leaf
				      : pages_find(pages, &out[i].ptr, 0);
		leaf_prefetch_entry(out[i].leaf, hits[i].block % level_entries(0));
	}
}

static void look_in_leaves(struct layers *layers, const struct hit *hits, size_t count, struct location *out)
{
	find_leaves(layers->pages, hits, count, out);
	for (size_t i = 0; i < count; i++)
		out[i].ptr = page_entry(out[i].leaf, hits[i].block % level_entries(0));
}

static void look_in_cache(struct read_cache *read_cache, size_t count, struct location *out)
{
	struct read_cache_lookup lookups[HITS_MAX];
	size_t wanted = 0;

	for (size_t i = 0; i < count; i++) {
		if (ptr_is_stored(&out[i].ptr))
			lookups[wanted++].addr = out[i].ptr.addr;
	}
	read_cache_find_many(read_cache, lookups, wanted);
	for (size_t i = count; wanted && i--;) {
		if (ptr_is_stored(&out[i].ptr)) {
			out[i].slot = lookups[--wanted].slot;
			out[i].sum = lookups[wanted].sum;
		}
	}
}

static const void *hint_at(const struct cache_disks *disks, const struct location *found, size_t index,
			   size_t count)
{
	struct disk_spot spot;

	if (index >= count || !found[index].slot)
		return NULL;
	spot = cache_disks_locate(disks, found[index].slot);
	return disk_peek_hint(spot.disk, spot.offset);
}

static void prefetch_far(const struct cache_disks *disks, const struct location *found, size_t index,
			 size_t count)
{
	if (index < count && (index == 0 || found[index].slot != found[index - 1].slot + 1))
		__builtin_prefetch(hint_at(disks, found, index, count));
}

static size_t copy_blocks(const struct read_context *context, struct hit *hits, const struct location *found,
			  size_t count, bool in_order, uint64_t reuses)
{
	const struct cache_disks *disks = &context->disks;
	_Alignas(64) uint8_t held[BLOCK_BYTES];
	const struct hit *holder = NULL; /* the hit whose verified block is held */
	size_t served = 0;

	for (size_t i = 0; i < FAR_BLOCKS; i++)
		prefetch_far(disks, found, i, count);
	for (size_t i = 0; i < count && (served == i || !in_order); i++) {
		const void *block = found[i].slot ? cache_disks_peek(disks, found[i].slot) : NULL;
		void *displaced;

		if (!block)
			continue;
		prefetch_far(disks, found, i + FAR_BLOCKS, count);
		displaced = holder ? iov_contiguous(holder->to, holder->at, BLOCK_BYTES) : NULL;
		if (holder && !displaced)
			iov_scatter(holder->to, holder->at, held, BLOCK_BYTES);
		hits[i].served = checksum_copy(held, block, displaced, hint_at(disks, found, i + 1, count)) ==
					 found[i].sum &&
				 !space_was_reused(&context->layers->cache->space, found[i].slot, reuses);
		holder = hits[i].served ? &hits[i] : NULL;
		served += hits[i].served;
	}
	if (holder)
		iov_scatter(holder->to, holder->at, held, BLOCK_BYTES);
	return served;
}

size_t hits_serve(const struct read_context *context, struct hit *hits, size_t count, bool in_order)
{
	struct layers *layers = context->layers;
	uint64_t reuses = space_reuses(&layers->cache->space);
	struct location found[HITS_MAX];
	size_t served;

	if (!disk_can_peek(context->disks.file))
		return 0;
	look_in_deltas(layers, hits, count, found);
	look_in_leaves(layers, hits, count, found);
	PREEMPT();
	look_in_cache(layers->cache->read_cache, count, found);
	PREEMPT();
	served = copy_blocks(context, hits, found, count, in_order, reuses);
	for (size_t i = 0; i < count; i++) {
		hits[i].tier = ptr_is_stored(&found[i].ptr) ? TIER_CACHE : TIER_LOG;
		if (hits[i].served && ptr_is_stored(&found[i].ptr))
			read_cache_use(layers->cache->read_cache, found[i].slot);
	}
	return served;
}
