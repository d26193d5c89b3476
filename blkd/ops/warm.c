/*
 * `warm` and `evict`. A warm first counts the blocks, to refuse what cannot fit, and then fetches them. It
 * pins each block as it arrives, even without --pin, or its later blocks would evict its first.
 */
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "blkd/hot/batch.h"
#include "blkd/layer/build.h"
#include "blkd/ops/cache_pin_review.h"
#include "blkd/ops/fleet.h"
#include "blkd/ops/retry_after_gc.h"
#include "blkd/ops/sandbox_internal.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/own_record.h"
#include "blkd/volume/source.h"
#include "blkd/volume/template.h"

enum {
	FILL_TRIES = 8,	      /* fetches of one batch whose blocks keep being evicted */
	BATCH_MIB = 4,	      /* as much as a pack has by default */
	COUNT_BATCH_MIB = 64, /* counting reads only map pages, so its batches can be large */
	COUNTS_AT_ONCE = 16
};

struct warming {
	struct node *node;
	const struct ref_name *ref;
	const struct warm_options *options;
	struct cache_pin cache_pin;
	struct block_set block_set;
	struct warm_report report;
	struct progress *progress;
	uint64_t room_bytes, unpinned_bytes; /* the most that may be pinned; what this warm would add */
	uint64_t throttled_until_ns;
	unsigned fetching; /* batches */
	struct waitq fetched;
};

static int refuse(const struct warming *warming, struct err *err)
{
	uint64_t pinned = read_cache_pinned_bytes(warming->node->cache.read_cache);
	AUTO_BUF struct buf others = { 0 };

	if (pinned) {
		buf_printf(&others, ", and %s is pinned by ", size_text(pinned).text);
		cache_pins_describe(&warming->node->cache_pins, &others);
	}
	return err_set(
		err, -ENOSPC,
		"%s does not fit: it needs at least %s, this cache can %s %s%s; use --hot, evict a pin, or "
		"raise --cache-size",
		ref_text(warming->ref).text, size_text(warming->unpinned_bytes).text,
		warming->options->pin ? "pin" : "be warmed with", size_text(warming->room_bytes).text,
		pinned ? (char *)others.data : "");
}

static int count_blocks(void *arg, const struct block_ptr *ptrs, size_t count, struct err *err)
{
	struct warming *warming = arg;
	struct read_cache *read_cache = warming->node->cache.read_cache;

	warming->report.bytes += count * BLOCK_BYTES;
	for (size_t i = 0; i < count; i++) {
		warming->unpinned_bytes += read_cache_is_pinned(read_cache, ptrs[i].addr) ? 0 : BLOCK_BYTES;
		warming->report.fetched_bytes += is_cached(read_cache, ptrs[i].addr) ? 0 : BLOCK_BYTES;
	}
	return warming->unpinned_bytes > warming->room_bytes -
						 MIN(warming->room_bytes, read_cache_pinned_bytes(read_cache))
		       ? refuse(warming, err)
		       : 0;
}

/* Sleeps for as long as these bytes take at the bandwidth cap, and checks for cancellation every 100 ms. */
static int throttle(struct warming *warming, uint64_t bytes, struct err *err)
{
	uint64_t rate = warming->options->bandwidth_bytes, until_ns;
	struct loop *loop = warming->node->loop;
	int rc = 0;

	if (!rate || !bytes)
		return 0;
	until_ns = warming->throttled_until_ns =
		MAX(warming->throttled_until_ns, loop_now_ns(loop)) + bytes * NS_PER_S / rate;
	while (rc == 0 && loop_now_ns(loop) < until_ns) {
		fiber_sleep(MIN(until_ns - loop_now_ns(loop), 100 * NS_PER_MS));
		rc = fiber_check_deadline("the bandwidth cap", err);
	}
	return rc;
}

static size_t pin_blocks(struct read_cache *read_cache, const struct block_ptr *ptrs, size_t count)
{
	size_t missing = 0;

	for (size_t i = 0; i < count; i++)
		missing += !read_cache_pin(read_cache, ptrs[i].addr, false);
	return missing;
}

/* Waits for a place in the window first. The batch that frees one ends by the same deadline. */
static int fetch_batch(struct warming *warming, const struct block_ptr *ptrs, size_t count, struct err *err)
{
	struct fetcher *fetcher = warming->node->layers.fetcher;
	int rc;

	while (warming->fetching >= fetcher_window(fetcher))
		fiber_wait(&warming->fetched);
	warming->fetching++;
	rc = batch_fetch(fetcher, warming->node->cache.read_cache, ptrs, count, err);
	warming->fetching--;
	waitq_wake(&warming->fetched);
	return rc;
}

static int fill_blocks(void *arg, const struct block_ptr *ptrs, size_t count, struct err *err)
{
	struct warming *warming = arg;
	struct read_cache *read_cache = warming->node->cache.read_cache;
	size_t missing = pin_blocks(read_cache, ptrs, count);
	int rc = throttle(warming, missing * BLOCK_BYTES, err);

	for (int tries = 0; rc == 0 && missing; tries++) {
		if (tries == FILL_TRIES ||
		    read_cache_pinned_bytes(read_cache) > read_cache_pin_room_bytes(read_cache))
			return err_set(err, -ENOSPC,
				       "%s does not fit beside the log and other warms; try again when they "
				       "are done",
				       ref_text(warming->ref).text);
		rc = fetch_batch(warming, ptrs, count, err);
		missing = pin_blocks(read_cache, ptrs, count);
	}
	warming->progress->done += count * BLOCK_BYTES;
	return rc;
}

static uint64_t count_missing(struct read_cache *read_cache, const struct hot_set *set, size_t bundle)
{
	uint64_t missing = 0;

	for (size_t i = 0; i < set->entries.len; i++)
		missing += set->entries.items[i].bundle == bundle &&
			   !is_cached(read_cache, set->entries.items[i].addr);
	return missing;
}

/* A damaged bundle is no error, because its blocks are then fetched from their own packs. */
static int fill_bundle(void *arg, size_t index, struct err *err)
{
	struct warming *warming = arg;
	const struct hot_set *set = &warming->block_set.set;
	struct layers *layers = &warming->node->layers;
	uint64_t missing = count_missing(layers->cache->read_cache, set, index + 1);
	int rc = throttle(warming, missing * BLOCK_BYTES, err);

	if (rc == 0)
		rc = prefetch_bundle(layers, set, index + 1, &warming->cache_pin.what.map, err);
	warming->report.fetched_bytes +=
		(missing - MIN(missing, count_missing(layers->cache->read_cache, set, index + 1))) *
		BLOCK_BYTES;
	return rc == -EBADMSG ? 0 : rc;
}

static int fill(struct warming *warming, struct err *err)
{
	/*
	 * The blocks in flight are not pinned yet, so they must fit in the part of the cache that new blocks
	 * enter. They get 1/16 of the cache. Batches are small if that is little, or to keep a capped rate
	 * smooth.
	 */
	size_t flight_mib = MAX(cache_capacity_bytes(&warming->node->cache) / 16 / MIB, 1);
	size_t batch_mib = warming->options->bandwidth_bytes || flight_mib < 4 * BATCH_MIB ? 1 : BATCH_MIB;
	size_t width = MIN(flight_mib / batch_mib, FETCH_WINDOW_MAX);
	struct block_set *block_set = &warming->block_set;
	int rc = block_set_open(&warming->node->layers, &warming->cache_pin.what, block_set, err);

	if (rc == 0 && warming->options->hot) {
		warming->unpinned_bytes = block_set->set.entries.len * BLOCK_BYTES;
		rc = warming->unpinned_bytes > warming->room_bytes
			     ? refuse(warming, err)
			     : fiber_each(block_set->set.bundles.len, width, fill_bundle, warming, err);
		warming->unpinned_bytes = 0;
	}
	if (rc == 0)
		rc = block_set_resolve(block_set, &warming->cache_pin.what, err);
	if (rc == 0)
		rc = block_set_each(
			block_set,
			&(struct block_set_visit){ count_blocks, warming, COUNT_BATCH_MIB, COUNTS_AT_ONCE },
			err);
	*warming->progress = (struct progress){ "warming", 0, warming->report.bytes, true };
	if (rc == 0)
		rc = block_set_each(block_set,
				    &(struct block_set_visit){ fill_blocks, warming, batch_mib, width }, err);
	block_set_close(block_set);
	return rc;
}

struct warm_call {
	struct node *node;
	const struct ref_name *ref;
	const struct warm_options *options;
	struct warm_report *report;
	struct progress *progress;
};

/*
 * A part's pin is called REF/PART, with the REF as the user gave it, because the latest number of a series
 * changes.
 */
static struct ref_text pin_name(const struct ref_name *given, const struct ref_name *disk)
{
	struct ref_text name = ref_text(given);
	size_t len = strlen(name.text);

	if (disk != given)
		snprintf(name.text + len, sizeof(name.text) - len, "/%s",
			 sandbox_record_part(disk->snapshot));
	return name;
}

static int warm_disk(void *arg, const struct ref_name *ref, struct err *err)
{
	const struct warm_call *call = arg;
	const struct warm_options *options = call->options;
	struct node *node = call->node;
	struct warming warming = { node, call->ref, options, .progress = call->progress,
				   .room_bytes = read_cache_pin_room_bytes(node->cache.read_cache) };
	AUTO_SOURCE struct source source = { 0 };
	int rc = source_open(node, ref, SOURCE_PROTECTED, &source, err);

	/* Only a published block has an address to pin. */
	if (rc == 0 && options->pin && !layer_is_published(source.layer))
		rc = membership_wait(node, err);
	if (rc == 0 && options->pin)
		rc = layer_publish(&node->layers, source.layer, err);
	if (rc < 0)
		return rc;
	/* Lasting pins may take half of the cache, so that other disks keep some. */
	if (options->pin)
		warming.room_bytes = MIN(warming.room_bytes, cache_capacity_bytes(&node->cache) / 2);
	else /* the earlier parts of a sandbox snapshot have to stay cached too */
		warming.room_bytes -= MIN(warming.room_bytes, call->report->bytes);
	*warming.progress = (struct progress){ .phase = "reading the map" };
	warming.cache_pin.what = (struct block_set_name){ source.layer->base, source.hot, options->hot };
	cache_pin_begin(&node->cache_pins, &node->cache, &warming.cache_pin);
	rc = fill(&warming, err);
	cache_pin_end(&node->cache_pins, &node->layers, &warming.cache_pin,
		      rc == 0 && options->pin ? pin_name(call->ref, ref).text : NULL);
	if (rc < 0)
		return rc;
	call->report->bytes += warming.report.bytes;
	call->report->fetched_bytes += warming.report.fetched_bytes;
	if (!options->pin || node->config.read_only)
		return 0;
	return template_put(node, pin_name(call->ref, ref).text, ref->volume, &source, err);
}

int ops_warm(struct node *node, const struct ref_name *ref, const struct warm_options *options,
	     struct warm_report *out, struct progress *progress, struct err *err)
{
	struct progress unwatched;
	int rc;

	*out = (struct warm_report){ 0 };
	rc = each_part(node, ref, warm_disk,
		       &(struct warm_call){ node, ref, options, out, progress ? progress : &unwatched }, err);
	if (rc < 0 && options->pin && out->bytes)
		cache_pins_end(node, ref);
	/* Update the node's record now, so that it makes no request after it has reported the work done. */
	if (rc == 0)
		own_record_settle(node, false);
	return rc;
}

struct eviction {
	struct node *node;
	uint64_t bytes;
};

static int drop_blocks(void *arg, const struct block_ptr *ptrs, size_t count, struct err *err)
{
	struct eviction *eviction = arg;
	struct read_cache *read_cache = eviction->node->cache.read_cache;

	(void)err;
	for (size_t i = 0; i < count; i++) {
		if (!is_cached(read_cache, ptrs[i].addr) || read_cache_is_pinned(read_cache, ptrs[i].addr))
			continue;
		read_cache_forget(read_cache, ptrs[i].addr);
		eviction->bytes += BLOCK_BYTES;
	}
	return 0;
}

static int evict_disk(void *arg, const struct ref_name *ref, struct err *err)
{
	struct eviction *eviction = arg;
	struct node *node = eviction->node;
	AUTO_SOURCE struct source source = { 0 };
	AUTO_BLOCK_SET struct block_set block_set = { 0 };
	int rc = source_open(node, ref, SOURCE_UNPROTECTED, &source, err);

	if (rc < 0)
		return rc;
	rc = block_set_open(&node->layers, &(struct block_set_name){ .map = source.layer->base }, &block_set,
			    err);
	if (rc == 0)
		rc = block_set_each(&block_set, &(struct block_set_visit){ drop_blocks, eviction, 16, 4 },
				    err);
	read_cache_save(node->cache.read_cache);
	meta_drain(node->cache.meta);
	return rc;
}

int ops_evict(struct node *node, const struct ref_name *ref, uint64_t *evicted_bytes, struct err *err)
{
	bool was_pinned = cache_pins_end(node, ref);
	struct eviction eviction = { node };
	int rc = RETRY_AFTER_GC(each_part(node, ref, evict_disk, &eviction, err));

	*evicted_bytes = eviction.bytes;
	return rc == -ENOENT && was_pinned ? 0 : rc;
}
