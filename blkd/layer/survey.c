/*
 * A survey goes through the disk in windows of one pack's size, several at once, and skips those with no
 * data. It fills at most seven eighths of the index. The import's own hints then replace only those of the
 * base that it has passed.
 */
#include "blkd/layer/survey.h"

#include "base/check.h"
#include "blkd/layer/probe.h"
#include "blkd/layer/read.h"

enum {
	WINDOWS_PER_BATCH = 256,
	CACHE_SHARE = 16 /* the windows under way take at most a sixteenth of the cache, so they stay in it */
};

struct key_fetch {
	struct fetch_waiter waiter;
	struct latch latch;
	uint64_t key_id;
};

static void key_fetched(struct fetch_waiter *waiter, const struct frame *frame, int item,
			const struct err *err)
{
	struct key_fetch *fetch = container_of(waiter, struct key_fetch, waiter);

	(void)err;
	fetch->key_id = item >= 0 ? frame->key_id : 0;
	latch_open(&fetch->latch, 0);
}

int key_check_block(struct key_check *check, const struct block_ptr *ptr, struct err *err)
{
	struct pack_id pack = pack_of(ptr->addr);
	size_t place = pack_hash(pack) % KEY_CHECK_PACKS;
	struct key_fetch fetch = { { key_fetched, *ptr, BUCKET_BULK, .bypass = true,
				     .route = FETCH_FROM_STORE } };
	int rc;

	if (!check->key_id || !ptr->sealed)
		return !check->key_id && !ptr->sealed;
	if (pack_equal(check->packs[place].id, pack))
		return check->packs[place].has_key;
	fetch_submit(check->layers->fetcher, &fetch.waiter);
	rc = latch_wait_until_deadline(&fetch.latch, "the store", err);
	fetch_cancel(&fetch.waiter);
	if (rc < 0)
		return rc;
	check->packs[place].id = pack;
	return check->packs[place].has_key = fetch.key_id == check->key_id;
}

struct survey {
	struct key_check keys;
	struct layer *layer;
	uint64_t scope;
	uint64_t windows[WINDOWS_PER_BATCH]; /* the first block of each */
	size_t window_count;
};

struct window_hints {
	struct survey *survey;
	struct hint_list list;
};

static int note_block(void *arg, uint64_t block, const struct probe *probe, struct err *err)
{
	struct window_hints *window = arg;
	struct key_check *keys = &window->survey->keys;
	struct hint hint = { .block = block, .ptr = probe->ptr };
	int rc;

	if (probe->tier != TIER_CACHE ||
	    !read_cache_find(keys->layers->cache->read_cache, hint.ptr.addr, false, &hint.sum))
		return 0;
	rc = key_check_block(keys, &hint.ptr, err);
	if (rc > 0)
		vec_push(&window->list.hints, hint);
	return MIN(rc, 0);
}

/* Blocks that are damaged, or under a key that the node lacks, just get no hint. */
static int survey_window(void *arg, size_t index, struct err *err)
{
	struct window_hints window = { arg };
	struct survey *survey = arg;
	struct layers *layers = survey->keys.layers;
	uint64_t first = survey->windows[index], count = layers->packs.pack_blocks;
	int rc = layer_read(layers, survey->layer, first * BLOCK_BYTES, NULL, count * BLOCK_BYTES,
			    BUCKET_PREFETCH, err);

	if (rc == 0 || rc == -EBADMSG || rc == -ENOKEY)
		rc = layer_walk(layers, survey->layer, first, first + count, note_block, &window, err);
	if (rc == 0)
		hints_save(&layers->sharing.hints, survey->scope, &window.list);
	free(window.list.hints.items);
	fiber_yield();
	return rc;
}

static int find_window(void *arg, uint64_t block, const struct probe *probe, struct err *err)
{
	struct survey *survey = arg;

	(void)err;
	if (probe->tier == TIER_ZERO)
		return 0;
	survey->windows[survey->window_count++] = block;
	return 1;
}

int survey_layer(struct layers *layers, struct layer *layer, uint64_t lineage, uint64_t key_id,
		 struct err *err)
{
	AUTO_FREE struct survey *survey = NEW(struct survey);
	uint64_t window_blocks = layers->packs.pack_blocks, block = 0, end = VOLUME_BYTES_MAX / BLOCK_BYTES;
	size_t width =
		MIN(cache_capacity_bytes(layers->cache) / CACHE_SHARE / (window_blocks * BLOCK_BYTES) + 1,
		    fetcher_window(layers->fetcher));
	uint64_t windows_left = layers->sharing.hints.list_count / 8 * 7;
	int rc = 0;

	ASSERT(layer_is_published(layer));
	survey->keys.layers = layers;
	survey->keys.key_id = key_id;
	survey->layer = layer;
	survey->scope = hints_scope(lineage, key_id);
	read_cache_wait_loaded(layers->cache->read_cache);
	while (rc == 0 && block < end) {
		size_t found = survey->window_count;

		rc = layer_walk(layers, layer, block, end, find_window, survey, err);
		block = survey->window_count > found && --windows_left
				? survey->windows[found] + window_blocks
				: end;
		if (rc < 0 || (block < end && survey->window_count < WINDOWS_PER_BATCH))
			continue;
		rc = fiber_each(survey->window_count, width, survey_window, survey, err);
		survey->window_count = 0;
	}
	if (rc == 0)
		meta_drain(layers->sharing.hints.meta);
	return rc;
}
