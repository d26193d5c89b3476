/*
 * A block that is in the kernel's page cache is verified and copied at once. Other blocks are gathered into
 * parts: adjacent slots for one disk read, or the blocks of one frame for one fetch. A part arrives in a
 * private buffer, so a guest sees only verified bytes. Nothing is locked meanwhile. If a slot turns out to
 * have been reused, or a map to have been replaced, the read looks those blocks up again.
 *
 * Three quarters of the memory for reads are for the buffers of disk reads. Parts queue for a buffer, because
 * the device soon gives one back. The last quarter is for the parts themselves. No read may wait for that
 * memory, since a fetch can hold it for a whole outage. While it is used up, each read just keeps fewer parts
 * in flight.
 */
#include "blkd/layer/read.h"

#include <inttypes.h>
#include <string.h>

#include "base/check.h"
#include "base/checksum.h"
#include "base/diag.h"
#include "blkd/layer/hits.h"

enum {
	PART_BLOCKS = 32, /* so one disk read has at most 128 KiB */
	PARTS_MAX = 128,  /* in flight for one read; more would deepen its queue and take more memory */
	BAD_READS_MAX = 6 /* repeated passes, before a bad block in the log counts as damage */
};
#define NO_REDO UINT64_MAX

/* Sectors of one block that come from one place. */
struct want {
	uint64_t at; /* offset within the read */
	uint8_t sectors;
	bool from_log;
	struct read_cache_block source;
};

/* One disk read or one fetch, and the blocks that are wanted from it. */
struct read_part {
	struct read *read;
	uint32_t slot; /* the first slot of a disk read; 0 for a fetch */
	uint32_t count;
	uint64_t reuses; /* space_reuses, from before its blocks were looked up */
	struct link link;
	struct block_addr base; /* for a fetch: the map in which its blocks were looked up */
	union {
		struct disk_op op;
		struct fetch_waiter fetch;
	};
	struct want wants[PART_BLOCKS];
};

/*
 * The read's step function: runs after every event, starts more parts if it can, and calls `done` at the end.
 */
static void advance(struct read *read);

static size_t sectors_len(uint8_t sectors)
{
	return sectors == ALL_SECTORS ? BLOCK_BYTES : (size_t)__builtin_popcount(sectors) * SECTOR_BYTES;
}

/* Copies the wanted sectors to the caller. A NULL block stands for zeroes. */
static void deliver(struct read *read, const struct want *want, const uint8_t *block)
{
	if (read->to.iov && !read->result)
		iov_scatter(&read->to, want->at,
			    block ? block + __builtin_ctz(want->sectors) * SECTOR_BYTES : NULL,
			    sectors_len(want->sectors));
}

static void fail(struct read *read, uint64_t at, int code, const char *cause)
{
	if (read->result)
		return;
	read->result = err_set(read->err, code, "cannot read byte %" PRIu64 ": %s", read->offset + at, cause);
	/* A guest can repeat the read for ever, so after 100 failures only every power of two is logged. */
	if (++read->context->layers->read_stats.damaged_blocks <= 100 ||
	    __builtin_popcountll(read->context->layers->read_stats.damaged_blocks) == 1)
		diag_error("cannot read byte %" PRIu64 " of a disk: %s", read->offset + at, cause);
}

/*
 * Returns whether this is a queue thread's read, and if so ends it, because only the owner thread can go on.
 */
static bool leaves_to_owner(struct read *read)
{
	if (read->viewer)
		read->result = -EAGAIN;
	return read->viewer;
}

static void redo(struct read *read, uint64_t at)
{
	read->redo_from = MIN(read->redo_from, at);
}

/*
 * Only the layer's current map is protected from the collector. A failure under an older map proves no
 * damage, so the read tries again under the current one.
 */
static void store_failed(struct read *read, uint64_t at, struct block_addr base, const struct err *err)
{
	if (*read->layer && addr_equal((*read->layer)->base.ptr.addr, base)) {
		fail(read, at, err->code, err->text);
		return;
	}
	COVER("a read outlived its map");
	redo(read, at);
}

static struct slab *buffers_for(struct read_memory *memory, const struct read_part *part)
{
	return part->count == 1 ? &memory->small_buffers : &memory->large_buffers;
}

static void part_end(struct read_part *part)
{
	struct read *read = part->read;
	struct read_memory *memory = &read->context->memory;

	ASSERT(read->pending > 0);
	link_remove(&part->link);
	pool_give(&memory->parts, part);
	SHARED_STORE(memory->part_bytes, memory->part_bytes - sizeof(*part));
	read->pending--;
}

/*
 * Handles a slot whose contents did not match their checksum: the block will be looked up again. Returns true
 * if the log still claims to hold the block there, so that the slot was not merely reused.
 */
static bool slot_mismatched(struct read *read, const struct want *want, uint32_t slot)
{
	struct cache *cache = read->context->layers->cache;
	uint64_t sum;

	redo(read, want->at);
	if (want->from_log)
		return log_slot_holds(cache->log, slot, want->source.sum);
	if (read_cache_find(cache->read_cache, want->source.addr, false, &sum) == slot) {
		COVER("a cached block was bad");
		diag_warn("a block in the read cache is stale or damaged; fetching it again");
		read_cache_forget(cache->read_cache, want->source.addr);
	}
	return false;
}

/* The first buffer is always granted, so that reads go on however small the budget is. */
static bool has_buffer_for(struct read_memory *memory, const struct read_part *part)
{
	return !memory->max_bytes || !memory->buffer_bytes ||
	       memory->buffer_bytes + buffers_for(memory, part)->object_bytes <= memory->max_bytes / 4 * 3;
}

static void submit_bufferless_parts(struct read_context *context)
{
	struct read_memory *memory = &context->memory;
	struct read_part *part;

	while ((part = list_first(&memory->bufferless_parts, struct read_part, link)) &&
	       has_buffer_for(memory, part)) {
		struct disk_spot spot = cache_disks_locate(&context->disks, part->slot);

		link_remove(&part->link);
		SHARED_ADD(memory->buffer_bytes, buffers_for(memory, part)->object_bytes);
		part->op.data = slab_take(buffers_for(memory, part));
		part->op.offset = spot.offset;
		disk_submit(spot.disk, &part->op);
	}
}

static const struct space *space_of(const struct read *read)
{
	return &read->context->layers->cache->space;
}

static void slots_read(struct disk_op *op, int res)
{
	struct read_part *part = container_of(op, struct read_part, op);
	struct read *read = part->read;
	struct read_memory *memory = &read->context->memory;

	for (uint32_t i = 0; i < part->count; i++) {
		const uint8_t *block = (uint8_t *)op->data + (size_t)i * BLOCK_BYTES;
		const struct want *want = &part->wants[i];

		if (space_was_reused(space_of(read), part->slot + i, part->reuses)) {
			COVER("a slot was reused during its read");
			if (!leaves_to_owner(read))
				redo(read, want->at);
		} else if (res == 0 &&
			   (checksum(block, BLOCK_BYTES) == want->source.sum || PLANTED("no checksum"))) {
			deliver(read, want, block);
		} else if (!leaves_to_owner(read) && slot_mismatched(read, want, part->slot + i) &&
			   read->bad_reads >= BAD_READS_MAX) {
			fail(read, want->at, -EBADMSG,
			     res < 0 ? strerror(-res) : "its only copy, in the log, is damaged");
		}
	}
	if (res < 0 && !read->viewer)
		read_cache_count_error(read->context->layers->cache->read_cache, part->slot, res);
	slab_give(buffers_for(memory, part), op->data);
	SHARED_STORE(memory->buffer_bytes, memory->buffer_bytes - buffers_for(memory, part)->object_bytes);
	part_end(part);
	submit_bufferless_parts(read->context);
	advance(read);
}

static void frame_fetched(struct fetch_waiter *fetch, const struct frame *frame, int first,
			  const struct err *err)
{
	struct read_part *part = container_of(fetch, struct read_part, fetch);
	static const struct err absent = { -EBADMSG, "the block is missing from its frame in the store" };
	struct read *read = part->read;

	for (uint32_t i = 0; i < part->count; i++) {
		int item = first < 0 || frame->is_blob ? -1 : frame_find(frame, part->wants[i].source.addr);

		if (item >= 0)
			deliver(read, &part->wants[i], frame->data + (size_t)item * BLOCK_BYTES);
		else
			store_failed(read, part->wants[i].at, part->base, err ? err : &absent);
	}
	part_end(part);
	advance(read);
}

static void part_submit(struct read *read)
{
	struct read_part *part = read->open;

	read->open = NULL;
	if (part && part->slot) {
		part->op = (struct disk_op){
			.verb = DISK_READ,
			.len = (size_t)part->count * BLOCK_BYTES,
			.done = slots_read,
		};
		list_push(&read->context->memory.bufferless_parts, &part->link);
		submit_bufferless_parts(read->context);
	} else if (part) {
		list_push(&read->fetches, &part->link);
		fetch_submit(read->context->layers->fetcher, &part->fetch);
	}
}

static struct read_part *part_open(struct read *read, uint32_t slot)
{
	struct read_part *part = pool_take(&read->context->memory.parts);

	SHARED_ADD(read->context->memory.part_bytes, sizeof(*part));
	part_submit(read);
	part->read = read;
	part->slot = slot;
	part->reuses = read->reuses;
	part->count = 0;
	part->link = (struct link){ 0 };
	read->pending++;
	return read->open = part;
}

static void want_slot(struct read *read, const struct want *want, uint32_t slot)
{
	struct read_part *part = read->open;
	bool carries_on = part && part->slot && part->slot + part->count == slot && part->count < PART_BLOCKS;
	const void *block = carries_on ? NULL : cache_disks_peek(&read->context->disks, slot);
	uint8_t copy[BLOCK_BYTES];

	if (block && checksum_copy(copy, block, NULL, NULL) == want->source.sum &&
	    !space_was_reused(space_of(read), slot, read->reuses)) {
		deliver(read, want, copy);
		return;
	}
	if (!carries_on)
		part = part_open(read, slot);
	part->wants[part->count++] = *want;
}

static void index_answered(struct read_cache_waiter *waiter)
{
	struct read *read = container_of(waiter, struct read, index_asker);

	read->paused = false;
	advance(read);
}

/*
 * The read cache's index has finished loading. If its directory was missing or behind, the blocks being
 * fetched may have been cached all along. The store may be down, so look them up again.
 */
static void index_loaded(struct read_cache_waiter *waiter)
{
	struct read *read = container_of(waiter, struct read, index_waiter);

	list_each(part, &read->fetches, struct read_part, link) {
		COVER("a read looked again in the loaded index");
		redo(read, part->wants[0].at);
		fetch_cancel(&part->fetch);
		part_end(part);
	}
	advance(read);
}

static void want_fetch(struct read *read, const struct want *want, const struct block_ptr *ptr)
{
	struct read_part *part = read->open;

	if (leaves_to_owner(read))
		return;
	if (read_cache_may_have(read->context->layers->cache->read_cache, ptr->addr)) {
		read->paused = true;
		read->index_asker.done = index_answered;
		read_cache_ask(read->context->layers->cache->read_cache, ptr->addr, &read->index_asker);
		return;
	}
	if (read_cache_is_loading(read->context->layers->cache->read_cache) &&
	    !link_is_listed(&read->index_waiter.link)) {
		read->index_waiter.done = index_loaded;
		read_cache_await_loaded(read->context->layers->cache->read_cache, &read->index_waiter);
	}
	read->context->layers->read_stats.misses++;
	if (!part || part->slot || part->count == PART_BLOCKS || part->fetch.ptr.offset != ptr->offset ||
	    !pack_equal(pack_of(part->fetch.ptr.addr), pack_of(ptr->addr))) {
		part = part_open(read, 0);
		part->base = (*read->layer)->base.ptr.addr;
		part->fetch = (struct fetch_waiter){
			.done = frame_fetched, .ptr = *ptr, .priority = read->priority, .owner = read->owner
		};
	}
	part->fetch.needs |= addr_bit(ptr->addr);
	part->wants[part->count++] = *want;
}

static void page_loaded(struct page_waiter *waiter, struct page *page, const struct err *err)
{
	struct read *read = container_of(waiter, struct read, page_waiter);

	read->paused = false;
	map_path_decref(&read->path);
	if (!page)
		store_failed(read, read->done_len, read->asked_base, err);
	advance(read);
}

static void batch_written(struct log_waiter *waiter, int res)
{
	struct read *read = container_of(waiter, struct read, log_waiter);

	read->paused = false;
	if (res < 0)
		fail(read, read->done_len, res, "the log has failed");
	advance(read);
}

static enum tier from_log(struct read *read, struct want *want, const struct log_entry *entry)
{
	struct log *log = read->context->layers->cache->log;
	enum record_kind kind = SHARED_LOAD(entry->kind);
	uint32_t slot = log_entry_readable_slot(entry);

	if (kind != RECORD_DATA)
		return kind == RECORD_ZERO ? TIER_ZERO : TIER_DAMAGED;
	if (read->to.iov && slot) {
		want->from_log = true;
		want->source.sum = entry->word;
		want_slot(read, want, slot);
	} else if (read->to.iov && !leaves_to_owner(read)) {
		read->paused = true;
		read->log_waiter.done = batch_written;
		log_await_written(log, &read->log_waiter, log_lsn(log));
	}
	return TIER_LOG;
}

static bool find_in_map(struct read *read, const struct view *view, uint64_t block, struct map_answer *out)
{
	const struct page *last;

	if (read->leaf && read->leaf_index == block >> LEAF_BITS) {
		out->ptr = page_entry(read->leaf, block % level_entries(0));
		return true;
	}
	if (!map_find(read->context->layers->pages, &view->base, block, out))
		return false;
	last = out->path.len ? out->path.pages[out->path.len - 1] : NULL;
	read->leaf = last && last->level == 0 ? last : NULL;
	read->leaf_index = block >> LEAF_BITS;
	return true;
}

static enum tier from_map(struct read *read, const struct view *view, struct want *want, uint64_t block)
{
	struct layers *layers = read->context->layers;
	struct map_answer answer;
	uint32_t slot;

	if (!find_in_map(read, view, block, &answer)) {
		if (leaves_to_owner(read))
			return TIER_STORE;
		read->paused = true;
		layers->read_stats.misses++;
		read->asked_base = (*read->layer)->base.ptr.addr;
		read->page_waiter = (struct page_waiter){ page_loaded, read->owner };
		read->path = answer.path;
		map_path_incref(&read->path);
		pages_load(layers->pages, &answer.ptr, answer.missing_level, read->priority,
			   &read->page_waiter);
		map_load_ahead(layers->pages, &answer, (read->len - read->done_len) / BLOCK_BYTES,
			       read->priority, read->owner);
		return TIER_STORE;
	}
	if (!ptr_is_stored(&answer.ptr))
		return ptr_is_hole(&answer.ptr) ? TIER_ZERO : TIER_DAMAGED;
	want->source.addr = answer.ptr.addr;
	slot = read_cache_find(layers->cache->read_cache, answer.ptr.addr, read->to.iov != NULL,
			       &want->source.sum);
	if (!slot)
		want_fetch(read, want, &answer.ptr);
	else if (read->to.iov)
		want_slot(read, want, slot);
	return slot ? TIER_CACHE : TIER_STORE;
}

/* Looks up the next sectors that come from one place, and delivers them or adds them to a part. */
static void step(struct read *read, const struct view *view)
{
	uint64_t offset = read->offset + read->done_len, block = offset / BLOCK_BYTES, span;
	uint64_t len = MIN(read->len - read->done_len, BLOCK_BYTES - offset % BLOCK_BYTES);
	struct want want = { .at = read->done_len,
			     .sectors =
				     sector_mask(offset % BLOCK_BYTES / SECTOR_BYTES, len / SECTOR_BYTES) };
	const struct log_entry *entry =
		delta_find(&view->delta, view->published_seq, block, &want.sectors, &span);
	enum tier tier;

	if (!view_is_current(view) && leaves_to_owner(read))
		return;
	PREEMPT();
	tier = entry ? from_log(read, &want, entry) : from_map(read, view, &want, block);
	if (read->paused)
		return;
	if (tier == TIER_ZERO)
		deliver(read, &want, NULL);
	else if (tier == TIER_DAMAGED && read->to.iov && !leaves_to_owner(read))
		fail(read, want.at, -EBADMSG, "it was lost to damage before it reached the store");
	read->blocks_read[tier]++;
	read->done_len += sectors_len(want.sectors);
}

/*
 * How many parts the read may have in flight. Even when memory is short, that is one for each frame of its
 * length, plus two for its unaligned ends, so a sequential read is not slowed.
 */
static uint64_t parts_max(const struct read *read)
{
	const struct read_memory *memory = &read->context->memory;

	if (!memory->max_bytes || memory->part_bytes < memory->max_bytes / 4)
		return PARTS_MAX;
	return MIN(read->len / BLOCK_BYTES / FRAME_BLOCKS_MAX + 2, PARTS_MAX);
}

/* Returns the view to look blocks up in, or NULL. `room` holds the owner thread's. */
static const struct view *look(const struct read *read, struct view *room)
{
	if (read->viewer)
		return viewer_look(read->viewer);
	if (!*read->layer)
		return NULL;
	*room = layer_view(*read->layer);
	return room;
}

static void advance(struct read *read)
{
	struct view room;
	const struct view *view = look(read, &room);

	read->leaf = NULL;
	read->reuses = space_reuses(space_of(read));
	if (!view && !read->result && !(read->viewer && read->done_len == read->len) &&
	    !leaves_to_owner(read))
		read->result = -ECANCELED;
	if (read->redo_from != NO_REDO && read->pending == 0 && !read->paused) {
		read->done_len = MIN(read->done_len, read->redo_from);
		read->redo_from = NO_REDO;
		read->bad_reads++;
	}
	/* Refill only when half of the parts have finished, so that new parts are submitted in batches. */
	if (read->pending <= parts_max(read) / 2) {
		while (view && !read->paused && !read->result && read->done_len < read->len &&
		       read->pending < parts_max(read))
			step(read, view);
		part_submit(read);
	}
	if (read->pending == 0 && !read->paused) {
		link_remove(&read->index_waiter.link);
		read->done(read, read->result);
	}
}

/* Serves the read's first blocks by the fast path, up to the first block that is not in memory. */
static void take_hits(struct read *read)
{
	struct view room;
	const struct view *view = look(read, &room);
	struct hit hits[HITS_MAX];

	for (size_t served = HITS_MAX; view && served == HITS_MAX;) {
		size_t count = MIN((read->len - read->done_len) / BLOCK_BYTES, HITS_MAX);

		for (size_t i = 0, at = read->done_len; i < count; i++, at += BLOCK_BYTES)
			hits[i] = (struct hit){ view, (read->offset + at) / BLOCK_BYTES, &read->to, at };
		served = hits_serve(read->context, hits, count, true);
		for (size_t i = 0; i < served; i++)
			read->blocks_read[hits[i].tier]++;
		read->done_len += served * BLOCK_BYTES;
	}
}

void read_start(struct read *read)
{
	read->redo_from = NO_REDO;
	if (read->to.iov && read->len > BLOCK_BYTES && read->offset % BLOCK_BYTES == 0)
		take_hits(read);
	advance(read);
}

void read_abort(struct read *read)
{
	if (!read->result)
		read->result = -ECANCELED;
	list_each(part, &read->fetches, struct read_part, link) {
		fetch_cancel(&part->fetch);
		part_end(part);
	}
	page_cancel(&read->page_waiter);
	map_path_decref(&read->path);
	link_remove(&read->log_waiter.link);
	link_remove(&read->index_asker.link);
	read->paused = false;
	advance(read);
}

DEFINE_LATCHED(latched_read, struct read);

int layer_read(struct layers *layers, struct layer *layer, uint64_t offset, void *out, size_t len,
	       enum bucket_priority priority, struct err *err)
{
	struct iovec iov = { .iov_base = out, .iov_len = len };
	struct latched_read call = {
		.op = { &layers->reads, &layer, NULL, offset, len, iov_cursor_of(out ? &iov : NULL, 1),
			priority, latched_read_done, err, fiber_owner() },
	};
	int rc;

	read_start(&call.op);
	rc = latch_wait_until_deadline(&call.latch, "the store", err);
	if (!call.latch.open) {
		read_abort(&call.op);
		latch_wait(&call.latch);
	}
	for (size_t tier = 0; tier < TIERS && priority == BUCKET_DEMAND; tier++)
		layers->read_stats.blocks_read[tier] += call.op.blocks_read[tier];
	return rc;
}

uint64_t read_memory_bytes(const struct read_context *context)
{
	return SHARED_LOAD(context->memory.buffer_bytes) + SHARED_LOAD(context->memory.part_bytes);
}

void read_context_init(struct read_context *context, struct layers *layers, struct cache_disks disks,
		       uint64_t max_bytes)
{
	struct read_memory *memory = &context->memory;

	*context = (struct read_context){ layers, disks, { max_bytes } };
	/*
	 * The last arguments bound what stays allocated while idle: 512 parts, and 1 and 8 huge pages of
	 * buffers.
	 */
	memory->parts = POOL_OF(sizeof(struct read_part), 512);
	memory->small_buffers = SLAB_OF(BLOCK_BYTES, HUGE_PAGE_BYTES, 1);
	memory->large_buffers = SLAB_OF((size_t)PART_BLOCKS * BLOCK_BYTES, HUGE_PAGE_BYTES, 8);
	memory->small_buffers.on_small_pages = memory->large_buffers.on_small_pages =
		disk_can_peek(disks.file) || max_bytes < HUGE_PAGES_BUDGET_MIN;
}
