/*
 * Entries are put in the current generation, and one that is found in the generation before is carried over.
 * When the current one has grown well beyond what was carried into it, the older one is dropped. So the
 * entries of deleted objects go away by themselves, and the cache stays within a few times what is in use.
 */
#include "blkd/schema/object_cache.h"

#include <string.h>

#include "base/check.h"
#include "base/table.h"

enum {
	GETS_AT_ONCE = 64, /* hides the store's latency, and leaves half of its slots to others */
	FETCH_TRIES = 3,
	/* The new entries that fill a generation, beyond as many as were carried into it: about 60 MB. */
	NEW_ENTRIES_MAX = 250000
};

struct lookup {
	struct object_cache *cache;
	struct bucket *bucket;
	const struct store_object *listed;
	struct cached_object *out;
	VEC(size_t) missing; /* indexes of listed */
};

/* Generations count from 2, so the one before is never the state's 0. */
static struct meta_key key_of(uint64_t generation, const char *key)
{
	return meta_key_of(META_OBJECT, generation, key ? hash_str(key) : 0, 0);
}

static void load_state(struct object_cache *cache)
{
	struct meta_key key = key_of(0, NULL);
	AUTO_BUF struct buf value = { 0 };
	struct reader in;

	meta_get(cache->meta, &key, &value, 1);
	if (cache->is_loaded)
		return;
	in = reader_of(value.data, value.len);
	cache->generation = read_u64(&in);
	cache->generation = MAX(cache->generation, 2);
	cache->entries = read_u64(&in);
	cache->carried = read_u64(&in);
	cache->is_loaded = true;
}

static void save_state(struct object_cache *cache)
{
	AUTO_BUF struct buf value = { 0 };

	if (cache->entries > 2 * cache->carried + NEW_ENTRIES_MAX || ONE_TIME_IN(16)) {
		meta_delete_range(cache->meta, key_of(1, NULL), key_of(cache->generation++, NULL));
		cache->entries = cache->carried = 0;
	}
	buf_put_u64(&value, cache->generation);
	buf_put_u64(&value, cache->entries);
	buf_put_u64(&value, cache->carried);
	meta_put(cache->meta, key_of(0, NULL), value.data, value.len);
}

static void keep(struct object_cache *cache, const char *key, const struct cached_object *object)
{
	AUTO_BUF struct buf value = { 0 };

	buf_put_str(&value, object->etag.text);
	buf_put(&value, object->bytes.data, object->bytes.len);
	meta_put(cache->meta, key_of(cache->generation, key), value.data, value.len);
	cache->entries++;
}

/* The object's own checksum covers its key, so an entry that is damaged or another's is a miss. */
static bool take(const struct buf *value, const struct store_object *listed, struct cached_object *out)
{
	struct reader in = reader_of(value->data, value->len);

	read_str(&in, out->etag.text, sizeof(out->etag.text));
	if (in.bad || store_version(out->etag.text) != listed->version)
		return false;
	out->bytes.len = 0;
	buf_put(&out->bytes, in.at, in.left);
	return object_is_intact(&out->bytes, listed->key);
}

static void look_in(struct lookup *lookup, uint64_t generation)
{
	size_t count = lookup->missing.len;
	AUTO_FREE struct meta_key *keys = mem_zalloc(count, sizeof(*keys));
	AUTO_FREE struct buf *values = mem_zalloc(count, sizeof(*values));

	if (!count)
		return;
	for (size_t i = 0; i < count; i++)
		keys[i] = key_of(generation, lookup->listed[lookup->missing.items[i]].key);
	meta_get(lookup->cache->meta, keys, values, count);
	lookup->missing.len = 0;
	for (size_t i = 0; i < count; i++) {
		size_t at = lookup->missing.items[i];

		if (!take(&values[i], &lookup->listed[at], &lookup->out[at])) {
			lookup->missing.items[lookup->missing.len++] = at;
		} else if (generation != lookup->cache->generation) {
			keep(lookup->cache, lookup->listed[at].key, &lookup->out[at]);
			lookup->cache->carried++;
		}
		buf_free(&values[i]);
	}
}

/* Returns 1 if the store lists the key, and 0 if not. */
static int is_listed(struct bucket *bucket, const char *key, struct err *err)
{
	AUTO_LISTING struct bucket_listing listing = { key };
	int rc = 0;

	while (rc == 0 && !listing.is_complete && !listing.page.objects.len)
		rc = bucket_list_next(bucket, &listing, err);
	return rc < 0 ? rc : listing.page.objects.len && strcmp(listing.page.objects.items[0].key, key) == 0;
}

/*
 * The collector frees what a deleted object protected, so one reply that it is absent is not enough. An
 * object that is still listed may have been made anew, and is read again.
 */
static int fetch(void *arg, size_t index, struct err *err)
{
	struct lookup *lookup = arg;
	const struct store_object *listed = &lookup->listed[lookup->missing.items[index]];
	struct cached_object *object = &lookup->out[lookup->missing.items[index]];

	for (int tries = 0; tries < FETCH_TRIES; tries++) {
		int rc = object_fetch(lookup->bucket, listed->key, &object->bytes, &object->etag, err);

		if (rc == 0 && lookup->cache && listed->version)
			keep(lookup->cache, listed->key, object);
		if (rc == -ENOENT)
			rc = is_listed(lookup->bucket, listed->key, err);
		if (rc <= 0)
			return rc;
	}
	return err_set(err, -EBADMSG, "the store lists %s, but says that it is missing; try again",
		       listed->key);
}

int object_cache_get(struct object_cache *cache, struct bucket *bucket, const struct store_object *listed,
		     size_t count, struct cached_object *out, struct err *err)
{
	struct lookup lookup = { cache, bucket, listed, out };
	uint64_t entries = 0;
	int rc;

	for (size_t i = 0; i < count; i++)
		vec_push(&lookup.missing, i);
	if (cache && !cache->is_loaded)
		load_state(cache);
	if (cache) {
		entries = cache->entries;
		look_in(&lookup, cache->generation);
		look_in(&lookup, cache->generation - 1);
	}
	rc = fiber_each(lookup.missing.len, GETS_AT_ONCE, fetch, &lookup, err);
	if (cache && cache->entries != entries)
		save_state(cache);
	free(lookup.missing.items);
	return rc;
}
