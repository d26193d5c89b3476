/*
 * A cached read misses the processor's cache five times in a row: for the leaf page, its entry, the read
 * cache's hash table, the slot, and the data. So each step is taken for all the blocks before the next step
 * begins, and prefetches what that next step needs. The misses of different blocks then overlap.
 */
#include "blkd/layer/hits.h"

/*
 * While one block is copied, the first FAR_BYTES of the block that is FAR_BLOCKS ahead are prefetched, and
 * the first NEAR_BYTES of the next block unless it is adjacent.
 */
enum {
	FAR_BLOCKS = 3,
	FAR_BYTES = 128,
	NEAR_BYTES = 1024
};

struct location {
	/* First the pointer to the block's leaf page, then to the block; NULL if the map is not used. */
	const struct block_ptr *ptr;
	uint32_t slot; /* in the log or the read cache; 0 if the block is in neither */
	uint64_t sum;
};

static bool shares_leaf(const struct hit *a, const struct hit *b)
{
	return a->layer == b->layer && a->block >> LEAF_BITS == b->block >> LEAF_BITS;
}

static void look_in_deltas(struct layers *layers, const struct hit *hits, size_t count, struct location *out)
{
	for (size_t i = 0; i < count; i++) {
		const struct layer *layer = hits[i].layer;
		uint8_t sectors = ALL_SECTORS;
		uint64_t span;
		const struct log_entry *entry =
			delta_find(&layer->delta, layer->published_seq, hits[i].block, &sectors, &span);

		out[i] = (struct location){ 0 };
		if (span == 0)
			continue;
		if (!entry && i && out[i - 1].ptr && shares_leaf(&hits[i - 1], &hits[i]))
			out[i].ptr = out[i - 1].ptr;
		else if (!entry)
			out[i].ptr = map_prefetch_leaf(layers->pages, &layer->base, hits[i].block);
		else if (entry->kind == RECORD_DATA && log_entry_is_readable(layers->cache->log, entry))
			out[i] = (struct location){ .slot = entry->slot, .sum = entry->word };
	}
}

static void look_in_leaves(struct layers *layers, const struct hit *hits, size_t count, struct location *out)
{
	const struct block_ptr *leaf_ptr = NULL;
	const struct page *leaf = NULL;

	for (size_t i = 0; i < count; i++) {
		if (!out[i].ptr)
			continue;
		if (out[i].ptr != leaf_ptr)
			leaf = pages_find(layers->pages, leaf_ptr = out[i].ptr, 0);
		out[i].ptr = page_entry(leaf, hits[i].block % level_entries(0));
		if (ptr_is_stored(out[i].ptr))
			read_cache_prefetch_chain(layers->cache->read_cache, out[i].ptr->addr);
		else
			out[i].ptr = NULL;
	}
}

static void look_in_cache(struct read_cache *read_cache, size_t count, struct location *out)
{
	for (size_t i = 0; i < count; i++) {
		if (out[i].ptr)
			read_cache_prefetch_slot(read_cache, out[i].ptr->addr);
	}
	for (size_t i = 0; i < count; i++) {
		if (out[i].ptr)
			out[i].slot = read_cache_find(read_cache, out[i].ptr->addr, false, &out[i].sum);
	}
}

static bool serve(struct layers *layers, const struct hit *hit, const struct location *where)
{
	uint64_t sum;
	const void *block =
		where->slot ? disk_peek(layers->cache->disk, slot_offset(where->slot), &sum) : NULL;

	if (!block || sum != where->sum)
		return false;
	iov_scatter(hit->to, hit->at, block, BLOCK_BYTES);
	if (disk_peek_has_failed(layers->cache->disk))
		return false;
	if (where->ptr)
		read_cache_use(layers->cache->read_cache, where->slot);
	layers->read_stats.blocks_read[where->ptr ? TIER_CACHE : TIER_LOG] += hit->is_demand;
	return true;
}

size_t hits_serve(struct layers *layers, struct hit *hits, size_t count, bool in_order)
{
	struct disk *disk = layers->cache->disk;
	struct location found[HITS_MAX];
	size_t served = 0;

	if (!disk_can_peek(disk))
		return 0;
	look_in_deltas(layers, hits, count, found);
	look_in_leaves(layers, hits, count, found);
	look_in_cache(layers->cache->read_cache, count, found);
	for (size_t i = 0; i < MIN(count, FAR_BLOCKS); i++)
		disk_prefetch(disk, slot_offset(found[i].slot), FAR_BYTES);
	for (size_t i = 0; i < count && (served == i || !in_order); i++) {
		if (i + FAR_BLOCKS < count)
			disk_prefetch(disk, slot_offset(found[i + FAR_BLOCKS].slot), FAR_BYTES);
		if (i + 1 < count && found[i + 1].slot != found[i].slot + 1)
			disk_prefetch(disk, slot_offset(found[i + 1].slot), NEAR_BYTES);
		hits[i].served = serve(layers, &hits[i], &found[i]);
		served += hits[i].served;
	}
	return served;
}
