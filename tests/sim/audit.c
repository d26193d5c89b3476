/* Walks heads, snapshot indexes and maps with the daemon's decoders, but with none of its caches or I/O. */
#include "tests/sim/audit.h"

#include <stdio.h>
#include <string.h>

#include "base/checksum.h"
#include "blkd/map/snapshot_index.h"
#include "blkd/schema/forward.h"
#include "blkd/schema/frame.h"
#include "blkd/schema/heads.h"
#include "tests/sim/events.h"
#include "tests/sim/names.h"
#include "tests/sim/world.h"
#include "tests/sim/writers.h"

static const struct object_format forward_format = { "BKW", '1', "forwarding object" };

/* The checksum of the bytes that a key was first sent with. */
struct first_write {
	struct table_link by_key;
	uint64_t sum;
};

/* What an address holds. That never changes, so it is decoded only once. */
struct contents {
	struct table_link by_addr;
	struct page *page;
	size_t cell; /* the cell that a data block was written to */
	uint32_t patterns[BLOCK_SECTORS];
};

struct walk {
	const char *volume;
	struct image *image;		/* to fill in, or NULL */
	void (*visit)(const char *key); /* or NULL */
	struct pack_id last_seen;	/* a pack that was just found to exist */
	const char *snapshot;		/* to look for; NULL walks them all */
	bool has_snapshot;
	const struct head *landing; /* if it is set, the snapshots are only named to events.h */
};

static const struct keyring *keys;
static struct table first_writes, decoded;

static bool open_object(const struct object_format *format, const char *key, const void *data, size_t len,
			struct reader *out)
{
	struct err err;

	if (data &&
	    object_open(&(struct buf){ .data = (uint8_t *)data, .len = len }, format, key, out, &err) < 0)
		violation("%s", err.text);
	return data != NULL;
}

/* Returns where compaction has put the frame, or a hole if no forwarding object has it. */
static struct block_ptr follow_forward(const struct block_ptr *ptr)
{
	struct object_key key = pack_key(FORWARDS_PREFIX, pack_of(ptr->addr));
	struct block_ptr place = PTR_HOLE;
	struct forward forward = { 0 };
	size_t len;
	const void *data = fake_store_peek(key.text, &len);
	struct reader in;

	if (!open_object(&forward_format, key.text, data, len, &in))
		return place;
	read_u64(&in);
	forward_decode(&in, &forward);
	if (forward_find(&forward, ptr->offset))
		place = forward_find(&forward, ptr->offset)->to;
	free(forward.entries.items);
	return place;
}

/* Returns the encoded frame that has the pointer's item. It is a violation if the store lacks it. */
static struct reader find_frame(struct walk *walk, const struct block_ptr *ptr)
{
	struct object_key key = pack_key(PACKS_PREFIX, pack_of(ptr->addr));
	struct block_ptr place = *ptr;
	size_t pack_len, frame_len;
	const uint8_t *pack = fake_store_peek(key.text, &pack_len);
	struct frame frame;
	bool is_compressed;

	if (pack) {
		walk->last_seen = pack_of(ptr->addr);
	} else {
		place = follow_forward(ptr);
		pack = fake_store_peek(pack_key(PACKS_PREFIX, pack_of(place.addr)).text, &pack_len);
	}
	frame_len = place.len;
	if (!pack || !range_fits(place.offset, place.len, pack_len) ||
	    frame_peek(pack + place.offset, &frame_len, &frame, &is_compressed, NULL) < 0 ||
	    frame_find(&frame, ptr->addr) < 0)
		violation("the head of %s reaches item %zu of %s, which the store lacks", walk->volume,
			  addr_index(ptr->addr), key.text);
	return reader_of(pack + place.offset, place.len);
}

static uint64_t addr_key(struct block_addr addr)
{
	return hash_u64(addr.node ^ hash_u64(addr.number));
}

static struct contents *contents_find(struct block_addr addr)
{
	table_each(contents, &decoded, addr_key(addr), struct contents, by_addr)
		return contents;
	return NULL;
}

static struct contents *contents_add(struct block_addr addr)
{
	struct contents *contents = NEW(struct contents);

	table_add(&decoded, &contents->by_addr, addr_key(addr));
	return contents;
}

static void decode_frame(struct reader bytes, struct frame *out)
{
	struct err err;

	if (frame_decode(bytes.at, bytes.left, keys, out, &err) < 0)
		violation("a frame in the store is bad: %s", err.text);
}

static const struct page *load_page(struct walk *walk, const struct block_ptr *ptr, int level)
{
	struct reader bytes = find_frame(walk, ptr);
	struct contents *contents = contents_find(ptr->addr);
	struct frame frame;
	struct err err;

	if (contents)
		return contents->page;
	contents = contents_add(ptr->addr);
	decode_frame(bytes, &frame);
	if (page_decode(frame.data, frame.len, level, &contents->page, &err) < 0)
		violation("a map page of %s is bad: %s", walk->volume, err.text);
	free(frame.data);
	return contents->page;
}

/* A block's bytes name the cell that it was written to, so a whole frame can be checked at once. */
static void decode_blocks(struct reader bytes)
{
	struct frame frame;

	decode_frame(bytes, &frame);
	for (size_t i = 0; i < frame.count; i++) {
		struct contents *contents = contents_add(frame.items[i].addr);

		contents->cell = block_parse(frame.data + i * BLOCK_BYTES, contents->patterns);
	}
	free(frame.data);
}

static void walk_block(struct walk *walk, const struct block_ptr *ptr, uint64_t block)
{
	size_t sector = sector_at(block * BLOCK_BYTES);
	const struct contents *contents;

	if (!ptr_is_stored(ptr)) {
		if (!conditions.has_damaged_disks)
			violation("the head of %s has lost a block, though no disk was damaged",
				  walk->volume);
		if (walk->image)
			image_parse(walk->image, sector, BLOCK_SECTORS, NULL);
		return;
	}
	if (!pack_equal(walk->last_seen, pack_of(ptr->addr)))
		find_frame(walk, ptr);
	if (walk->visit)
		walk->visit(pack_key(PACKS_PREFIX, pack_of(ptr->addr)).text);
	if (!walk->image)
		return;
	if (!contents_find(ptr->addr))
		decode_blocks(find_frame(walk, ptr));
	contents = contents_find(ptr->addr);
	if (contents->cell != CELLS && contents->cell != sector / BLOCK_SECTORS)
		violation("the store has the bytes of another place in sector %zu of %s", sector,
			  walk->volume);
	memcpy(&walk->image->patterns[sector], contents->patterns, sizeof(contents->patterns));
}

static void walk_page(struct walk *walk, const struct block_ptr *ptr, int level, uint64_t first_block)
{
	const struct page *page = load_page(walk, ptr, level);

	for (uint64_t i = 0; i < page->len; i++) {
		uint64_t block = first_block + (i << level_shift((unsigned)level));
		struct block_ptr entry = page_entry(page, i);

		if (ptr_is_hole(&entry))
			continue;
		if (level > 0)
			walk_page(walk, &entry, level - 1, block);
		else
			walk_block(walk, &entry, block);
	}
}

static void walk_map(struct walk *walk, const struct map_root *root)
{
	if (root->height && !ptr_is_hole(&root->ptr))
		walk_page(walk, &root->ptr, root->height - 1, 0);
}

static void walk_snapshot(void *arg, const struct snapshot *snapshot)
{
	struct walk *walk = arg;

	if (walk->landing)
		events_see_landing(walk->volume, snapshot->name, walk->landing);
	if (walk->landing || (walk->snapshot && strcmp(walk->snapshot, snapshot->name) != 0))
		return;
	walk->has_snapshot = true;
	walk_map(walk, &snapshot->root);
}

static void walk_index(struct walk *walk, const struct map_root *index)
{
	const struct page *leaf = index->height ? load_page(walk, &index->ptr, 0) : NULL;
	struct err err;

	for (size_t i = 0; leaf && i < leaf->len; i++) {
		struct block_ptr shard = page_entry(leaf, i);

		if (!ptr_is_hole(&shard) &&
		    index_shard_each(load_page(walk, &shard, PAGE_BLOB), walk_snapshot, walk, &err) < 0)
			violation("the snapshots of %s are unreadable: %s", walk->volume, err.text);
	}
}

static bool decode_live_head(const char *key, const void *data, size_t len, struct head *out)
{
	struct err err;

	if (!data)
		return false;
	if (head_open(&(struct buf){ .data = (uint8_t *)data, .len = len }, key, out, &err) < 0)
		violation("%s", err.text);
	return out->state == HEAD_LIVE;
}

bool audit_head(const char *volume, struct head *out)
{
	AUTO_FREE char *key = str_format(HEADS_PREFIX "%s", volume);
	size_t len;
	const void *data = fake_store_peek(key, &len);

	return decode_live_head(key, data, len, out);
}

bool audit_read(const struct ref_name *ref, struct image *out)
{
	struct walk walk = { ref->volume, out, .snapshot = ref->snapshot };
	struct head head;

	*out = (struct image){ { 0 } };
	if (!audit_head(ref->volume, &head))
		return false;
	if (*ref->snapshot)
		walk_index(&walk, &head.snapshots);
	else
		walk_map(&walk, &head.root);
	return !*ref->snapshot || walk.has_snapshot;
}

void audit_each_pack(const char *volume, void (*visit)(const char *key))
{
	struct head head;

	if (audit_head(volume, &head))
		walk_map(&(struct walk){ volume, .visit = visit }, &head.root);
}

/* A bundle of a hot set is a copy of blocks, whose loss may cost only time. */
static bool is_bundle_object(const void *data, size_t len)
{
	size_t frame_len = len;
	struct frame frame;
	bool is_compressed, is_bundle;

	if (frame_peek(data, &frame_len, &frame, &is_compressed, NULL) < 0 || !frame.is_blob ||
	    frame_len != len)
		return false;
	decode_frame(reader_of(data, len), &frame);
	is_bundle = memcmp(frame.data, "BKB1", 4) == 0;
	free(frame.data);
	return is_bundle;
}

/*
 * Checks the head that is replaced as well as the new one. A deleted pack never comes back, so an old head
 * that is whole now was whole all along.
 */
static void check_heads(const struct store_request *request)
{
	struct walk walk = { request->key + strlen(HEADS_PREFIX) };
	struct head before = { 0 }, after;

	if (audit_head(walk.volume, &before)) {
		walk_map(&walk, &before.root);
		walk_index(&walk, &before.snapshots);
	} else {
		before.attrs = (struct attributes){ 0 };
	}
	if (!decode_live_head(request->key, request->data, request->len, &after))
		return;
	writers_see_landing(walk.volume, &before, &after);
	events_see_landing(walk.volume, "", &after);
	walk_index(&(struct walk){ walk.volume, .landing = &after }, &after.snapshots);
	if (!root_equal(&before.root, &after.root))
		walk_map(&walk, &after.root);
	if (!root_equal(&before.snapshots, &after.snapshots))
		walk_index(&walk, &after.snapshots);
}

static void check_same_bytes(const struct store_request *request)
{
	uint64_t sum = checksum(request->data, request->len);
	struct first_write *first;

	table_each(earlier, &first_writes, hash_str(request->key), struct first_write, by_key) {
		if (earlier->sum != sum)
			violation("the key %s was used for different bytes", request->key);
		return;
	}
	first = NEW(struct first_write);
	first->sum = sum;
	table_add(&first_writes, &first->by_key, hash_str(request->key));
}

/* A request that has been sent may land at any time, so these rules are checked when it is sent. */
static void check_sent(const struct store_request *request)
{
	names_see_sent(request);
	if (request->verb == STORE_PUT && !strstr(request->key, STORE_PROBE_PREFIX) &&
	    (request->condition == STORE_ALWAYS || str_starts(request->key, PACKS_PREFIX)))
		check_same_bytes(request);
}

static void check_landing(const struct store_request *request)
{
	names_see_landing(request);
	if (request->verb == STORE_PUT && str_starts(request->key, HEADS_PREFIX))
		check_heads(request);
}

void audit_begin(const struct keyring *keyring)
{
	keys = keyring;
	fake_store_observer.sent = check_sent;
	fake_store_observer.landing = check_landing;
	fake_store_observer.is_bundle = is_bundle_object;
}
