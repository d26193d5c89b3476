/*
 * Victims are taken in groups whose live blocks fill about one new pack. Blocks keep their addresses, and the
 * live blocks of one frame stay together in one frame, so a forwarding object needs only an entry for each
 * frame. Blobs, and frames under a key that this node lacks, are copied whole.
 */
#include "blkd/gc/compact.h"

#include <string.h>

#include "base/check.h"
#include "base/diag.h"

enum {
	/* Up to 32 whole packs are read at once. The memory budget may lower both numbers. */
	GROUPS_AT_ONCE = 4,
	GETS_AT_ONCE = 8,
	SWAPS_AT_ONCE = 32,	  /* as many as the collector's other small requests */
	GROUP_VICTIMS_MAX = 256,  /* bounds how long a group of nearly empty packs takes to read */
	BATCH_VICTIMS_MAX = 2048, /* bounds the copies that a killed run leaves without forwarding objects */
	GET_TRIES = 6		  /* as for every other read, to get past damage in transit */
};

/* The live blocks of one frame of a victim. */
struct extract {
	const struct live_frame
		*live_frames; /* several, if an earlier compaction merged them into this frame */
	size_t live_frame_count;
	struct frame frame;
	uint8_t *raw;	     /* the encoded frame, if it is copied whole */
	struct block_ptr to; /* where the copy is */
};

struct victim {
	const struct tracer *tracer;
	struct known_pack *pack;
	struct store_reply object;
	VEC(struct extract) extracts;
	bool is_extracted; /* the extracts have all of its live blocks */
	struct err failure;
};

struct fresh_forward {
	struct pack_id id;
	struct forward forward;
};

struct compaction {
	struct tracer *tracer;
	size_t count;
	struct victim *victims;
	VEC(size_t) group_starts;
	size_t groups_running;
	struct waitq group_ended;
	VEC(struct fresh_forward) fresh;  /* forwarding objects for the victims themselves */
	VEC(struct known_pack *) changed; /* packs whose forwarding objects pointed at a victim */
	uint64_t written_bytes;
	struct collection *collection;
};

static void victim_clear(struct victim *victim)
{
	for (size_t i = 0; i < victim->extracts.len; i++) {
		struct extract *extract = &victim->extracts.items[i];

		free(extract->frame.data);
		free(extract->raw);
		extract->frame.data = extract->raw = NULL;
	}
}

static void drop_dead_blocks(struct frame *frame, const struct inventory *inventory)
{
	size_t kept = 0;

	for (size_t i = 0; i < frame->count; i++) {
		struct block_addr addr = frame->items[i].addr;

		if (!pack_has_mark(inventory_find(inventory, pack_of(addr)), addr))
			continue;
		memmove(frame->data + kept * BLOCK_BYTES, frame->data + i * BLOCK_BYTES, BLOCK_BYTES);
		frame->items[kept++] = frame->items[i];
	}
	frame->count = kept;
	frame->len = kept * BLOCK_BYTES;
	frame->data = mem_resize(frame->data, kept, BLOCK_BYTES);
}

static bool may_be_missing(const struct extract *extract)
{
	for (size_t i = 0; i < extract->live_frame_count; i++) {
		if (!extract->live_frames[i].may_be_missing)
			return false;
	}
	return true;
}

/*
 * A GC root that was written too late may name blocks that an earlier compaction left out. If only such roots
 * reach the frame, an empty extract is no error.
 */
static int extract_frame(struct victim *victim, struct extract *extract)
{
	const struct live_frame *at = extract->live_frames;
	const struct buf *body = &victim->object.body;
	int rc = range_fits(at->offset, at->len, body->len)
			 ? frame_decode(body->data + at->offset, at->len, victim->tracer->gc->packs->keyring,
					&extract->frame, &victim->failure)
			 : err_set(&victim->failure, -EBADMSG, "it is cut short");

	if (rc == -ENOKEY || (rc == 0 && extract->frame.is_blob)) {
		extract->raw = mem_dup(body->data + at->offset, at->len);
		return 0;
	}
	if (rc == 0)
		drop_dead_blocks(&extract->frame, victim->tracer->inventory);
	return rc == 0 && extract->frame.count == 0 && !may_be_missing(extract)
		       ? err_set(&victim->failure, -EBADMSG, "a frame lacks its blocks")
		       : rc;
}

static int compare_live_frames(const void *a, const void *b)
{
	const struct live_frame *x = a, *y = b;

	if (x->offset != y->offset)
		return compare_u64(x->offset, y->offset);
	if (x->original != y->original)
		return pack_compare(x->original->id, y->original->id);
	return compare_u64(x->original_offset, y->original_offset);
}

/* A frame gets an entry each time that marking returns to it. This sorts the entries, and merges them. */
static void sort_live_frames(struct known_pack *pack)
{
	struct live_frame *frames = pack->live_frames.items;
	size_t kept = 0;

	vec_sort(&pack->live_frames, compare_live_frames);
	for (size_t i = 0; i < pack->live_frames.len; i++) {
		if (kept && compare_live_frames(&frames[kept - 1], &frames[i]) == 0)
			frames[kept - 1].may_be_missing &= frames[i].may_be_missing;
		else
			frames[kept++] = frames[i];
	}
	pack->live_frames.len = kept;
}

/* On a worker, which may read the marks because they no longer change. */
static void extract_victim(void *arg)
{
	struct victim *victim = arg;
	const struct live_frame *live_frames = victim->pack->live_frames.items;
	int rc = 0;

	sort_live_frames(victim->pack);
	for (size_t i = 0; i < victim->pack->live_frames.len; i++) {
		if (i == 0 || live_frames[i].offset != live_frames[i - 1].offset)
			vec_push(&victim->extracts, (struct extract){ .live_frames = &live_frames[i] });
		victim->extracts.items[victim->extracts.len - 1].live_frame_count++;
	}
	for (size_t i = 0; i < victim->extracts.len && rc == 0; i++)
		rc = extract_frame(victim, &victim->extracts.items[i]);
	victim->is_extracted = rc == 0;
	if (rc < 0) {
		victim_clear(victim);
		victim->extracts.len = 0;
	}
}

static int load_victim(void *arg, size_t index, struct err *err)
{
	struct victim *victim = (struct victim *)arg + index;
	struct object_key key = pack_key(PACKS_PREFIX, victim->pack->id);
	uint64_t began_ns = spacing_begin(victim->tracer->spacing);
	int rc = 0;

	for (int tries = 0; rc == 0 && tries < GET_TRIES && !victim->is_extracted; tries++) {
		rc = bucket_call(victim->tracer->gc->bucket,
				 &(struct store_request){ .verb = STORE_GET, .key = key.text },
				 BUCKET_BACKGROUND, &victim->object, err);
		if (rc == 0)
			fiber_offload(WORK_BACKGROUND, extract_victim, victim);
		store_reply_free(&victim->object);
	}
	spacing_end(victim->tracer->spacing, began_ns);
	if (rc == 0 && !victim->is_extracted)
		diag_error("%s is damaged, and is left as it is: %s", key.text, victim->failure.text);
	return rc == -ENOENT ? err_set(err, -ESTALE, "another collector has moved %s; run gc again", key.text)
			     : rc;
}

/* Merges successive extracts into full frames of the new pack. */
struct merger {
	struct packer packer;
	struct frame frame;
	VEC(struct extract *) extracts;
};

static int merger_flush(struct merger *merger, struct err *err)
{
	struct block_ptr to;
	int rc;

	if (merger->frame.count == 0)
		return 0;
	merger->packer.key_id = merger->frame.key_id;
	rc = packer_add_frames(&merger->packer, &merger->frame, 1, &to, err);
	while (merger->extracts.len)
		merger->extracts.items[--merger->extracts.len]->to = to;
	merger->frame.count = merger->frame.len = 0;
	return rc;
}

static int merger_add(struct merger *merger, struct extract *extract, struct err *err)
{
	struct frame *frame = &merger->frame;
	int rc = 0;

	if (extract->raw) {
		const struct live_frame *at = extract->live_frames;
		struct block_ptr from = { .len = at->len, .others = at->others, .sealed = at->sealed };

		extract->to = packer_copy_frame(&merger->packer, &from, extract->raw);
		return 0;
	}
	if (extract->frame.count == 0)
		return 0;
	if (frame->count + extract->frame.count > merger->packer.packs->frame_blocks ||
	    frame->key_id != extract->frame.key_id)
		rc = merger_flush(merger, err);
	ASSERT(frame->count + extract->frame.count <= FRAME_BLOCKS_MAX);
	frame->key_id = extract->frame.key_id;
	memcpy(frame->items + frame->count, extract->frame.items,
	       extract->frame.count * sizeof(*frame->items));
	memcpy(frame->data + frame->len, extract->frame.data, extract->frame.len);
	frame->count += extract->frame.count;
	frame->len += extract->frame.len;
	vec_push(&merger->extracts, extract);
	return rc;
}

/*
 * How many packs' worth of memory compaction may use now. It takes up to half of the budget for uploads, but
 * only what checkpoints leave of the three quarters that are for full packs. They never wait for it.
 */
static size_t packs_in_memory_max(const struct gc_context *gc)
{
	uint64_t bytes = gc->upload_memory_bytes, free_bytes = bytes / 4 * 3;

	free_bytes -= MIN(*gc->uploading_bytes, free_bytes);
	return bytes ? MIN(bytes / 2, free_bytes) / *gc->collections / BLOCK_BYTES / gc->packs->pack_blocks
		     : SIZE_MAX;
}

/* One group for each GETS_AT_ONCE packs that fit in memory, but always at least one. */
static size_t groups_at_once(const struct gc_context *gc)
{
	return MAX(MIN(packs_in_memory_max(gc) / GETS_AT_ONCE, GROUPS_AT_ONCE), 1);
}

/*
 * Of a group's share of the memory, two packs' worth goes to the extracts and to the new pack. The rest is
 * for the victims that it is reading, of which there must be at least one.
 */
static size_t gets_at_once(const struct gc_context *gc)
{
	return MIN(MAX(packs_in_memory_max(gc) / groups_at_once(gc), 3) - 2, GETS_AT_ONCE);
}

static int copy_group(struct compaction *compaction, size_t index, struct err *err)
{
	struct victim *victims = compaction->victims + compaction->group_starts.items[index];
	size_t count = compaction->group_starts.items[index + 1] - compaction->group_starts.items[index];
	AUTO_FREE uint8_t *data = mem_alloc(FRAME_BLOCKS_MAX * BLOCK_BYTES);
	struct merger merger = { .packer = packer_of(compaction->tracer->gc->packs, 0), .frame.data = data };
	struct collection *collection = compaction->collection;
	int rc = collection->lacked_room
			 ? -ENOSPC
			 : fiber_each(count, gets_at_once(compaction->tracer->gc), load_victim, victims, err);
	uint64_t began_ns = spacing_begin(compaction->tracer->spacing);
	size_t copy_bytes;

	for (size_t i = 0; i < count; i++) {
		for (size_t j = 0; j < victims[i].extracts.len && rc == 0; j++)
			rc = merger_add(&merger, &victims[i].extracts.items[j], err);
		victim_clear(&victims[i]);
	}
	if (rc == 0)
		rc = merger_flush(&merger, err);
	copy_bytes = merger.packer.bytes.len;
	if (rc == 0)
		rc = packer_upload(&merger.packer, err);
	packer_free(&merger.packer);
	free(merger.extracts.items);
	spacing_end(compaction->tracer->spacing, began_ns);
	for (size_t i = 0; i < count; i++)
		victims[i].pack->is_garbage = rc == 0 && victims[i].is_extracted;
	compaction->written_bytes += rc == 0 ? copy_bytes : 0;
	collection->lacked_room |= rc == -ENOSPC;
	collection->progress->done += count;
	compaction->tracer->on_progress(compaction->tracer);
	return rc == -ENOSPC ? 0 : rc;
}

static int copy_group_in_turn(void *arg, size_t index, struct err *err)
{
	struct compaction *compaction = arg;
	int rc;

	while (compaction->groups_running >= groups_at_once(compaction->tracer->gc))
		fiber_wait(&compaction->group_ended);
	compaction->groups_running++;
	rc = copy_group(compaction, index, err);
	compaction->groups_running--;
	waitq_wake(&compaction->group_ended);
	return rc;
}

/* Extracts are decoded, so a victim counts by its live items, however well they compress. */
static void form_groups(struct compaction *compaction)
{
	size_t count = compaction->count;
	uint64_t pack_bytes = (uint64_t)compaction->tracer->gc->packs->pack_blocks * BLOCK_BYTES, bytes = 0;
	size_t members_max = compaction->collection->is_short_of_room ? 1 : GROUP_VICTIMS_MAX;

	for (size_t i = 0, members = 0; i < count; i++, members++) {
		if (i == 0 || bytes >= pack_bytes || members == members_max) {
			vec_push(&compaction->group_starts, i);
			bytes = members = 0;
		}
		bytes += MAX(pack_live_bytes(compaction->victims[i].pack),
			     compaction->victims[i].pack->live_items * BLOCK_BYTES);
	}
	vec_push(&compaction->group_starts, count);
}

/*
 * Prepares the forwarding objects for a victim that has been copied. Either its live frames are all its own,
 * and it gets a forwarding object; or it is itself a copy, and the objects that point at it change.
 */
static void redirect(struct compaction *compaction, const struct victim *victim)
{
	struct fresh_forward fresh = { .id = victim->pack->id };

	for (const struct extract *extract = victim->extracts.items;
	     extract < victim->extracts.items + victim->extracts.len; extract++) {
		ASSERT(ptr_is_stored(&extract->to) || may_be_missing(extract));
		for (const struct live_frame *live_frame = extract->live_frames;
		     ptr_is_stored(&extract->to) &&
		     live_frame < extract->live_frames + extract->live_frame_count;
		     live_frame++) {
			struct known_pack *moved = live_frame->original;
			struct forward_entry *entry;

			if (moved == victim->pack) {
				vec_push(&fresh.forward.entries,
					 (struct forward_entry){ live_frame->original_offset, extract->to });
				continue;
			}
			COVER("a compacted pack was compacted again");
			entry = forward_find(moved->forward, live_frame->original_offset);
			ASSERT(entry);
			entry->to = extract->to;
			if (!moved->has_changed_forward)
				vec_push(&compaction->changed, moved);
			moved->has_changed_forward = true;
		}
	}
	if (victim->pack->forward)
		fresh.forward.etag = victim->pack->forward->etag;
	if (fresh.forward.entries.len)
		vec_push(&compaction->fresh, fresh);
}

/* On a worker. */
static void redirect_all(void *arg)
{
	struct compaction *compaction = arg;

	for (size_t i = 0; i < compaction->count; i++) {
		if (compaction->victims[i].pack->is_garbage)
			redirect(compaction, &compaction->victims[i]);
		free(compaction->victims[i].extracts.items);
		compaction->victims[i].extracts.items = NULL;
	}
}

static int swap_forward(void *arg, size_t index, struct err *err)
{
	struct compaction *compaction = arg;
	struct bucket *bucket = compaction->tracer->gc->bucket;
	struct known_pack *moved;

	if (index < compaction->fresh.len)
		return forward_swap(bucket, compaction->fresh.items[index].id,
				    &compaction->fresh.items[index].forward, err);
	moved = compaction->changed.items[index - compaction->fresh.len];
	return forward_swap(bucket, moved->id, moved->forward, err);
}

static int run(struct compaction *compaction, struct err *err)
{
	int rc;

	form_groups(compaction);
	rc = fiber_each(compaction->group_starts.len - 1,
			compaction->collection->is_short_of_room ? 1 : GROUPS_AT_ONCE, copy_group_in_turn,
			compaction, err);
	if (rc < 0)
		return rc;
	fiber_offload(WORK_BACKGROUND, redirect_all, compaction);
	rc = fiber_each(compaction->fresh.len + compaction->changed.len, SWAPS_AT_ONCE, swap_forward,
			compaction, err);
	for (size_t i = 0; i < compaction->count && rc == 0; i++)
		compaction->victims[i].pack->is_forwarded = compaction->victims[i].pack->is_garbage;
	return rc;
}

static void compaction_free(struct compaction *compaction)
{
	for (size_t i = 0; i < compaction->count; i++)
		free(compaction->victims[i].extracts.items);
	for (size_t i = 0; i < compaction->fresh.len; i++)
		free(compaction->fresh.items[i].forward.entries.items);
	for (size_t i = 0; i < compaction->changed.len; i++)
		compaction->changed.items[i]->has_changed_forward = false;
	free(compaction->victims);
	free(compaction->group_starts.items);
	free(compaction->fresh.items);
	free(compaction->changed.items);
}

/*
 * How many of the victims have lists that fit in memory together, but at least one. A list may be half empty.
 */
static size_t batch_size(const struct gc_context *gc, struct known_pack *const *victims, size_t count)
{
	uint64_t bytes = 0;
	size_t taken = 0;

	do {
		bytes += sizeof(struct victim) + sizeof(struct fresh_forward) +
			 MAX(2 * victims[taken]->live_frames.len, 8) *
				 (sizeof(struct extract) + sizeof(struct forward_entry));
	} while (++taken < MIN(count, BATCH_VICTIMS_MAX) && bytes < gc_share_bytes(gc, SHARE_COMPACTION));
	return taken;
}

int compact_packs(struct tracer *tracer, struct known_pack **victims, size_t count, uint64_t *written_bytes,
		  struct collection *collection, struct err *err)
{
	int rc = 0;

	ASSERT(tracer->is_complete && !collection->dry_run);
	for (size_t done = 0; rc == 0 && done < count;) {
		size_t size = batch_size(tracer->gc, victims + done, count - done);
		struct compaction compaction = { tracer, size, mem_zalloc(size, sizeof(struct victim)),
						 .collection = collection };
		struct pack_lease lease;

		for (size_t i = 0; i < size; i++)
			compaction.victims[i] = (struct victim){ .tracer = tracer, .pack = victims[done++] };
		pack_lease_take(tracer->gc->packs, &lease);
		rc = run(&compaction, err);
		pack_lease_end(&lease);
		*written_bytes += compaction.written_bytes;
		compaction_free(&compaction);
	}
	return rc;
}
