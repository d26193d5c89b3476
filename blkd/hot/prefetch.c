/*
 * A prefetch first fetches the bundles, several at a time. Then it looks up every listed block in the map
 * that the guest reads, and fetches those that are still missing: the blocks that no bundle has, and those
 * that have changed since the set was saved. No failure here reaches a guest.
 */
#include "blkd/hot/prefetch.h"

#include "base/check.h"
#include "base/diag.h"
#include "blkd/hot/batch.h"
#include "blkd/hot/bundle.h"

/* More at once hides more of the store's latency, and takes more memory: 16 bundles are about 32 MiB. */
enum {
	BUNDLES_AT_ONCE = 16,
	BATCHES_AT_ONCE = 4,
	BATCH_BLOCKS = 2048
};

struct prefetch {
	struct link link;
	struct prefetches *all;
	struct layers *layers;
	struct map_root hot, map;
	uint64_t blocks_max;
	unsigned users;
	struct deadline deadline;
	struct hot_set set;
	bool is_recorded; /* the set could be loaded, and is not a guess */
};

/* Whether the block has changed since the set was saved, as far as the map pages in memory can tell. */
static bool is_known_stale(struct pages *pages, const struct map_root *map, const struct hot_entry *entry)
{
	struct map_answer answer;

	return map_find(pages, map, entry->block, &answer) && !addr_equal(answer.ptr.addr, entry->addr);
}

int prefetch_bundle(struct layers *layers, const struct hot_set *set, size_t number,
		    const struct map_root *map, struct err *err)
{
	const struct hot_bundle *bundle = &set->bundles.items[number - 1];
	VEC(struct block_addr) missing = { 0 };
	size_t lacking = 0;

	for (size_t i = 0; i < set->entries.len; i++) {
		const struct hot_entry *entry = &set->entries.items[i];

		if (entry->bundle != number)
			continue;
		read_cache_wait_for(layers->cache->read_cache, entry->addr);
		if (!is_cached(layers->cache->read_cache, entry->addr) &&
		    !is_known_stale(layers->pages, map, entry))
			vec_push(&missing, entry->addr);
	}
	if (missing.len * FRAME_BLOCKS_MAX > bundle->blocks)
		batch_fetch_from_peers(layers->peers, layers->cache->read_cache, missing.items, missing.len,
				       bundle->ptr.sealed);
	for (size_t i = 0; i < missing.len; i++)
		lacking += !is_cached(layers->cache->read_cache, missing.items[i]);
	free(missing.items);
	fiber_yield();
	/* Fetched singly, each block would cost a whole frame. Take the bundle if that is fewer bytes. */
	return lacking * FRAME_BLOCKS_MAX > bundle->blocks ? bundle_install(layers, &bundle->ptr, err) : 0;
}

static int fetch_bundle(void *arg, size_t index, struct err *err)
{
	struct prefetch *prefetch = arg;
	int rc = prefetch_bundle(prefetch->layers, &prefetch->set, index + 1, &prefetch->map, err);

	if (rc == 0 || rc == -ECANCELED)
		return rc;
	COVER("a hot set was unreadable");
	diag_warn("a part of a hot set is unreadable, which costs only speed: %s", err->text);
	prefetch->all->broken = prefetch->hot;
	return 0;
}

static int fetch_batch(void *arg, size_t index, struct err *err)
{
	struct prefetch *prefetch = arg;
	size_t first = index * BATCH_BLOCKS, count = MIN(prefetch->set.entries.len - first, BATCH_BLOCKS);
	AUTO_FREE uint64_t *blocks = mem_zalloc(count, sizeof(*blocks));
	AUTO_FREE struct block_ptr *ptrs = mem_zalloc(count, sizeof(*ptrs));
	int rc;

	for (size_t i = 0; i < count; i++)
		blocks[i] = prefetch->set.entries.items[first + i].block;
	rc = batch_resolve(prefetch->layers->pages, &prefetch->map, blocks, count, ptrs, err);
	for (size_t i = 0; rc == 0 && i < count; i++)
		read_cache_wait_for(prefetch->layers->cache->read_cache, ptrs[i].addr);
	return rc < 0 ? rc
		      : batch_fetch(prefetch->layers->fetcher, prefetch->layers->cache->read_cache, ptrs,
				    count, err);
}

/* Cuts the set down to blocks_max. The first bundles stay, because they hold what a guest reads first. */
static void trim(struct hot_set *set, uint64_t blocks_max)
{
	size_t bundles = 0, kept = 0;

	if (set->entries.len <= blocks_max)
		return;
	for (; bundles < set->bundles.len && set->bundles.items[bundles].blocks <= blocks_max; bundles++)
		blocks_max -= set->bundles.items[bundles].blocks;
	for (size_t i = 0; i < set->entries.len; i++) {
		const struct hot_entry *entry = &set->entries.items[i];

		if (entry->bundle > bundles || (!entry->bundle && blocks_max == 0))
			continue;
		blocks_max -= !entry->bundle;
		set->entries.items[kept++] = *entry;
	}
	set->entries.len = kept;
	set->bundles.len = bundles;
}

static void run(void *arg)
{
	struct prefetch *prefetch = arg;
	struct hot_set *set = &prefetch->set;
	struct err err;
	int rc;

	fiber_set_deadline(&prefetch->deadline);
	if (read_cache_is_loading_blindly(prefetch->layers->cache->read_cache))
		read_cache_wait_loaded(prefetch->layers->cache->read_cache);
	rc = hot_set_load(prefetch->layers->pages, &prefetch->hot, set, &err);
	prefetch->is_recorded = set->entries.len && !hot_set_is_guess(set);
	trim(set, prefetch->blocks_max);
	if (rc == 0)
		rc = fiber_each(set->bundles.len, BUNDLES_AT_ONCE, fetch_bundle, prefetch, &err);
	if (rc == 0)
		fiber_each(div_round_up(set->entries.len, BATCH_BLOCKS), BATCHES_AT_ONCE, fetch_batch,
			   prefetch, &err);
	fiber_set_deadline(NULL);
	hot_set_free(set);
	link_remove(&prefetch->link);
	if (prefetch->users == 0)
		free(prefetch);
}

struct prefetch *prefetch_join(struct prefetches *all, struct layers *layers, const struct map_root *hot,
			       const struct map_root *map, uint64_t blocks_max)
{
	struct prefetch *prefetch;

	if (!hot->height)
		return NULL;
	list_each(other, &all->running, struct prefetch, link) {
		if (other->users && root_equal(&other->hot, hot) && root_equal(&other->map, map)) {
			other->users++;
			return other;
		}
	}
	prefetch = NEW(struct prefetch);
	*prefetch = (struct prefetch){
		.all = all, .layers = layers, .hot = *hot, .map = *map, .blocks_max = blocks_max, .users = 1
	};
	list_push(&all->running, &prefetch->link);
	fiber_start(layers->loop, run, prefetch);
	return prefetch;
}

bool prefetch_covers_start_up(const struct prefetch *prefetch)
{
	return prefetch && (link_is_listed(&prefetch->link) || prefetch->is_recorded);
}

void prefetch_leave(struct prefetch *prefetch)
{
	if (!prefetch || --prefetch->users)
		return;
	prefetch->deadline.cancelled = true;
	if (!link_is_listed(&prefetch->link))
		free(prefetch);
}
