/*
 * The source's frames come through the node's fetcher, behind guests' and past the read cache. They come from
 * the store and never from a peer, since only the stored frame says which key it is under.
 */
#include <string.h>

#include "blkd/copy/round.h"

enum {
	SAVE_EVERY_PACKS = 4 /* a write of the record is small beside this many full packs */
};

/* A fiber's wait for some frames. */
struct fetching {
	const struct copier *copier;
	size_t pending;
	struct latch latch;
	struct err *err;
	struct buf *data;
	uint64_t *key_ids; /* for each block, or for the blob */
	const struct block_copy *blocks;
};

struct frame_fetch {
	struct fetch_waiter waiter;
	struct fetching *fetching;
	size_t first, count; /* of the blocks; a count of 0 stands for a blob */
};

static int take_frame(struct frame_fetch *fetch, const struct frame *frame)
{
	struct fetching *fetching = fetch->fetching;
	uint64_t key_id = fetching->copier->key_id ? fetching->copier->key_id : frame->key_id;

	if (fetch->count == 0) {
		buf_put(fetching->data, frame->data, frame->len);
		*fetching->key_ids = key_id;
	}
	for (size_t i = fetch->first; i < fetch->first + fetch->count; i++) {
		const struct block_ptr *from = fetching->blocks[i].from;
		int item = frame_find(frame, from->addr);

		if (item < 0 || frame->is_blob || (from->sealed && !frame->key_id))
			return err_set(fetching->err, -EBADMSG,
				       "cannot read %s at byte %u: a block is missing",
				       pack_key(PACKS_PREFIX, pack_of(from->addr)).text, from->offset);
		memcpy(fetching->data->data + i * BLOCK_BYTES, frame->data + (size_t)item * BLOCK_BYTES,
		       BLOCK_BYTES);
		fetching->key_ids[i] = key_id;
	}
	return 0;
}

static void frame_fetched(struct fetch_waiter *waiter, const struct frame *frame, int item,
			  const struct err *err)
{
	struct frame_fetch *fetch = container_of(waiter, struct frame_fetch, waiter);
	struct fetching *fetching = fetch->fetching;
	int rc;

	if (fetching->latch.open)
		return;
	rc = item < 0 ? err_set(fetching->err, item, "%s", err->text) : take_frame(fetch, frame);
	if (rc < 0 || --fetching->pending == 0)
		latch_open(&fetching->latch, rc);
}

static struct frame_fetch frame_fetch_of(struct fetching *fetching, const struct block_ptr *ptr, size_t first)
{
	return (struct frame_fetch){ { frame_fetched, *ptr, BUCKET_BULK, .bypass = true,
				       .route = FETCH_FROM_STORE },
				     fetching,
				     first };
}

static int fetch_all(struct fetching *fetching, struct frame_fetch *fetches, size_t count)
{
	int rc;

	fetching->pending = count;
	for (size_t i = 0; i < count; i++)
		fetch_submit(fetching->copier->fetcher, &fetches[i].waiter);
	rc = latch_wait_until_deadline(&fetching->latch, "the store", fetching->err);
	for (size_t i = 0; i < count; i++)
		fetch_cancel(&fetches[i].waiter);
	return rc;
}

int round_fetch_blob(struct round *round, const struct block_ptr *ptr, struct buf *out, uint64_t *key_id,
		     struct err *err)
{
	struct fetching fetching = { round->copier, .err = err, .data = out, .key_ids = key_id };
	struct frame_fetch fetch = frame_fetch_of(&fetching, ptr, 0);

	return fetch_all(&fetching, &fetch, 1);
}

int round_fetch_page(struct round *round, const struct block_ptr *ptr, int level, struct page **out,
		     uint64_t *key_id, struct err *err)
{
	AUTO_BUF struct buf bytes = { 0 };
	int rc = round_fetch_blob(round, ptr, &bytes, key_id, err);

	*out = NULL;
	if (rc == 0)
		rc = page_decode(bytes.data, bytes.len, level, out, err);
	if (*out)
		(*out)->addr = ptr->addr;
	return rc;
}

int round_add_blob(struct packer *packer, const struct buf *bytes, size_t len, uint64_t key_id,
		   struct block_ptr *out, struct err *err)
{
	struct frame frame = {
		.is_blob = true, .count = 1, .data = bytes->data, .len = len, .note_len = bytes->len - len
	};
	int rc;

	packer->key_id = key_id;
	frame.items[0].addr = packer_next_addr(packer);
	rc = packer_add_frames(packer, &frame, 1, out, err);
	out->addr = frame.items[0].addr;
	return rc;
}

static struct origin origin_of(const struct round *round, struct block_addr source)
{
	return (struct origin){ source, round->copier->key_id, round->name_sum, loop_wall_ns(fiber_loop()) };
}

int round_add_page(struct round *round, struct page *page, struct page *source, uint64_t key_id,
		   struct block_ptr *out, struct err *err)
{
	struct origin origin = source ? origin_of(round, source->addr) : (struct origin){ 0 };
	AUTO_BUF struct buf bytes = { 0 };
	int rc = packer_is_full(&round->packer) ? round_upload(round, &round->packer, err) : 0;
	size_t len;

	page_encode(&bytes, page);
	len = bytes.len;
	origin.page = source;
	if (source)
		origin_encode(&bytes, &origin);
	if (rc == 0)
		rc = round_add_blob(&round->packer, &bytes, len, key_id, out, err);
	if (rc == 0) {
		copied_pages_add(&round->copier->pages, *out, page, &origin);
	} else {
		free(page);
		free(source);
	}
	return rc;
}

int round_upload(struct round *round, struct packer *packer, struct err *err)
{
	size_t len = packer->bytes.len;
	int rc = packer_upload(packer, err);

	if (rc == 0) {
		round->copier->report->sent_bytes += len;
		round->unsaved_bytes += len;
	}
	return rc;
}

int round_keep(struct round *round, const struct map_root *root, struct block_addr source, struct err *err)
{
	struct copy_record *record = round->record;
	int rc = round_upload(round, &round->packer, err);

	if (rc < 0)
		return rc;
	/* A root from before this round is kept already, or is part of a replica. */
	if (root->ptr.addr.node == record->stored.id &&
	    pack_of(root->ptr.addr).counter >= round->use.lease.lowest_counter)
		vec_push(&record->unfinished, (struct unfinished_map){ *root, origin_of(round, source) });
	if (round->unsaved_bytes < (uint64_t)SAVE_EVERY_PACKS * record->packs.pack_blocks * BLOCK_BYTES)
		return 0;
	round->unsaved_bytes = 0;
	return copy_record_write(record, err);
}

struct sending {
	struct round *round;
	const struct block_copy *blocks;
	size_t count, pack_blocks;
};

static int fetch_blocks(struct fetching *fetching, size_t count)
{
	VEC(struct frame_fetch) fetches = { 0 };
	int rc;

	for (size_t i = 0; i < count; i++) {
		const struct block_ptr *from = fetching->blocks[i].from;
		const struct block_ptr *before = i ? fetching->blocks[i - 1].from : NULL;

		if (!before || !pack_equal(pack_of(from->addr), pack_of(before->addr)) ||
		    from->offset != before->offset)
			vec_push(&fetches, frame_fetch_of(fetching, from, i));
		fetches.items[fetches.len - 1].count++;
	}
	rc = fetch_all(fetching, fetches.items, fetches.len);
	free(fetches.items);
	return rc;
}

/* Begins a pack with blocks that share a key. Deduplication relies on all blocks of a pack having one key. */
static int pack_run(struct round *round, struct packer *packer, const struct fetching *fetched, size_t first,
		    size_t count, struct err *err)
{
	AUTO_FREE struct block_ptr *ptrs = mem_zalloc(count, sizeof(*ptrs));
	int rc = packer->items ? round_upload(round, packer, err) : 0;

	packer->key_id = fetched->key_ids[first];
	if (rc == 0)
		rc = packer_add_blocks(packer, fetched->data->data + first * BLOCK_BYTES, count, ptrs, err);
	for (size_t i = 0; i < count && rc == 0; i++)
		*fetched->blocks[first + i].to = ptrs[i];
	return rc;
}

static int send_pack(void *arg, size_t index, struct err *err)
{
	const struct sending *sending = arg;
	struct round *round = sending->round;
	size_t start = index * sending->pack_blocks,
	       count = MIN(sending->count - start, sending->pack_blocks);
	AUTO_FREE uint64_t *key_ids = mem_zalloc(count, sizeof(*key_ids));
	struct buf data = { mem_alloc_pages(count * BLOCK_BYTES) };
	struct fetching fetching = { round->copier, .err = err, .data = &data, .key_ids = key_ids,
				     .blocks = sending->blocks + start };
	struct packer packer = packer_of(&round->record->packs, 0);
	int rc = fetch_blocks(&fetching, count);

	for (size_t first = 0, end = 1; first < count && rc == 0; first = end++) {
		while (end < count && key_ids[end] == key_ids[first])
			end++;
		rc = pack_run(round, &packer, &fetching, first, end - first, err);
	}
	mem_free(data.data);
	if (rc == 0)
		rc = round_upload(round, &packer, err);
	packer_free(&packer);
	if (rc == 0)
		round->copier->progress->done = round->copier->report->data_bytes += count * BLOCK_BYTES;
	return rc;
}

/* A pack takes twice its size while it is encoded. With little memory, packs shrink so that two fit. */
int round_send_blocks(struct round *round, const struct block_copy *blocks, size_t count, struct err *err)
{
	const struct packs *packs = &round->record->packs;
	size_t room_blocks = round->copier->memory_bytes / 4 * 3 / 2 / BLOCK_BYTES;
	size_t pack_blocks =
		MIN(packs->pack_blocks, MAX(room_blocks / 2 / FRAME_BLOCKS_MAX, 1) * FRAME_BLOCKS_MAX);
	size_t width = MIN(MAX(room_blocks / pack_blocks, 1), bucket_window(packs->bucket, STORE_PUT));

	return fiber_each(div_round_up(count, pack_blocks), width, send_pack,
			  &(struct sending){ round, blocks, count, pack_blocks }, err);
}
