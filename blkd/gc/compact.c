/*
 * Blocks keep their addresses, and the survivors of one frame stay in one frame, so a forwarding object
 * needs only an entry for each frame. Blobs, and frames under a key that this node lacks, are copied
 * whole. Victims are taken in groups that fill about one new pack.
 */
#include "blkd/gc/compact.h"

#include <string.h>

#include "base/check.h"
#include "base/diag.h"

enum {
	GROUPS_AT_ONCE = 4,
	GETS_AT_ONCE = 8,
	SWAPS_AT_ONCE = 32,
	GROUP_VICTIMS_MAX = 256,
	GET_TRIES = 6
};

/* One frame of a victim, cut down to what lives. */
struct piece {
	const struct tenant *tenants;
	size_t tenant_count;
	struct frame frame;
	uint8_t *raw; /* instead, if it is copied whole */
	struct block_ptr to;
};

struct victim {
	const struct marks *marks;
	struct stored_pack *pack;
	struct store_reply object;
	VEC(struct piece) pieces;
	bool is_cut; /* into pieces that hold all its live blocks */
	struct err failure;
};

struct compaction {
	struct marks *marks;
	struct survey *survey;
	struct victim *victims;
	VEC(size_t) group_starts;
	VEC(struct stored_forward) fresh;
	VEC(struct stored_forward *) changed;
	uint64_t written_bytes;
	struct collection *collection;
};

static void victim_clear(struct victim *victim)
{
	for (size_t i = 0; i < victim->pieces.len; i++) {
		struct piece *piece = &victim->pieces.items[i];

		free(piece->frame.data);
		free(piece->raw);
		piece->frame.data = piece->raw = NULL;
	}
}

static void keep_live(struct frame *frame, const struct marks *marks)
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

static bool may_be_missing(const struct piece *piece)
{
	for (size_t i = 0; i < piece->tenant_count; i++) {
		if (!piece->tenants[i].may_be_missing)
			return false;
	}
	return true;
}

/* A pin that came too late may name blocks that an earlier compaction left out. Their piece is empty. */
static int cut_piece(struct victim *victim, struct piece *piece)
{
	const struct block_ptr *at = &piece->tenants->at;
	const struct buf *body = &victim->object.body;
	int rc = range_fits(at->offset, at->len, body->len)
			 ? frame_decode(body->data + at->offset, at->len, victim->marks->node->config.keyring,
					&piece->frame, &victim->failure)
			 : err_set(&victim->failure, -EBADMSG, "it is cut short");

	if (rc == -ENOKEY || (rc == 0 && piece->frame.is_blob)) {
		piece->raw = mem_dup(body->data + at->offset, at->len);
		return 0;
	}
	if (rc == 0)
		keep_live(&piece->frame, victim->marks);
	return rc == 0 && piece->frame.count == 0 && !may_be_missing(piece)
		       ? err_set(&victim->failure, -EBADMSG, "a frame lacks its blocks")
		       : rc;
}

static int compare_tenants(const void *a, const void *b)
{
	return compare_u64(((const struct tenant *)a)->at.offset, ((const struct tenant *)b)->at.offset);
}

/* On a worker: the marks no longer change. */
static void cut_victim(void *arg)
{
	struct victim *victim = arg;
	const struct tenant *tenants = victim->pack->tenants.items;
	int rc = 0;

	vec_sort(&victim->pack->tenants, compare_tenants);
	for (size_t i = 0; i < victim->pack->tenants.len; i++) {
		if (i == 0 || tenants[i].at.offset != tenants[i - 1].at.offset)
			vec_push(&victim->pieces, (struct piece){ .tenants = &tenants[i] });
		victim->pieces.items[victim->pieces.len - 1].tenant_count++;
	}
	for (size_t i = 0; i < victim->pieces.len && rc == 0; i++)
		rc = cut_piece(victim, &victim->pieces.items[i]);
	victim->is_cut = rc == 0;
	if (rc < 0) {
		victim_clear(victim);
		victim->pieces.len = 0;
	}
}

static int load_victim(void *arg, size_t index, struct err *err)
{
	struct victim *victim = (struct victim *)arg + index;
	struct object_key key = pack_key(PACKS_PREFIX, victim->pack->id);
	int rc = 0;

	for (int tries = 0; rc == 0 && tries < GET_TRIES && !victim->is_cut; tries++) {
		rc = bucket_call(victim->marks->node->bucket,
				 &(struct store_request){ .verb = STORE_GET, .key = key.text }, BUCKET_BULK,
				 &victim->object, err);
		if (rc == 0)
			fiber_offload(WORK_BACKGROUND, cut_victim, victim);
		store_reply_free(&victim->object);
	}
	if (rc == 0 && !victim->is_cut)
		diag_error("%s is damaged, and is left as it is: %s", key.text, victim->failure.text);
	return rc == -ENOENT ? err_set(err, -ESTALE, "another collector has moved %s; run gc again", key.text)
			     : rc;
}

/* Gathers neighbouring pieces into frames. */
struct filler {
	struct packer packer;
	struct frame frame;
	VEC(struct piece *) pieces;
};

static int filler_flush(struct filler *filler, struct err *err)
{
	struct block_ptr to;
	int rc;

	if (filler->frame.count == 0)
		return 0;
	filler->packer.key_id = filler->frame.key_id;
	rc = packer_add_frames(&filler->packer, &filler->frame, 1, &to, err);
	while (filler->pieces.len)
		filler->pieces.items[--filler->pieces.len]->to = to;
	filler->frame.count = filler->frame.len = 0;
	return rc;
}

static int filler_add(struct filler *filler, struct piece *piece, struct err *err)
{
	struct frame *frame = &filler->frame;
	int rc = 0;

	if (piece->raw) {
		piece->to = packer_copy_frame(&filler->packer, &piece->tenants->at, piece->raw);
		return 0;
	}
	if (piece->frame.count == 0)
		return 0;
	if (frame->count + piece->frame.count > filler->packer.packs->frame_blocks ||
	    frame->key_id != piece->frame.key_id)
		rc = filler_flush(filler, err);
	frame->key_id = piece->frame.key_id;
	memcpy(frame->items + frame->count, piece->frame.items, piece->frame.count * sizeof(*frame->items));
	memcpy(frame->data + frame->len, piece->frame.data, piece->frame.len);
	frame->count += piece->frame.count;
	frame->len += piece->frame.len;
	vec_push(&filler->pieces, piece);
	return rc;
}

/* How many packs' worth of memory compaction may hold: half as much as uploads may. */
static size_t packs_held_max(const struct node *node)
{
	uint64_t bytes = node->config.upload_memory_bytes;

	return bytes ? bytes / 2 / BLOCK_BYTES / node->layers.packs.pack_blocks : SIZE_MAX;
}

static size_t groups_at_once(const struct node *node)
{
	return MAX(MIN(packs_held_max(node) / GETS_AT_ONCE, GROUPS_AT_ONCE), 1);
}

/* Beside the victims that it is reading, a group holds their survivors and its new pack. */
static size_t gets_at_once(const struct node *node)
{
	return MIN(MAX(packs_held_max(node) / groups_at_once(node), 3) - 2, GETS_AT_ONCE);
}

static int copy_group(void *arg, size_t index, struct err *err)
{
	struct compaction *compaction = arg;
	struct victim *victims = compaction->victims + compaction->group_starts.items[index];
	size_t count = compaction->group_starts.items[index + 1] - compaction->group_starts.items[index];
	AUTO_FREE uint8_t *data = mem_alloc(FRAME_BLOCKS_MAX * BLOCK_BYTES);
	struct filler filler = { .packer = packer_of(&compaction->marks->node->layers.packs, 0),
				 .frame.data = data };
	struct collection *collection = compaction->collection;
	int rc = collection->lacked_room ? -ENOSPC
					 : fiber_each(count, gets_at_once(compaction->marks->node),
						      load_victim, victims, err);
	size_t copy_bytes;

	for (size_t i = 0; i < count; i++) {
		for (size_t j = 0; j < victims[i].pieces.len && rc == 0; j++)
			rc = filler_add(&filler, &victims[i].pieces.items[j], err);
		victim_clear(&victims[i]);
	}
	if (rc == 0)
		rc = filler_flush(&filler, err);
	copy_bytes = filler.packer.bytes.len;
	if (rc == 0)
		rc = packer_upload(&filler.packer, err);
	packer_free(&filler.packer);
	free(filler.pieces.items);
	for (size_t i = 0; i < count; i++)
		victims[i].pack->is_doomed = rc == 0 && victims[i].is_cut;
	compaction->written_bytes += rc == 0 ? copy_bytes : 0;
	collection->lacked_room |= rc == -ENOSPC;
	collection->progress->done += count;
	marks_note_progress(compaction->marks);
	return rc == -ENOSPC ? 0 : rc;
}

static void form_groups(struct compaction *compaction, size_t count)
{
	uint64_t pack_bytes = (uint64_t)compaction->marks->node->layers.packs.pack_blocks * BLOCK_BYTES,
		 bytes = 0;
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

/* A victim's tenants are either all its own, or all forwarded to it. */
static void redirect(struct compaction *compaction, const struct victim *victim)
{
	struct stored_forward fresh = { .id = victim->pack->id },
			      *own = survey_forward(compaction->survey, fresh.id);

	for (const struct piece *piece = victim->pieces.items;
	     piece < victim->pieces.items + victim->pieces.len; piece++) {
		for (const struct tenant *tenant = piece->tenants;
		     ptr_is_stored(&piece->to) && tenant < piece->tenants + piece->tenant_count; tenant++) {
			struct stored_forward *moved = survey_forward(compaction->survey, tenant->original);

			if (pack_equal(tenant->original, fresh.id)) {
				vec_push(&fresh.forward.entries,
					 (struct forward_entry){ tenant->original_offset, piece->to });
				continue;
			}
			COVER("a compacted pack was compacted again");
			forward_find(&moved->forward, tenant->original_offset)->to = piece->to;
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

	return forward_swap(compaction->marks->node->bucket, stored->id, &stored->forward, err);
}

static int run(struct compaction *compaction, size_t count, struct err *err)
{
	int rc;

	form_groups(compaction, count);
	rc = fiber_each(compaction->group_starts.len - 1,
			compaction->collection->is_short_of_room ? 1
								 : groups_at_once(compaction->marks->node),
			copy_group, compaction, err);
	if (rc < 0)
		return rc;
	for (size_t i = 0; i < count; i++) {
		if (compaction->victims[i].pack->is_doomed)
			redirect(compaction, &compaction->victims[i]);
	}
	return fiber_each(compaction->fresh.len + compaction->changed.len, SWAPS_AT_ONCE, swap_forward,
			  compaction, err);
}

int compact_packs(struct marks *marks, struct survey *survey, struct stored_pack **victims, size_t count,
		  uint64_t *written_bytes, struct collection *collection, struct err *err)
{
	struct compaction compaction = { marks, survey, mem_zalloc(count, sizeof(struct victim)),
					 .collection = collection };
	struct pack_lease lease;
	int rc;

	for (size_t i = 0; i < count; i++)
		compaction.victims[i] = (struct victim){ .marks = marks, .pack = victims[i] };
	pack_lease_take(&marks->node->layers.packs, &lease);
	rc = run(&compaction, count, err);
	pack_lease_end(&lease);
	*written_bytes += compaction.written_bytes;
	for (size_t i = 0; i < count; i++)
		free(compaction.victims[i].pieces.items);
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
