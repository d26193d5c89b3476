/*
 * The directory tells, from RocksDB, which segments may hold a block. A very large index takes a minute or
 * more to load, and with the directory a read that misses meanwhile waits only for the few segments that
 * matter.
 *
 * Addresses are taken in spans, and each span is hashed to a bucket. A bucket's value lists the segments that
 * have blocks of its spans. A fiber adds a segment to its buckets a moment after it has got new blocks.
 * Nothing is written when blocks go: an entry names one life of its segment, and is dropped at the bucket's
 * next update if that life is over. The directory is only a hint. A wrong entry loads a segment early, and a
 * missing one sends a read to the store.
 */
#include <endian.h>
#include <string.h>

#include "base/check.h"
#include "base/table.h"
#include "cache/read_cache_state.h"

#define DIRECTORY_MAGIC UINT32_C(0x31444b42) /* "BKD1"; the last byte is the version */
/* Many changes to a bucket share one update. */
#define UPDATE_DELAY_NS NS_PER_S
/* Guests are stalled while the daemon stops, so it waits no longer than this for a backlog. */
#define SETTLE_MAX_NS (250 * NS_PER_MS)
enum {
	/* As many blocks as a segment has, so data in order takes one or two entries for each segment. */
	SPAN_BLOCKS = 512,
	/* The cache may grow or shrink by this factor before the directory is built anew for its size. */
	RESIZE_FACTOR_MAX = 4,
	/* A round gathers this many (1 MiB), so that scattered blocks share their buckets' updates. */
	ROUND_ADDITIONS = 131072,
	SEGMENTS_PER_TURN = 32
};

/* A segment's place changes with the devices, so an entry has its index in its device or the cache file. */
struct entry {
	uint32_t index;
	uint16_t device; /* the low bits of the device's id; 0 for the cache file */
	uint16_t life;
};

struct addition {
	uint32_t bucket, place;
};

struct additions {
	VEC(struct addition) list;
};

static struct meta_key header_key(void)
{
	return meta_key_of(META_DIRECTORY, 0, 0, 0);
}

static struct meta_key bucket_key(uint32_t bucket)
{
	return meta_key_of(META_DIRECTORY, 1, bucket, 0);
}

uint32_t directory_bucket_of(const struct read_cache *read_cache, struct block_addr addr)
{
	return (uint32_t)hash_u64(addr.node ^ addr.number / SPAN_BLOCKS) % read_cache->directory.buckets;
}

static struct entry entry_of(const struct read_cache *read_cache, uint32_t place)
{
	const struct device *device = devices_at(read_cache->devices, place);

	return (struct entry){ htole32(device ? place - device->first_place : place),
			       htole16(device ? (uint16_t)device->id : 0),
			       htole16(read_cache->segments[place].life) };
}

/* Returns 0 if the entry's segment is not part of the cache. */
static uint32_t place_of(const struct read_cache *read_cache, const struct entry *entry)
{
	uint32_t index = le32toh(entry->index);

	if (!entry->device)
		return index < read_cache->space->limit ? index : 0;
	for (size_t i = 0; i < read_cache->devices->count; i++) {
		const struct device *device = &read_cache->devices->each[i];

		if ((uint16_t)device->id == le16toh(entry->device) &&
		    index < device->end_place - device->first_place)
			return device->first_place + index;
	}
	return 0;
}

void directory_look_up(struct read_cache *read_cache, const uint32_t *buckets, size_t count,
		       struct places *out)
{
	struct meta_key keys[BUCKETS_AT_ONCE] = { 0 };
	struct buf values[BUCKETS_AT_ONCE] = { 0 };

	for (size_t i = 0; i < count; i++)
		keys[i] = bucket_key(buckets[i]);
	meta_get(read_cache->meta, keys, values, count);
	for (size_t i = 0; i < count; i++) {
		for (size_t at = 0; at < values[i].len / sizeof(struct entry); at++)
			vec_push(&out->list, place_of(read_cache, (const struct entry *)values[i].data + at));
		buf_free(&values[i]);
	}
}

static void list_segment(struct read_cache *read_cache, uint32_t place, struct read_cache_block *names,
			 struct additions *out)
{
	uint32_t blocks = read_cache->space->segment_blocks;
	const struct block_addr *last = NULL;

	read_cache->segments[place].is_unlisted = false;
	block_table_list(read_cache->table, place, names);
	for (uint32_t i = 0; i < blocks; i++) {
		const struct block_addr *addr = &names[i].addr;

		if (!(block_table_state(read_cache->table, place * blocks + i) & SLOT_VALID) ||
		    (last && last->node == addr->node &&
		     last->number / SPAN_BLOCKS == addr->number / SPAN_BLOCKS))
			continue;
		vec_push(&out->list, (struct addition){ directory_bucket_of(read_cache, *addr), place });
		last = addr;
	}
}

static int by_bucket_and_place(const void *left, const void *right)
{
	const struct addition *a = left, *b = right;

	return a->bucket != b->bucket ? compare_u64(a->bucket, b->bucket) : compare_u64(a->place, b->place);
}

static void sort_additions(void *arg)
{
	vec_sort(&((struct additions *)arg)->list, by_bucket_and_place);
}

static bool is_alive(const struct read_cache *read_cache, uint32_t place, const struct entry *entry)
{
	const struct read_cache_segment *segment = &read_cache->segments[place];

	return read_cache->loader.is_unloaded[place] ||
	       (segment->valid_blocks && segment->life == le16toh(entry->life));
}

/* Rewrites a bucket that had this value, with the additions, which are sorted. */
static void update_bucket(struct read_cache *read_cache, const struct buf *value,
			  const struct addition *added, size_t count)
{
	AUTO_BUF struct buf out = { 0 };

	for (size_t i = 0; i < value->len / sizeof(struct entry); i++) {
		const struct entry *entry = (const struct entry *)value->data + i;
		struct addition old = { added->bucket, place_of(read_cache, entry) };

		if (is_alive(read_cache, old.place, entry) &&
		    !bsearch(&old, added, count, sizeof(old), by_bucket_and_place))
			buf_put(&out, entry, sizeof(*entry));
	}
	for (size_t i = 0; i < count; i++) {
		struct entry entry = entry_of(read_cache, added[i].place);

		if (i == 0 || added[i].place != added[i - 1].place)
			buf_put(&out, &entry, sizeof(entry));
	}
	meta_put(read_cache->meta, bucket_key(added->bucket), out.data, out.len);
}

/* Updates the first few buckets, and returns how many of the sorted additions that took. It waits. */
static size_t update_buckets(struct read_cache *read_cache, const struct addition *added, size_t count)
{
	struct meta_key keys[BUCKETS_AT_ONCE] = { 0 };
	struct buf values[BUCKETS_AT_ONCE] = { 0 };
	size_t starts[BUCKETS_AT_ONCE + 1] = { 0 }, buckets = 0;

	for (size_t at = 0; at < count && buckets < BUCKETS_AT_ONCE; starts[++buckets] = at) {
		keys[buckets] = bucket_key(added[at].bucket);
		while (at < count && added[at].bucket == added[starts[buckets]].bucket)
			at++;
	}
	meta_get(read_cache->meta, keys, values, buckets);
	for (size_t i = 0; i < buckets; i++) {
		update_bucket(read_cache, &values[i], added + starts[i], starts[i + 1] - starts[i]);
		buf_free(&values[i]);
	}
	return starts[buckets];
}

/*
 * Returns whether it left a backlog. A round updates each bucket once, so it need only wait for RocksDB to
 * have the round before it.
 */
static bool update_round(struct read_cache *read_cache)
{
	struct directory *directory = &read_cache->directory;
	AUTO_FREE struct read_cache_block *names =
		mem_zalloc(read_cache->space->segment_blocks, sizeof(*names));
	struct additions additions = { 0 };
	bool is_full = false;

	for (size_t listed = 1; directory->unlisted.len && !is_full; listed++) {
		list_segment(read_cache, directory->unlisted.items[--directory->unlisted.len], names,
			     &additions);
		is_full = additions.list.len + SPAN_BLOCKS > ROUND_ADDITIONS;
		if (listed % SEGMENTS_PER_TURN == 0)
			fiber_yield();
	}
	fiber_offload(WORK_BLOCKING, sort_additions, &additions);
	meta_drain(read_cache->meta);
	for (size_t done = 0; done < additions.list.len;)
		done += update_buckets(read_cache, additions.list.items + done, additions.list.len - done);
	free(additions.list.items);
	return is_full;
}

void directory_review(struct read_cache *read_cache)
{
	struct directory *directory = &read_cache->directory;
	AUTO_BUF struct buf header = { 0 };

	if (directory->is_updating)
		return;
	if (directory->unlisted.len && !timer_is_running(&directory->timer))
		timer_start(read_cache->space->loop, &directory->timer, UPDATE_DELAY_NS);
	if (directory->is_whole || directory->unlisted.len || read_cache_is_loading(read_cache))
		return;
	directory->is_whole = true;
	buf_put_u32(&header, DIRECTORY_MAGIC);
	buf_put_u32(&header, directory->buckets);
	meta_put(read_cache->meta, header_key(), header.data, header.len);
}

/* What is added during a round waits for the timer again, unless a backlog was left. */
static void update(void *arg)
{
	struct read_cache *read_cache = arg;
	struct directory *directory = &read_cache->directory;

	while (update_round(read_cache))
		continue;
	directory->is_updating = false;
	waitq_wake(&directory->updated);
	directory_review(read_cache);
}

static void start_update(struct timer *timer)
{
	struct read_cache *read_cache = container_of(timer, struct read_cache, directory.timer);

	read_cache->directory.is_updating = true;
	fiber_start(read_cache->space->loop, update, read_cache);
}

void directory_add(struct read_cache *read_cache, uint32_t place)
{
	if (read_cache->segments[place].is_unlisted)
		return;
	read_cache->segments[place].is_unlisted = true;
	vec_push(&read_cache->directory.unlisted, place);
	directory_review(read_cache);
}

void directory_settle(struct read_cache *read_cache)
{
	struct directory *directory = &read_cache->directory;
	struct loop *loop = read_cache->space->loop;
	uint64_t end_ns = loop_now_ns(loop) + SETTLE_MAX_NS;

	while ((directory->is_updating || directory->unlisted.len) && loop_now_ns(loop) < end_ns) {
		timer_stop(loop, &directory->timer);
		if (!directory->is_updating)
			start_update(&directory->timer);
		fiber_wait_for(&directory->updated, end_ns - loop_now_ns(loop));
	}
}

void directory_open(struct read_cache *read_cache)
{
	struct directory *directory = &read_cache->directory;
	uint64_t places = read_cache->devices->end_place, buckets;
	struct meta_key key = header_key();
	AUTO_BUF struct buf header = { 0 };
	struct reader in;

	meta_get(read_cache->meta, &key, &header, 1);
	in = reader_of(header.data, header.len);
	buckets = read_u32(&in) == DIRECTORY_MAGIC ? read_u32(&in) : 0;
	directory->timer.fire = start_update;
	directory->is_whole = buckets * RESIZE_FACTOR_MAX >= places && buckets <= places * RESIZE_FACTOR_MAX;
	directory->buckets = (uint32_t)(directory->is_whole ? buckets : places);
	if (!directory->is_whole)
		meta_delete_range(read_cache->meta, key, meta_key_of(META_DIRECTORY, UINT64_MAX, 0, 0));
}
