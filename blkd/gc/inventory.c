/*
 * Maps name an item by its original pack, and a forwarding object says which pack holds it now. So to judge
 * a copy, a run needs the marks of all the packs that were compacted into it, even those outside its slice.
 */
#include "blkd/gc/inventory.h"

#include <string.h>

#include "base/check.h"

#define FIRST_FRAME_BYTES (80 * KIB) /* more than any frame of blocks takes */
enum {
	SWAPS_AT_ONCE = 32,	/* hides the store's latency */
	FORWARDS_AT_ONCE = 128, /* that are read before those of no concern to the slice are freed */
	FENCE_TRIES = 3,
	PARTS_PER_BYTE = 720720, /* every count of items in a frame divides it, so sums are exact */
	MARK_WORDS_STEP = 4,
	/* malloc's headers, and a pack's places in the table and the lists. */
	PACK_OVERHEAD_BYTES = 80,
};

int pack_compare(struct pack_id a, struct pack_id b)
{
	return a.node != b.node ? compare_u64(a.node, b.node) : compare_u64(a.counter, b.counter);
}

bool slice_has(const struct slice *slice, struct pack_id id)
{
	return pack_compare(id, slice->first) >= 0 && (!slice->has_end || pack_compare(id, slice->end) < 0);
}

struct known_pack *inventory_find(const struct inventory *inventory, struct pack_id id)
{
	uint64_t hash = pack_hash(id);

	table_each(pack, &inventory->by_id, hash, struct known_pack, by_id) {
		if (pack_equal(pack->id, id))
			return pack;
	}
	return NULL;
}

static uint64_t cost_bytes(const struct known_pack *pack)
{
	const struct forward *forward = pack->forward;

	return sizeof(*pack) + PACK_OVERHEAD_BYTES + pack->mark_words * sizeof(*pack->marks) +
	       pack->live_frames.room * sizeof(struct live_frame) +
	       (forward ? sizeof(*forward) + forward->entries.room * sizeof(struct forward_entry) : 0);
}

static struct known_pack *find_or_add(struct inventory *inventory, struct pack_id id)
{
	struct known_pack *pack = inventory_find(inventory, id);

	if (pack)
		return pack;
	pack = NEW(struct known_pack);
	pack->id = id;
	table_add(&inventory->by_id, &pack->by_id, pack_hash(id));
	vec_push(&inventory->packs, pack);
	inventory->packs_in_slice += slice_has(&inventory->slice, id);
	inventory->memory_bytes += cost_bytes(pack);
	return pack;
}

static void forget_frames(struct known_pack *pack)
{
	free(pack->live_frames.items);
	memset(&pack->live_frames, 0, sizeof(pack->live_frames));
}

static void pack_free(struct known_pack *pack)
{
	if (pack->forward)
		free(pack->forward->entries.items);
	free(pack->forward);
	free(pack->marks);
	free(pack->live_frames.items);
	free(pack);
}

/* The pack of the slice that the entry points at, or NULL. */
static struct known_pack *copy_of(const struct inventory *inventory, const struct forward_entry *entry)
{
	struct known_pack *copy = entry ? inventory_find(inventory, pack_of(entry->to.addr)) : NULL;

	return copy && copy->is_listed && slice_has(&inventory->slice, copy->id) ? copy : NULL;
}

static bool leads_into_slice(const struct inventory *inventory, const struct forward *forward)
{
	for (size_t i = 0; forward && i < forward->entries.len; i++) {
		if (copy_of(inventory, &forward->entries.items[i]))
			return !PLANTED("gc forgets packs that moved into its slice");
	}
	return false;
}

static int compare_packs(const void *a, const void *b)
{
	return pack_compare((*(struct known_pack *const *)a)->id, (*(struct known_pack *const *)b)->id);
}

void inventory_sort(struct inventory *inventory)
{
	vec_sort(&inventory->packs, compare_packs);
}

/* Cuts off the last quarter. A smaller cut would waste less memory, but would have to be repeated sooner. */
static void cut_slice(struct inventory *inventory)
{
	struct known_pack **packs = inventory->packs.items;
	size_t first = 0, kept = 0;

	inventory_sort(inventory);
	while (!slice_has(&inventory->slice, packs[first]->id))
		first++;
	inventory->packs_in_slice = inventory->packs_in_slice * 3 / 4;
	inventory->slice.end = packs[first + inventory->packs_in_slice]->id;
	inventory->slice.has_end = true;
	inventory->memory_bytes = 0;
	for (size_t i = 0; i < inventory->packs.len; i++) {
		struct known_pack *pack = packs[i];

		if (!slice_has(&inventory->slice, pack->id)) {
			if (!leads_into_slice(inventory, pack->forward)) {
				table_remove(&inventory->by_id, &pack->by_id);
				pack_free(pack);
				continue;
			}
			pack->is_listed = false;
			forget_frames(pack);
		}
		inventory->memory_bytes += cost_bytes(pack);
		packs[kept++] = pack;
	}
	inventory->packs.len = kept;
}

void inventory_fit(struct inventory *inventory)
{
	while (inventory->memory_bytes > inventory->budget_bytes && inventory->packs_in_slice > 1)
		cut_slice(inventory);
}

struct reading {
	struct inventory *inventory;
	const struct gc_context *gc;
	struct spacing *spacing;
	bool fences;
	const struct store_reply *page;

	/* The forwarding objects at hand. One that is gone has an empty ETag. */
	size_t count;
	struct store_object listed[FORWARDS_AT_ONCE];
	struct pack_id ids[FORWARDS_AT_ONCE];
	struct cached_object objects[FORWARDS_AT_ONCE];
	struct forward forwards[FORWARDS_AT_ONCE];
	struct err failure;
};

/* On a worker. */
static void add_packs(void *arg)
{
	const struct reading *reading = arg;

	for (size_t i = 0; i < reading->page->objects.len; i++) {
		const struct store_object *object = &reading->page->objects.items[i];
		struct known_pack *pack;
		struct pack_id id;

		if (!pack_key_parse(PACKS_PREFIX, object->key, &id) ||
		    !slice_has(&reading->inventory->slice, id))
			continue;
		pack = find_or_add(reading->inventory, id);
		pack->is_listed = true;
		pack->size_bytes = object->size_bytes;
		pack->modified_unix_ns = object->modified_unix_ns;
		inventory_fit(reading->inventory);
	}
}

/* On a worker. An object that was deleted since the listing was garbage to an earlier collector. */
static void open_forwards(void *arg)
{
	struct reading *reading = arg;

	for (size_t i = 0; i < reading->count && !reading->failure.code; i++) {
		reading->forwards[i].etag = reading->objects[i].etag;
		if (*reading->objects[i].etag.text)
			forward_open(&reading->objects[i].bytes, reading->listed[i].key,
				     &reading->forwards[i], &reading->failure);
	}
}

/*
 * An earlier run's write of this forwarding object may still land, and point it at a pack that this run
 * deletes. Rewriting the object unchanged makes that write fail.
 */
static int fence_forward(void *arg, size_t index, struct err *err)
{
	struct reading *reading = arg;
	struct forward *forward = &reading->forwards[index];
	int rc = 0;

	for (int tries = 1; rc == 0 && *forward->etag.text; tries++) {
		rc = forward_swap(reading->gc->bucket, reading->ids[index], forward, err);
		if (rc != -ESTALE || tries == FENCE_TRIES)
			return rc;
		rc = forward_get(reading->gc->bucket, reading->ids[index], forward, err);
	}
	return rc == -ENOENT ? 0 : rc;
}

/* On a worker. It takes over the entries of the forwarding objects that it keeps. */
static void add_forwards(void *arg)
{
	struct reading *reading = arg;
	struct inventory *inventory = reading->inventory;

	for (size_t i = 0; i < reading->count; i++) {
		struct forward *forward = &reading->forwards[i];
		struct known_pack *pack;

		if (!*forward->etag.text ||
		    !(slice_has(&inventory->slice, reading->ids[i]) || leads_into_slice(inventory, forward)))
			continue;
		pack = find_or_add(inventory, reading->ids[i]);
		if (pack->forward)
			continue;
		inventory->memory_bytes -= cost_bytes(pack);
		pack->forward = mem_dup(forward, sizeof(*forward));
		forward->entries.items = NULL;
		inventory->memory_bytes += cost_bytes(pack);
		inventory_fit(inventory);
	}
}

static int read_forwards(struct reading *reading, struct err *err)
{
	uint64_t began_ns = spacing_begin(reading->spacing);
	int rc = object_cache_get(reading->gc->objects, reading->gc->bucket, reading->listed, reading->count,
				  reading->objects, err);

	if (rc == 0)
		fiber_offload(WORK_BACKGROUND, open_forwards, reading);
	if (reading->failure.code)
		rc = err_set(err, reading->failure.code, "%s", reading->failure.text);
	if (rc == 0 && reading->fences)
		rc = fiber_each(reading->count, SWAPS_AT_ONCE, fence_forward, reading, err);
	if (rc == 0)
		fiber_offload(WORK_BACKGROUND, add_forwards, reading);
	for (size_t i = 0; i < reading->count; i++) {
		buf_free(&reading->objects[i].bytes);
		free(reading->forwards[i].entries.items);
		reading->objects[i] = (struct cached_object){ 0 };
		reading->forwards[i] = (struct forward){ 0 };
	}
	reading->count = 0;
	spacing_end(reading->spacing, began_ns);
	return rc;
}

static int take_forwards(struct reading *reading, struct err *err)
{
	const struct store_reply *page = reading->page;
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < page->objects.len; i++) {
		if (pack_key_parse(FORWARDS_PREFIX, page->objects.items[i].key,
				   &reading->ids[reading->count]))
			reading->listed[reading->count++] = page->objects.items[i];
		if (reading->count == FORWARDS_AT_ONCE || i + 1 == page->objects.len)
			rc = read_forwards(reading, err);
	}
	return rc;
}

/* Keys sort as their ids do, so only the slice's part of the packs is listed. */
static int list_packs(struct reading *reading, struct err *err)
{
	const struct slice *slice = &reading->inventory->slice;
	struct object_key before = pack_key(PACKS_PREFIX, slice->first);
	AUTO_LISTING struct bucket_listing listing = { PACKS_PREFIX, slice->first.node ? before.text : NULL };
	int rc = 0;

	before.text[strlen(before.text) - 1] = '\0';
	reading->page = &listing.page;
	while (rc == 0 && !listing.is_complete && !slice->has_end) {
		uint64_t began_ns = spacing_begin(reading->spacing);

		rc = bucket_list_next(reading->gc->bucket, &listing, err);
		if (listing.page.objects.len)
			fiber_offload(WORK_BACKGROUND, add_packs, reading);
		spacing_end(reading->spacing, began_ns);
	}
	return rc;
}

static int list_forwards(struct reading *reading, struct err *err)
{
	AUTO_LISTING struct bucket_listing listing = { FORWARDS_PREFIX };
	int rc = 0;

	reading->page = &listing.page;
	while (rc == 0 && !listing.is_complete) {
		rc = bucket_list_next(reading->gc->bucket, &listing, err);
		if (rc == 0)
			rc = take_forwards(reading, err);
	}
	return rc;
}

int inventory_read(struct inventory *inventory, const struct gc_context *gc, struct spacing *spacing,
		   bool fences, struct err *err)
{
	AUTO_FREE struct reading *reading = NEW(struct reading);
	int rc;

	inventory->budget_bytes = gc_share_bytes(gc, SHARE_INVENTORY);
	reading->inventory = inventory;
	reading->gc = gc;
	reading->spacing = spacing;
	reading->fences = fences;
	/* In this order, so that a pack which is compacted in between shows in one or the other. */
	rc = list_packs(reading, err);
	return rc < 0 ? rc : list_forwards(reading, err);
}

bool pack_has_mark(const struct known_pack *pack, struct block_addr addr)
{
	size_t index = addr_index(addr);

	return pack && index / 64 < pack->mark_words && pack->marks[index / 64] >> index % 64 & 1;
}

uint64_t pack_live_bytes(const struct known_pack *pack)
{
	return MIN(div_round_up(pack->live_parts, PARTS_PER_BYTE), pack->size_bytes);
}

/*
 * Three quarters bound the waste at a third of the live data. The extra KiB keeps a tiny pack from being
 * copied for the sake of a few hundred bytes. If a pack exists beside its forwarding object, its compaction
 * was left unfinished, and must be done again.
 */
bool pack_is_dense(const struct known_pack *pack)
{
	return pack->live_items && !pack->forward && pack_live_bytes(pack) + KIB >= pack->size_bytes / 4 * 3;
}

/* Returns how many of the items were not marked before. */
static size_t set_marks(struct inventory *inventory, struct known_pack *pack, size_t first, size_t count)
{
	size_t words = div_round_up(first + count, (uint64_t)64 * MARK_WORDS_STEP) * MARK_WORDS_STEP,
	       fresh = 0;

	if (words > pack->mark_words) {
		size_t added_bytes = (words - pack->mark_words) * sizeof(*pack->marks);

		pack->marks = mem_resize(pack->marks, words, sizeof(*pack->marks));
		memset(pack->marks + pack->mark_words, 0, added_bytes);
		pack->mark_words = (uint8_t)words;
		inventory->memory_bytes += added_bytes;
	}
	for (size_t i = first; i < first + count; i++) {
		fresh += !(pack->marks[i / 64] >> i % 64 & 1);
		pack->marks[i / 64] |= UINT64_C(1) << i % 64;
	}
	return fresh;
}

static void count_alive(struct inventory *inventory, struct known_pack *holder, struct live_frame frame,
			size_t items)
{
	const struct live_frame *last = vec_last(&holder->live_frames);

	inventory->memory_bytes -= cost_bytes(holder);
	holder->live_items += items;
	holder->live_parts += (uint64_t)frame.len * items * (PARTS_PER_BYTE / (frame.others + 1U));
	if (pack_is_dense(holder))
		forget_frames(holder);
	else if (!last || last->original != frame.original || last->original_offset != frame.original_offset)
		vec_push(&holder->live_frames, frame);
	inventory->memory_bytes += cost_bytes(holder);
}

enum mark_result inventory_mark(struct inventory *inventory, const struct block_ptr *first, size_t count,
				bool may_be_missing)
{
	struct known_pack *original = inventory_find(inventory, pack_of(first->addr)), *copy;
	const struct forward_entry *entry;
	const struct block_ptr *at;
	size_t fresh;

	if (!original)
		return slice_has(&inventory->slice, pack_of(first->addr)) ? MARK_ABSENT : MARK_OUTSIDE;
	fresh = set_marks(inventory, original, addr_index(first->addr), count);
	if (fresh == 0)
		return MARK_OLD;
	entry = original->forward ? forward_find(original->forward, first->offset) : NULL;
	copy = copy_of(inventory, entry);
	if (copy && original->is_listed)
		copy->is_unfinished_copy = true;
	if (!original->is_listed && (!entry || !copy))
		return MARK_NEW;
	at = original->is_listed ? first : &entry->to;
	count_alive(inventory, original->is_listed ? original : copy,
		    (struct live_frame){ original, first->offset, at->offset, at->len, at->others, at->sealed,
					 may_be_missing },
		    fresh);
	return MARK_NEW;
}

/* Blocks keep their addresses, so the addresses in a copy are all those of other packs. */
int pack_may_be_copy(struct bucket *bucket, const struct known_pack *pack, struct err *err)
{
	struct object_key key = pack_key(PACKS_PREFIX, pack->id);
	struct store_request request = { STORE_GET, key.text,
					 .len = MIN(pack->size_bytes, FIRST_FRAME_BYTES) };
	AUTO_REPLY struct store_reply reply = { 0 };
	struct frame frame;
	bool is_compressed;
	int rc = bucket_call(bucket, &request, BUCKET_BACKGROUND, &reply, err);
	size_t len = reply.body.len;

	if (rc < 0)
		return rc == -ENOENT || rc == -ERANGE ? 1 : rc;
	return frame_peek(reply.body.data, &len, &frame, &is_compressed, NULL) < 0 ||
	       !pack_equal(pack_of(frame.items[0].addr), pack->id);
}

void inventory_free(struct inventory *inventory)
{
	for (size_t i = 0; i < inventory->packs.len; i++)
		pack_free(inventory->packs.items[i]);
	free(inventory->packs.items);
	table_free(&inventory->by_id);
}
