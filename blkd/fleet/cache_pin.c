/* The list is stored as one value in RocksDB, like the index of the read cache that it describes. */
#include "blkd/fleet/cache_pin.h"

#include <string.h>

#include "base/check.h"
#include "base/diag.h"

#define CACHE_PINS_MAGIC UINT32_C(0x314b4b42) /* "BKK1"; the last byte is the version */
/* The time allowed for each batch of map pages. Giving up costs little, since unpinning is only put off. */
#define BATCH_TIMEOUT_NS (5 * NS_PER_S)
/* In an outage the pages can come only from RocksDB, so a longer wait would gain nothing. */
#define OUTAGE_TIMEOUT_NS (500 * NS_PER_MS)
enum {
	NAMES_SHOWN = 3 /* so that the message fits in a struct err */
};

void cache_pins_load(struct cache_pins *cache_pins, struct meta *meta)
{
	struct meta_key key = meta_key_of(META_CACHE_PINS, 0, 0, 0);
	AUTO_BUF struct buf value = { 0 };
	struct reader in;

	if (!cache_pins->loaded)
		meta_get(meta, &key, &value, 1);
	/* Another fiber may have loaded them meanwhile. */
	if (cache_pins->loaded)
		return;
	in = reader_of(value.data, value.len);
	in.bad = read_u32(&in) != CACHE_PINS_MAGIC;
	while (in.left && !in.bad) {
		struct cache_pin cache_pin = { 0 };

		read_str(&in, cache_pin.name, sizeof(cache_pin.name));
		cache_pin.what.map = root_decode(&in);
		cache_pin.what.hot = root_decode(&in);
		cache_pin.what.hot_only = read_u8(&in);
		if (!in.bad)
			list_push(&cache_pins->list,
				  &((struct cache_pin *)mem_dup(&cache_pin, sizeof(cache_pin)))->link);
	}
	cache_pins->loaded = true;
}

static void save(const struct cache_pins *cache_pins, struct meta *meta)
{
	AUTO_BUF struct buf value = { 0 };

	buf_put_u32(&value, CACHE_PINS_MAGIC);
	list_each(cache_pin, &cache_pins->list, struct cache_pin, link) {
		if (!*cache_pin->name)
			continue;
		buf_put_str(&value, cache_pin->name);
		root_encode(&value, &cache_pin->what.map);
		root_encode(&value, &cache_pin->what.hot);
		buf_put_u8(&value, cache_pin->what.hot_only);
	}
	meta_put(meta, meta_key_of(META_CACHE_PINS, 0, 0, 0), value.data, value.len);
}

static void lock(struct cache_pins *cache_pins, struct cache *cache)
{
	read_cache_wait_loaded(cache->read_cache);
	while (cache_pins->busy)
		fiber_wait(&cache_pins->idle);
	cache_pins->busy = true;
	cache_pins_load(cache_pins, cache->meta);
}

static void unlock(struct cache_pins *cache_pins)
{
	ASSERT(cache_pins->busy);
	cache_pins->busy = false;
	waitq_wake(&cache_pins->idle);
}

struct pinning {
	struct layers *layers;
	bool lasting;
	struct deadline deadline;
};

static void renew_deadline(struct pinning *pinning)
{
	const struct layers *layers = pinning->layers;
	bool is_outage = bucket_stats(layers->packs.bucket)->failing_since_ns;

	pinning->deadline.at_ns =
		loop_now_ns(layers->loop) + (is_outage ? OUTAGE_TIMEOUT_NS : BATCH_TIMEOUT_NS);
}

static int pin_blocks(void *arg, const struct block_ptr *ptrs, size_t count, struct err *err)
{
	struct pinning *pinning = arg;

	(void)err;
	for (size_t i = 0; i < count; i++)
		read_cache_pin(pinning->layers->cache->read_cache, ptrs[i].addr, pinning->lasting);
	renew_deadline(pinning);
	return 0;
}

/*
 * Pins the cached blocks of one pin's map. A map that is damaged or has been collected pins nothing, and is
 * not an error. Any other failure may be temporary, and is returned.
 */
static int pin_map(struct layers *layers, const struct cache_pin *cache_pin, struct err *err)
{
	struct pinning pinning = { layers, *cache_pin->name != '\0' };
	struct deadline *before = fiber_set_deadline(&pinning.deadline);
	struct block_set_name what = cache_pin->what;
	AUTO_BLOCK_SET struct block_set block_set = { 0 };
	int rc;

	renew_deadline(&pinning);
	if (!what.hot_only)
		what.hot = (struct map_root){ 0 };
	rc = block_set_open(layers, &what, &block_set, err);
	if (rc == 0 && what.hot.height && !block_set.set.entries.len)
		rc = err_set(err, -EBADMSG, "its hot set is gone");
	if (rc == 0)
		rc = block_set_resolve(&block_set, &what, err);
	if (rc == 0)
		rc = block_set_each(&block_set, &(struct block_set_visit){ pin_blocks, &pinning, 16, 1 },
				    err);
	fiber_set_deadline(before);
	if (rc == -EBADMSG && pinning.lasting)
		diag_warn("the cache pin of %s no longer covers all of its blocks: %s; warm it again, or "
			  "evict it",
			  cache_pin->name, err->text);
	if (rc < 0 && rc != -EBADMSG)
		return err_prefix(err, "cannot read the map of %s",
				  pinning.lasting ? cache_pin->name : "a warm that is in progress");
	return 0;
}

/*
 * Pins the blocks of every listed pin again, unpins all others, and saves the result. new_pin, which may be
 * NULL, goes first, so that it takes effect even if another pin's map cannot be read.
 */
static void recompute_pins(struct cache_pins *cache_pins, struct layers *layers,
			   const struct cache_pin *new_pin)
{
	struct cache *cache = layers->cache;
	struct err err;
	int rc;

	/* A sweep over a list that is incomplete or changing would unpin blocks that are needed. */
	ASSERT(cache_pins->busy && cache_pins->loaded);
	read_cache_pins_begin_renewal(cache->read_cache);
	rc = new_pin ? pin_map(layers, new_pin, &err) : 0;
	list_each(cache_pin, &cache_pins->list, struct cache_pin, link) {
		if (rc == 0 && cache_pin != new_pin)
			rc = pin_map(layers, cache_pin, &err);
	}
	if (rc == 0)
		read_cache_pins_end_renewal(cache->read_cache);
	else if (cache_pins->sweep != SWEEP_PUT_OFF)
		diag_warn("%s; all pinned blocks stay pinned until it can be read", err.text);
	/* Only a timeout, as in an outage, is worth another try before the next regular review. */
	cache_pins->wants_review |= rc == -ETIMEDOUT;
	cache_pins->sweep = rc == 0 ? SWEEP_DONE : SWEEP_PUT_OFF;
	save(cache_pins, cache->meta);
	read_cache_save(cache->read_cache);
	meta_drain(cache->meta);
}

bool cache_pin_name_is_under(const char *pin_name, const char *name)
{
	size_t len = strlen(name);

	return str_starts(pin_name, name) && (!pin_name[len] || pin_name[len] == '/' || name[len - 1] == '@');
}

bool cache_pin_exists(const struct cache_pins *cache_pins, const char *name)
{
	list_each(cache_pin, &cache_pins->list, struct cache_pin, link) {
		if (cache_pin_name_is_under(cache_pin->name, name))
			return true;
	}
	return false;
}

static bool forget(struct cache_pins *cache_pins, const char *name)
{
	bool found = false;

	list_each(cache_pin, &cache_pins->list, struct cache_pin, link) {
		if (cache_pin_name_is_under(cache_pin->name, name)) {
			link_remove(&cache_pin->link);
			free(cache_pin);
			found = true;
		}
	}
	return found;
}

void cache_pin_begin(struct cache_pins *cache_pins, struct cache *cache, struct cache_pin *cache_pin)
{
	lock(cache_pins, cache);
	list_push(&cache_pins->list, &cache_pin->link);
	unlock(cache_pins);
}

void cache_pin_end(struct cache_pins *cache_pins, struct layers *layers, struct cache_pin *cache_pin,
		   const char *name)
{
	struct cache_pin *lasting = NULL;

	lock(cache_pins, layers->cache);
	link_remove(&cache_pin->link);
	if (name) {
		lasting = mem_dup(cache_pin, sizeof(*cache_pin));
		cache_pins->pins_made++;
		forget(cache_pins, name);
		STR_SET(lasting->name, name);
		list_push(&cache_pins->list, &lasting->link);
	}
	recompute_pins(cache_pins, layers, lasting);
	unlock(cache_pins);
}

bool cache_pin_drop(struct cache_pins *cache_pins, struct layers *layers, const char *name)
{
	bool found;

	/* Every `rm` comes here, and should not queue behind work on other pins. */
	cache_pins_load(cache_pins, layers->cache->meta);
	if (!cache_pin_exists(cache_pins, name))
		return false;
	lock(cache_pins, layers->cache);
	found = forget(cache_pins, name);
	if (found)
		recompute_pins(cache_pins, layers, NULL);
	unlock(cache_pins);
	return found;
}

void cache_pins_catch_up(struct cache_pins *cache_pins, struct layers *layers)
{
	lock(cache_pins, layers->cache);
	if (cache_pins->sweep != SWEEP_DONE && read_cache_pinned_bytes(layers->cache->read_cache))
		recompute_pins(cache_pins, layers, NULL);
	unlock(cache_pins);
}

/* The pins of a sandbox snapshot's parts are neighbours in the list, and count as one. */
struct cache_pin_refs cache_pins_refs(struct cache_pins *cache_pins, struct meta *meta)
{
	struct cache_pin_refs refs = { 0 };
	char text[REF_SIZE] = "";

	cache_pins_load(cache_pins, meta);
	list_each(cache_pin, &cache_pins->list, struct cache_pin, link) {
		struct ref_name ref;

		if (*text && cache_pin_name_is_under(cache_pin->name, text))
			continue;
		STR_SET(text, cache_pin->name);
		text[strcspn(text, "/")] = '\0';
		if (ref_parse(text, &ref, NULL) == 0)
			vec_push(&refs.list, ref);
	}
	return refs;
}

void cache_pins_describe(const struct cache_pins *cache_pins, struct buf *out)
{
	size_t count = 0;

	list_each(cache_pin, &cache_pins->list, struct cache_pin, link) {
		if (*cache_pin->name && count++ < NAMES_SHOWN)
			buf_printf(out, "%s%.80s", count > 1 ? ", " : "", cache_pin->name);
	}
	buf_printf(out, "%s", count > NAMES_SHOWN ? " and more" : count ? "" : "warms that are in progress");
}
