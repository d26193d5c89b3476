/*
 * A run needs the summary of every live page, so it learns how much of the cache is garbage. Once that is
 * over half, a new generation begins. The next run copies into it the summaries that it needs, and then drops
 * the old one whole. So dead pages need no tracking, and most runs write only what is new.
 *
 * A full generation takes nothing more, since a run that evicted summaries would evict just those that the
 * next run needs first.
 *
 * A wrong summary would have live data deleted. So each has a checksum, seeded with all that is known of its
 * page. The state needs none: if it is wrong, or two runs overwrite each other's, that costs only misses.
 */
#include "blkd/gc/summary_cache.h"

#include <string.h>

#include "base/check.h"
#include "base/checksum.h"

enum {
	SUMMARY_VERSION = 1, /* is part of the seed, so another version's summaries are misses */
	SUM_BYTES = sizeof(uint64_t)
};

/* Generations count from 1, and the state has the key of generation 0. */
static struct meta_key key_of(uint64_t generation, struct block_addr addr)
{
	return meta_key_of(META_SUMMARY, generation, addr.node, addr.number);
}

static struct meta_key first_key_of(uint64_t generation)
{
	return meta_key_of(META_SUMMARY, generation, 0, 0);
}

static uint64_t sum_of(const struct target *page, const uint8_t *summary, size_t len)
{
	uint64_t shape = (uint64_t)page->ptr.offset << 32 | (uint64_t)(page->level + 1) << 16 |
			 (uint64_t)page->kind << 8 | SUMMARY_VERSION;

	return checksum_seeded(
		summary, len,
		hash_u64(hash_u64(hash_u64(hash_u64(shape) + page->ptr.len) + page->ptr.addr.node) +
			 page->ptr.addr.number));
}

static uint64_t cost_bytes(const struct buf *summary)
{
	return sizeof(struct meta_key) + summary->len + SUM_BYTES;
}

static void save_state(const struct summary_cache *cache)
{
	AUTO_BUF struct buf value = { 0 };

	buf_put_u64(&value, cache->generation);
	buf_put_u64(&value, cache->generation_bytes);
	buf_put_u8(&value, cache->has_previous);
	meta_put(cache->meta, first_key_of(0), value.data, value.len);
}

struct summary_cache summary_cache_open(struct meta *meta, uint64_t budget_bytes)
{
	struct summary_cache cache = { meta, budget_bytes };
	struct meta_key key = first_key_of(0);
	AUTO_BUF struct buf value = { 0 };
	struct reader in;

	meta_get(meta, &key, &value, 1);
	in = reader_of(value.data, value.len);
	cache.generation = read_u64(&in);
	cache.generation_bytes = read_u64(&in);
	cache.has_previous = read_u8(&in);
	if (cache.generation == 0 || cache.generation > UINT32_MAX)
		return (struct summary_cache){ meta, budget_bytes, .generation = 1 };
	return cache;
}

/* The state is saved with each summary, so that runs that fail cannot grow the cache beyond its budget. */
void summary_cache_put(struct summary_cache *cache, const struct target *page, const struct buf *summary)
{
	AUTO_BUF struct buf value = { 0 };

	if (cache->generation_bytes >= cache->budget_bytes)
		return;
	buf_put(&value, summary->data, summary->len);
	buf_put_u64(&value, sum_of(page, value.data, value.len));
	meta_put(cache->meta, key_of(cache->generation, page->ptr.addr), value.data, value.len);
	cache->generation_bytes += cost_bytes(summary);
	cache->used_bytes += cost_bytes(summary);
	save_state(cache);
}

/* Takes the sum off the end of a value, and returns whether it is right. */
static bool strip_sum(const struct target *page, struct buf *value)
{
	struct reader trailer;

	if (value->len < SUM_BYTES)
		return false;
	value->len -= SUM_BYTES;
	trailer = reader_of(value->data + value->len, SUM_BYTES);
	if (read_u64(&trailer) == sum_of(page, value->data, value->len) ||
	    PLANTED("gc trusts damaged summaries"))
		return true;
	COVER("a page's summary in RocksDB was damaged");
	return false;
}

static void get_from(struct summary_cache *cache, uint64_t generation, struct summary_lookup *const *lookups,
		     size_t count)
{
	AUTO_FREE struct meta_key *keys = mem_zalloc(count, sizeof(*keys));
	AUTO_FREE struct buf *values = mem_zalloc(count, sizeof(*values));
	size_t asked = 0;

	for (size_t i = 0; i < count; i++) {
		if (!lookups[i]->is_found)
			keys[asked++] = key_of(generation, lookups[i]->page.ptr.addr);
	}
	if (asked)
		meta_get(cache->meta, keys, values, asked);
	for (size_t i = 0, at = 0; at < asked; i++) {
		struct summary_lookup *lookup = lookups[i];

		if (lookup->is_found)
			continue;
		lookup->summary = values[at++];
		lookup->is_found = strip_sum(&lookup->page, &lookup->summary);
		if (!lookup->is_found)
			buf_free(&lookup->summary);
		else if (generation == cache->generation)
			cache->used_bytes += cost_bytes(&lookup->summary);
		else
			summary_cache_put(cache, &lookup->page, &lookup->summary);
	}
}

void summary_cache_get(struct summary_cache *cache, struct summary_lookup *const *lookups, size_t count)
{
	get_from(cache, cache->generation, lookups, count);
	if (cache->has_previous)
		get_from(cache, cache->generation - 1, lookups, count);
}

void summary_cache_trim(struct summary_cache *cache)
{
	/* In a full generation, garbage keeps live summaries out, so less of it is worth a new one. */
	uint64_t garbage_max_bytes =
		cache->generation_bytes >= cache->budget_bytes ? cache->used_bytes / 8 : cache->used_bytes;

	if (cache->has_previous) {
		COVER("a generation of summaries was dropped");
		meta_delete_range(cache->meta, first_key_of(1), first_key_of(cache->generation));
		meta_delete_range(cache->meta, first_key_of(cache->generation + 1), first_key_of(UINT64_MAX));
	}
	cache->has_previous = cache->generation_bytes > cache->used_bytes + garbage_max_bytes;
	if (cache->has_previous) {
		cache->generation++;
		cache->generation_bytes = 0;
	}
	save_state(cache);
}
