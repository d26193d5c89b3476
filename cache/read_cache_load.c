/*
 * Loads the read cache's index at a start, which waits only for a bounded part of it. A fiber loads the rest,
 * and until it has come to a segment, that segment is neither free nor in a queue.
 *
 * A read that misses meanwhile asks for its address. The fiber looks that up in the directory, and loads the
 * segments named there out of turn. So the read waits for two lookups in RocksDB, however large the cache is.
 */
#include "base/check.h"
#include "cache/read_cache_state.h"

/*
 * There is no directory after a start by the first release, or when the cache's size has changed greatly.
 * Reads that miss then wait for the whole index, but only this long after the start, which is enough for tens
 * of GiB.
 */
#define BLIND_WAIT_NS (2 * NS_PER_S)
enum {
	/*
	 * A start waits until it has looked up this many segments (16 GiB), or found this many in use (512
	 * MiB).
	 */
	LOADS_AT_START_MAX = 8192,
	FOUND_AT_START_MAX = 256,
};

/*
 * Segments are loaded from the top down. Each goes to the front of its queue, because lower segments were
 * filled earlier and should be evicted earlier.
 */
static void take_or_free(struct read_cache *read_cache, uint32_t place)
{
	struct read_cache_segment *segment = &read_cache->segments[place];

	if (place < read_cache->space->file_segments)
		read_cache->space->written[place] = segment->valid_blocks;
	if (!segment->valid_blocks) {
		read_cache_release(read_cache, place);
		return;
	}
	read_cache_enqueue(read_cache, place, segment->queue);
	link_remove(&segment->queued);
	list_push_front(&read_cache->queues[segment->queue], &segment->queued);
}

/*
 * Loads up to `most` of the last places in the list, passing over those that are loaded already. Sets *left
 * to how many come before them, and returns how many had an index. Waits for RocksDB.
 */
static size_t load_last(struct read_cache *read_cache, const uint32_t *list, size_t *left, size_t most)
{
	bool *is_unloaded = read_cache->loader.is_unloaded;
	uint32_t places[LOADS_AT_ONCE];
	size_t at = *left, count = 0, found;

	for (; at && count < most; at--) {
		bool is_wanted = is_unloaded[list[at - 1]];

		for (size_t i = 0; i < count; i++)
			is_wanted &= places[i] != list[at - 1];
		if (is_wanted)
			places[count++] = list[at - 1];
	}
	found = count ? read_cache_read_index(read_cache, places, count) : 0;
	for (size_t i = 0; i < count; i++) {
		is_unloaded[places[i]] = false;
		take_or_free(read_cache, places[i]);
	}
	*left = at;
	return found;
}

static size_t load_more(struct read_cache *read_cache, size_t most)
{
	return load_last(read_cache, read_cache->loader.backlog.items, &read_cache->loader.backlog.len, most);
}

/* Loads the segments that may hold what the first few askers want. */
static void load_what_is_asked(struct read_cache *read_cache)
{
	uint32_t buckets[BUCKETS_AT_ONCE];
	struct places places = { 0 };
	size_t count = 0;

	COVER("a part of the index was loaded out of turn");
	list_each(asker, &read_cache->loader.askers, struct read_cache_waiter, link) {
		if (count == BUCKETS_AT_ONCE)
			break;
		if (count == 0 || buckets[count - 1] != asker->bucket)
			buckets[count++] = asker->bucket;
	}
	directory_look_up(read_cache, buckets, count, &places);
	while (places.list.len)
		load_last(read_cache, places.list.items, &places.list.len, LOADS_AT_ONCE);
	free(places.list.items);
	while (count)
		read_cache->loader.is_known[buckets[--count]] = true;
}

static bool must_wait(const struct read_cache *read_cache, uint32_t bucket)
{
	return read_cache_is_loading(read_cache) && !read_cache->loader.is_overdue &&
	       !read_cache->loader.is_known[bucket];
}

/* The askers are set apart first, as a callback may add or cancel any. */
static void answer_askers(struct read_cache *read_cache)
{
	struct list answered = { 0 };
	struct read_cache_waiter *waiter;

	list_each(asker, &read_cache->loader.askers, struct read_cache_waiter, link) {
		if (must_wait(read_cache, asker->bucket))
			continue;
		link_remove(&asker->link);
		list_push(&answered, &asker->link);
	}
	while ((waiter = list_pop(&answered, struct read_cache_waiter, link)))
		waiter->done(waiter);
}

static void end_loading(struct read_cache *read_cache)
{
	struct loader *loader = &read_cache->loader;
	struct read_cache_waiter *waiter;

	free(loader->backlog.items);
	free(loader->is_known);
	loader->backlog.items = NULL;
	loader->is_known = NULL;
	directory_review(read_cache);
	loop_defer(read_cache->space->loop, &read_cache->space_taken);
	waitq_wake(&loader->loaded);
	while ((waiter = list_pop(&loader->load_waiters, struct read_cache_waiter, link)))
		waiter->done(waiter);
}

static void load_the_rest(void *arg)
{
	struct read_cache *read_cache = arg;
	struct loader *loader = &read_cache->loader;
	uint64_t overdue_ns = loop_now_ns(read_cache->space->loop) + BLIND_WAIT_NS;

	COVER("the read cache's index was loaded in the background");
	while (read_cache_is_loading(read_cache)) {
		if (list_is_empty(&loader->askers) && ONE_TIME_IN(2))
			fiber_wait_for(&loader->asked, NS_PER_S);
		if (read_cache->directory.is_whole && !list_is_empty(&loader->askers)) {
			load_what_is_asked(read_cache);
			answer_askers(read_cache);
		}
		load_more(read_cache, ONE_TIME_IN(2) ? 1 : LOADS_AT_ONCE);
		loader->is_overdue |= !read_cache->directory.is_whole &&
				      (loop_now_ns(read_cache->space->loop) >= overdue_ns || ONE_TIME_IN(2));
		answer_askers(read_cache);
	}
	end_loading(read_cache);
}

bool read_cache_is_loading(const struct read_cache *read_cache)
{
	return read_cache->loader.backlog.len > 0;
}

bool read_cache_is_loading_blindly(const struct read_cache *read_cache)
{
	return read_cache_is_loading(read_cache) && !read_cache->directory.is_whole;
}

void read_cache_await_loaded(struct read_cache *read_cache, struct read_cache_waiter *waiter)
{
	list_push(&read_cache->loader.load_waiters, &waiter->link);
}

void read_cache_wait_loaded(struct read_cache *read_cache)
{
	ASSERT_ON_FIBER();
	while (read_cache_is_loading(read_cache))
		fiber_wait(&read_cache->loader.loaded);
}

bool read_cache_may_have(const struct read_cache *read_cache, struct block_addr addr)
{
	return read_cache_is_loading(read_cache) &&
	       must_wait(read_cache, directory_bucket_of(read_cache, addr));
}

void read_cache_ask(struct read_cache *read_cache, struct block_addr addr, struct read_cache_waiter *waiter)
{
	ASSERT(read_cache_may_have(read_cache, addr));
	waiter->bucket = directory_bucket_of(read_cache, addr);
	list_push(&read_cache->loader.askers, &waiter->link);
	waitq_wake(&read_cache->loader.asked);
}

struct latched_asker {
	struct read_cache_waiter waiter;
	struct latch latch;
};

static void asker_answered(struct read_cache_waiter *waiter)
{
	latch_open(&container_of(waiter, struct latched_asker, waiter)->latch, 0);
}

void read_cache_wait_for(struct read_cache *read_cache, struct block_addr addr)
{
	struct latched_asker asker = { .waiter.done = asker_answered };
	uint64_t sum;

	if (!read_cache_may_have(read_cache, addr) || read_cache_find(read_cache, addr, false, &sum))
		return;
	read_cache_ask(read_cache, addr, &asker.waiter);
	latch_wait(&asker.latch);
}

static void plan_load(struct read_cache *read_cache, uint32_t place)
{
	read_cache->loader.is_unloaded[place] = true;
	vec_push(&read_cache->loader.backlog, place);
}

/* The cache file goes last, and so is loaded first, because the log needs its free segments. */
static void plan_loads(struct read_cache *read_cache, const bool *in_log, bool discard)
{
	for (size_t i = 0; i < read_cache->devices->count; i++) {
		const struct device *device = &read_cache->devices->each[i];

		for (uint32_t at = 1, end = device->end_place - device->first_place; at + 1 < end; at++) {
			if (device->is_new)
				devices_give(read_cache->devices, device->end_place - 1 - at);
			else
				plan_load(read_cache, device->first_place + at);
		}
	}
	for (uint32_t place = 1; place < read_cache->space->limit; place++) {
		read_cache->space->written[place] = in_log[place];
		if (!in_log[place] && !discard)
			plan_load(read_cache, place);
	}
	for (uint32_t place = read_cache->space->limit - 1; discard && place > 0; place--) {
		if (!in_log[place])
			read_cache_release(read_cache, place);
	}
}

static void load_log_segments(struct read_cache *read_cache, const bool *in_log)
{
	VEC(uint32_t) logged = { 0 };

	for (uint32_t place = 1; place < read_cache->space->limit; place++) {
		if (in_log[place])
			vec_push(&logged, place);
	}
	for (size_t i = 0; i < logged.len; i += LOADS_AT_ONCE)
		read_cache_read_index(read_cache, logged.items + i, MIN(logged.len - i, LOADS_AT_ONCE));
	free(logged.items);
}

void read_cache_load(struct read_cache *read_cache, const bool *in_log, bool discard)
{
	size_t found = ONE_TIME_IN(3) ? FOUND_AT_START_MAX : 0;

	directory_open(read_cache);
	read_cache->loader.is_known = mem_zalloc(read_cache->directory.buckets, sizeof(bool));
	read_cache_prune_index(read_cache, discard);
	plan_loads(read_cache, in_log, discard);
	if (!discard)
		load_log_segments(read_cache, in_log);
	for (size_t asked = 0;
	     read_cache_is_loading(read_cache) && asked < LOADS_AT_START_MAX && found < FOUND_AT_START_MAX;
	     asked += LOADS_AT_ONCE)
		found += load_more(read_cache, LOADS_AT_ONCE);
	if (read_cache_is_loading(read_cache))
		fiber_start(read_cache->space->loop, load_the_rest, read_cache);
	else
		end_loading(read_cache);
}
