/*
 * The read cache holds plain blocks, so each answer is encoded as new frames. A node with any key, even a
 * tenant's, seals all that it sends, whether or not the peer says that the block was sealed. The block
 * pointers in a question are only the peer's claim: a false one finds nothing.
 */
#include "blkd/fleet/share.h"

#include <string.h>

#include "base/checksum.h"
#include "blkd/hot/batch.h"

enum {
	READS_AT_ONCE = 8 /* from the cache device, for one question */
};

/* This node's answer to one of the question's wants. */
struct offer {
	struct fetch_waiter waiter;
	struct sharing *sharing;
	const struct peer_want *want;
	struct frame frame; /* has no items if this node lacks the data */
	bool unchecked;	    /* it comes from the cache device, and must be verified */
};

struct sharing {
	struct layers *layers;
	struct offer *offers;
	size_t count, fetching;
	struct waitq fetched;
	struct buf *answer;
	uint8_t salt[SEAL_SALT_BYTES];
};

static const struct page *find_page(struct pages *pages, const struct block_ptr *ptr)
{
	const struct page *page = NULL;

	for (int level = PAGE_BLOB; level < MAP_HEIGHT_MAX && !page; level++)
		page = pages_find(pages, ptr, level);
	return page;
}

static bool has_all(struct read_cache *read_cache, const struct peer_want *want)
{
	for (unsigned i = 0; i < FRAME_BLOCKS_MAX; i++) {
		if (want->blocks >> i & 1 && !is_cached(read_cache, want_block(want, i)))
			return false;
	}
	return true;
}

static void offer_blob(struct offer *offer, void *data, size_t len)
{
	offer->frame = (struct frame){ .is_blob = true, .count = 1, .data = data, .len = len };
	offer->frame.items[0].addr = offer->want->ptr.addr;
}

static void fetched(struct fetch_waiter *waiter, const struct frame *frame, int item, const struct err *err)
{
	struct offer *offer = container_of(waiter, struct offer, waiter);
	struct frame *out = &offer->frame;

	(void)err;
	if (item >= 0 && frame->is_blob)
		offer_blob(offer, mem_dup(frame->data, frame->len), frame->len);
	else if (item >= 0)
		out->data = mem_alloc(frame->len);
	for (size_t i = 0; item >= 0 && !frame->is_blob && i < frame->count; i++) {
		if (!want_covers(offer->want, frame->items[i].addr))
			continue;
		memcpy(out->data + out->len, frame->data + i * BLOCK_BYTES, BLOCK_BYTES);
		out->items[out->count++] = frame->items[i];
		out->len += BLOCK_BYTES;
	}
	if (--offer->sharing->fetching == 0)
		waitq_wake(&offer->sharing->fetched);
}

static void offer_begin(struct offer *offer, enum peer_verb verb)
{
	struct layers *layers = offer->sharing->layers;
	const struct peer_want *want = offer->want;
	bool has_block = is_cached(layers->cache->read_cache, want->ptr.addr);
	const struct page *page = has_block ? NULL : find_page(layers->pages, &want->ptr);
	struct buf encoded = { 0 };

	if (verb == PEER_HAVE) {
		offer->frame.count = has_block || page;
	} else if (page) {
		page_encode(&encoded, page);
		offer_blob(offer, encoded.data, encoded.len);
	} else if (verb == PEER_FETCH && !has_all(layers->cache->read_cache, want)) {
		offer->waiter =
			(struct fetch_waiter){ fetched, want->ptr, BUCKET_DEMAND, .route = FETCH_FOR_PEER };
		offer->sharing->fetching++;
		fetch_submit(layers->fetcher, &offer->waiter);
	} else {
		offer->unchecked = has_block;
	}
}

/*
 * Reads an offer's blocks from the cache device. A slot that is reused meanwhile fails its checksum in
 * is_sound.
 */
static int read_offer(void *arg, size_t index, struct err *err)
{
	struct offer *offer = (struct offer *)arg + index;
	struct cache *cache = offer->sharing->layers->cache;
	struct frame *frame = &offer->frame;
	uint64_t reuses = space_reuses(&cache->space);
	uint32_t slots[FRAME_BLOCKS_MAX];

	(void)err;
	for (unsigned i = 0; offer->unchecked && i < FRAME_BLOCKS_MAX; i++) {
		struct read_cache_block *item = &frame->items[frame->count];

		item->addr = want_block(offer->want, i);
		if (offer->want->blocks >> i & 1 &&
		    (slots[frame->count] = read_cache_find(cache->read_cache, item->addr, false, &item->sum)))
			frame->count++;
	}
	if (!offer->unchecked || !frame->count)
		return 0;
	frame->len = frame->count * BLOCK_BYTES;
	frame->data = mem_alloc_pages(frame->len);
	for (size_t first = 0, end = 1; first < frame->count; first = end++) {
		struct disk_spot spot = cache_disks_locate(&cache->disks, slots[first]);

		while (end < frame->count && slots[end] == slots[end - 1] + 1)
			end++;
		if (disk_call(spot.disk, DISK_READ, frame->data + first * BLOCK_BYTES,
			      (end - first) * BLOCK_BYTES, spot.offset) < 0)
			frame->count = 0;
	}
	for (size_t i = 0; i < frame->count; i++) {
		if (space_was_reused(&cache->space, slots[i], reuses))
			frame->count = 0;
	}
	return 0;
}

static bool is_sound(const struct offer *offer)
{
	const struct frame *frame = &offer->frame;

	for (size_t i = 0; offer->unchecked && i < frame->count; i++) {
		if (checksum(frame->data + i * BLOCK_BYTES, BLOCK_BYTES) != frame->items[i].sum)
			return false;
	}
	return frame_find(frame, offer->want->ptr.addr) >= 0;
}

/*
 * Runs on a worker. A frame's salt is 128 random bits, drawn once for the answer, followed by the frame's
 * index. Frames are added only while the answer is under half its limit, so that the last one still fits.
 */
static void encode_offers(void *arg)
{
	struct sharing *sharing = arg;
	const struct keyring *keyring = sharing->layers->packs.keyring;
	const struct key *key = keyring_find(keyring, keyring_default_id(keyring) ?: keyring->peer_key_id);
	AUTO_BUF struct buf encoded = { 0 };

	for (uint64_t i = 0; i < sharing->count; i++) {
		encoded.len = 0;
		memcpy(sharing->salt + SEAL_SALT_BYTES - sizeof(i), &i, sizeof(i));
		if (is_sound(&sharing->offers[i]) && sharing->answer->len < PEER_ANSWER_BYTES_MAX / 2)
			frame_encode(&encoded, &sharing->offers[i].frame, key, sharing->salt);
		answer_add(sharing->answer, encoded.data, encoded.len);
	}
}

static int send_frames(struct sharing *sharing, struct err *err)
{
	int rc = fiber_each(sharing->count, READS_AT_ONCE, read_offer, sharing->offers, err);

	while (rc == 0 && sharing->fetching)
		rc = fiber_wait_until_deadline(&sharing->fetched, "the store", err);
	for (size_t i = 0; i < sharing->count; i++)
		fetch_cancel(&sharing->offers[i].waiter);
	loop_random(sharing->layers->loop, sharing->salt, sizeof(sharing->salt));
	if (rc == 0)
		fiber_offload(WORK_URGENT, encode_offers, sharing);
	return rc;
}

int share_answer(struct layers *layers, const struct peer_question *question, struct buf *answer,
		 struct err *err)
{
	AUTO_FREE struct offer *offers = mem_zalloc(question->wants.len, sizeof(*offers));
	struct sharing sharing = { layers, offers, question->wants.len, .answer = answer };
	size_t blob_bytes = 0;
	int rc = 0;

	for (size_t i = 0; i < sharing.count; i++)
		read_cache_wait_for(layers->cache->read_cache, question->wants.items[i].ptr.addr);
	answer_begin(answer, layers->packs.node_id);
	for (size_t i = 0; i < sharing.count; i++) {
		offers[i].sharing = &sharing;
		offers[i].want = &question->wants.items[i];
		if (blob_bytes < PEER_STORED_BYTES_MAX)
			offer_begin(&offers[i], question->verb);
		blob_bytes += offers[i].frame.len;
		if (question->verb == PEER_HAVE)
			answer_add(answer, "y", offers[i].frame.count);
	}
	if (question->verb != PEER_HAVE)
		rc = send_frames(&sharing, err);
	for (size_t i = 0; i < sharing.count; i++)
		free(offers[i].frame.data);
	return rc;
}
