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
	SWAPS_AT_ONCE = 32,	 /* as many as the collector's other small requests */
	GROUP_VICTIMS_MAX = 256, /* bounds how long a group of nearly empty packs takes to read */
	GET_TRIES = 6		 /* as for every other read, to get past damage in transit */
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
	const struct marks *marks;
	struct stored_pack *pack;
	struct store_reply object;
	VEC(struct extract) extracts;
	bool is_extracted; /* the extracts have all of its live blocks */
	struct err failure;
};

struct compaction {
	struct marks *marks;
	struct inventory *inventory;
	struct victim *victims;
	VEC(size_t) group_starts;
	VEC(struct stored_forward) fresh;     /* forwarding objects for the victims themselves */
	VEC(struct stored_forward *) changed; /* existing ones that pointed at a victim */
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

static void drop_dead_blocks(struct frame *frame, const struct marks *marks)
{
	size_t kept = 0;

	for (size_t i = 0; i < frame->count; i++) {
		if (!marks_has(marks, frame->items[i].addr))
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
	const struct block_ptr *at = &extract->live_frames->at;
	const struct buf *body = &victim->object.body;
	int rc = range_fits(at->offset, at->len, body->len)
			 ? frame_decode(body->data + at->offset, at->len, victim->marks->gc->packs->keyring,
					&extract->frame, &victim->failure)
			 : err_set(&victim->failure, -EBADMSG, "it is cut short");

	if (rc == -ENOKEY || (rc == 0 && extract->frame.is_blob)) {
		extract->raw = mem_dup(body->data + at->offset, at->len);
		return 0;
	}
	if (rc == 0)
		drop_dead_blocks(&extract->frame, victim->marks);
	return rc == 0 && extract->frame.count == 0 && !may_be_missing(extract)
		       ? err_set(&victim->failure, -EBADMSG, "a frame lacks its blocks")
		       : rc;
}

static int compare_live_frames(const void *a, const void *b)
{
	return compare_u64(((const struct live_frame *)a)->at.offset,
			   ((const struct live_frame *)b)->at.offset);
}

/* On a worker, which may read the marks because they no longer change. */
static void extract_victim(void *arg)
{
	struct victim *victim = arg;
	const struct live_frame *live_frames = victim->pack->live_frames.items;
	int rc = 0;

	vec_sort(&victim->pack->live_frames, compare_live_frames);
	for (size_t i = 0; i < victim->pack->live_frames.len; i++) {
		if (i == 0 || live_frames[i].at.offset != live_frames[i - 1].at.offset)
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
	int rc = 0;

	for (int tries = 0; rc == 0 && tries < GET_TRIES && !victim->is_extracted; tries++) {
		rc = bucket_call(victim->marks->gc->bucket,
				 &(struct store_request){ .verb = STORE_GET, .key = key.text }, BUCKET_BULK,
				 &victim->object, err);
		if (rc == 0)
			fiber_offload(WORK_BACKGROUND, extract_victim, victim);
		store_reply_free(&victim->object);
	}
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
		extract->to = packer_copy_frame(&merger->packer, &extract->live_frames->at, extract->raw);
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

/* How many packs' worth of memory compaction may use: half of the budget for uploads. */
static size_t packs_in_memory_max(const struct gc_context *gc)
{
	uint64_t bytes = gc->upload_memory_bytes;

	return bytes ? bytes / 2 / BLOCK_BYTES / gc->packs->pack_blocks : SIZE_MAX;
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

static int copy_group(void *arg, size_t index, struct err *err)
{
	struct compaction *compaction = arg;
	struct victim *victims = compaction->victims + compaction->group_starts.items[index];
	size_t count = compaction->group_starts.items[index + 1] - compaction->group_starts.items[index];
	AUTO_FREE uint8_t *data = mem_alloc(FRAME_BLOCKS_MAX * BLOCK_BYTES);
	struct merger merger = { .packer = packer_of(compaction->marks->gc->packs, 0), .frame.data = data };
	struct collection *collection = compaction->collection;
	int rc = collection->lacked_room
			 ? -ENOSPC
			 : fiber_each(count, gets_at_once(compaction->marks->gc), load_victim, victims, err);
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
	for (size_t i = 0; i < count; i++)
		victims[i].pack->is_garbage = rc == 0 && victims[i].is_extracted;
	compaction->written_bytes += rc == 0 ? copy_bytes : 0;
	collection->lacked_room |= rc == -ENOSPC;
	collection->progress->done += count;
	marks_report_progress(compaction->marks);
	return rc == -ENOSPC ? 0 : rc;
}

static void form_groups(struct compaction *compaction, size_t count)
{
	uint64_t pack_bytes = (uint64_t)compaction->marks->gc->packs->pack_blocks * BLOCK_BYTES, bytes = 0;
	size_t members_max = compaction->collection->is_short_of_room ? 1 : GROUP_VICTIMS_MAX;

	for (size_t i = 0, members = 0; i < count; i++, members++) {
		if (i == 0 || bytes >= pack_bytes || members == members_max) {
			vec_push(&compaction->group_starts, i);
			bytes = members = 0;
		}
		bytes += compaction->victims[i].pack->live_bytes;
	}
	vec_push(&compaction->group_starts, count);
}

/*
 * Prepares the forwarding objects for a victim that has been copied. Either its live frames are all its own,
 * and it gets a forwarding object; or it is itself a copy, and the objects that point at it change.
 */
static void redirect(struct compaction *compaction, const struct victim *victim)
{
	struct stored_forward fresh = { .id = victim->pack->id },
			      *own = inventory_forward(compaction->inventory, fresh.id);

	for (const struct extract *extract = victim->extracts.items;
	     extract < victim->extracts.items + victim->extracts.len; extract++) {
		ASSERT(ptr_is_stored(&extract->to) || may_be_missing(extract));
		for (const struct live_frame *live_frame = extract->live_frames;
		     ptr_is_stored(&extract->to) &&
		     live_frame < extract->live_frames + extract->live_frame_count;
		     live_frame++) {
			struct stored_forward *moved =
				inventory_forward(compaction->inventory, live_frame->original);
			struct forward_entry *entry;

			if (pack_equal(live_frame->original, fresh.id)) {
				vec_push(&fresh.forward.entries,
					 (struct forward_entry){ live_frame->original_offset, extract->to });
				continue;
			}
			COVER("a compacted pack was compacted again");
			entry = moved ? forward_find(&moved->forward, live_frame->original_offset) : NULL;
			ASSERT(entry);
			entry->to = extract->to;
			if (!moved->changed)
				vec_push(&compaction->changed, moved);
			moved->changed = true;
		}
	}
	if (own)
		fresh.forward.etag = own->forward.etag;
	if (fresh.forward.entries.len)
		vec_push(&compaction->fresh, fresh);
}

static int swap_forward(void *arg, size_t index, struct err *err)
{
	struct compaction *compaction = arg;
	struct stored_forward *stored = index < compaction->fresh.len
						? &compaction->fresh.items[index]
						: compaction->changed.items[index - compaction->fresh.len];

	return forward_swap(compaction->marks->gc->bucket, stored->id, &stored->forward, err);
}

static int run(struct compaction *compaction, size_t count, struct err *err)
{
	int rc;

	form_groups(compaction, count);
	rc = fiber_each(compaction->group_starts.len - 1,
			compaction->collection->is_short_of_room ? 1 : groups_at_once(compaction->marks->gc),
			copy_group, compaction, err);
	if (rc < 0)
		return rc;
	for (size_t i = 0; i < count; i++) {
		if (compaction->victims[i].pack->is_garbage)
			redirect(compaction, &compaction->victims[i]);
	}
	rc = fiber_each(compaction->fresh.len + compaction->changed.len, SWAPS_AT_ONCE, swap_forward,
			compaction, err);
	for (size_t i = 0; i < count && rc == 0; i++)
		compaction->victims[i].pack->is_forwarded = compaction->victims[i].pack->is_garbage;
	return rc;
}

int compact_packs(struct marks *marks, struct inventory *inventory, struct stored_pack **victims,
		  size_t count, uint64_t *written_bytes, struct collection *collection, struct err *err)
{
	struct compaction compaction = { marks, inventory, mem_zalloc(count, sizeof(struct victim)),
					 .collection = collection };
	struct pack_lease lease;
	int rc;

	ASSERT(marks->is_complete && !collection->dry_run);
	for (size_t i = 0; i < count; i++)
		compaction.victims[i] = (struct victim){ .marks = marks, .pack = victims[i] };
	pack_lease_take(marks->gc->packs, &lease);
	rc = run(&compaction, count, err);
	pack_lease_end(&lease);
	*written_bytes += compaction.written_bytes;
	for (size_t i = 0; i < count; i++)
		free(compaction.victims[i].extracts.items);
	for (size_t i = 0; i < compaction.fresh.len; i++)
		free(compaction.fresh.items[i].forward.entries.items);
	for (size_t i = 0; i < compaction.changed.len; i++)
		compaction.changed.items[i]->changed = false;
	free(compaction.victims);
	free(compaction.group_starts.items);
	free(compaction.fresh.items);
	free(compaction.changed.items);
	return rc;
}
