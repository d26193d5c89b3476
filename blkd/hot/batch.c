/*
 * Requests are submitted together before any is waited for, so that their round trips to the store overlap. A
 * lookup takes one such wave of requests for each level of the map.
 */
#include "blkd/hot/batch.h"

#include <string.h>

enum {
	LOOKUPS_AT_ONCE = 2048,	  /* between yields; more save round trips, but need more pages in memory */
	PEER_BLOCKS_AT_ONCE = 256 /* in one question to the peers: 1 MiB */
};

/*
 * Requests the first missing page on each block's path, and waits for all. Each call gets one level deeper.
 */
static int load_level(struct pages *pages, const struct map_root *map, const uint64_t *blocks, size_t count,
		      struct err *err)
{
	VEC(struct map_answer) misses = { 0 };
	struct map_answer answer;
	int rc = 0;

	for (size_t i = 0; i < count; i++) {
		if (map_find(pages, map, blocks[i], &answer))
			continue;
		pages_load(pages, &answer.ptr, answer.missing_level, BUCKET_PREFETCH, NULL);
		answer.path.len = 0; /* the path's pages may be evicted during a wait */
		vec_push(&misses, answer);
	}
	for (size_t i = 0; i < misses.len && rc == 0; i++)
		rc = map_wait(pages, &misses.items[i], err);
	free(misses.items);
	return rc;
}

static int resolve_some(struct pages *pages, const struct map_root *map, const uint64_t *blocks, size_t count,
			struct block_ptr *ptrs, struct err *err)
{
	struct map_answer answer;
	int rc = 0;

	for (unsigned level = 0; level < map->height && rc == 0; level++)
		rc = load_level(pages, map, blocks, count, err);
	/* With little memory for maps, some of those pages may have been evicted again. */
	for (size_t i = 0; i < count && rc == 0; i++) {
		while (rc == 0 && !map_find(pages, map, blocks[i], &answer))
			rc = map_wait(pages, &answer, err);
		ptrs[i] = answer.ptr;
	}
	return rc;
}

int batch_resolve(struct pages *pages, const struct map_root *map, const uint64_t *blocks, size_t count,
		  struct block_ptr *ptrs, struct err *err)
{
	int rc = 0;

	for (size_t i = 0; i < count && rc == 0; i += LOOKUPS_AT_ONCE) {
		rc = resolve_some(pages, map, blocks + i, MIN(count - i, LOOKUPS_AT_ONCE), ptrs + i, err);
		fiber_yield();
	}
	return rc;
}

static size_t ask_peers(struct peers *peers, struct read_cache *read_cache, const struct block_addr *addrs,
			size_t count, bool sealed)
{
	AUTO_FREE struct peer_request *requests = mem_zalloc(count, sizeof(*requests));
	AUTO_FREE uint8_t *data = mem_alloc_pages(count * BLOCK_BYTES);
	struct read_cache_block blocks[PEER_BLOCKS_AT_ONCE];
	size_t granted = 0;

	/* A peer looks its cache up by address alone, so the frame's offset and length need not be known. */
	for (size_t i = 0; i < count; i++)
		requests[i].want =
			(struct peer_want){ { addrs[i], .len = 1, .sealed = sealed }, addr_bit(addrs[i]) };
	peers_get(peers, requests, count, false);
	for (size_t i = 0; i < count; i++) {
		struct frame *frame = &requests[i].frame;

		if (frame->data && !frame->is_blob) {
			memcpy(data + granted * BLOCK_BYTES, frame->data, BLOCK_BYTES);
			blocks[granted++] = frame->items[0];
		}
		free(frame->data);
	}
	read_cache_insert(read_cache, blocks, granted, data);
	return granted;
}

void batch_fetch_from_peers(struct peers *peers, struct read_cache *read_cache,
			    const struct block_addr *addrs, size_t count, bool sealed)
{
	/* Peers that have none of one question's blocks are not asked for the rest. */
	for (size_t i = 0; peers && i < count; i += PEER_BLOCKS_AT_ONCE) {
		if (ask_peers(peers, read_cache, addrs + i, MIN(count - i, PEER_BLOCKS_AT_ONCE), sealed) == 0)
			break;
	}
}

struct batch {
	size_t pending;
	struct waitq done;
	struct err failure;
};

struct frame_request {
	struct fetch_waiter waiter;
	struct batch *batch;
};

static void request_done(struct fetch_waiter *waiter, const struct frame *frame, int item,
			 const struct err *err)
{
	struct batch *batch = container_of(waiter, struct frame_request, waiter)->batch;

	(void)frame;
	if (item < 0 && !batch->failure.code)
		batch->failure = *err;
	if (--batch->pending == 0)
		waitq_wake(&batch->done);
}

static bool share_frame(const struct block_ptr *a, const struct block_ptr *b)
{
	return pack_equal(pack_of(a->addr), pack_of(b->addr)) && a->offset == b->offset;
}

int batch_fetch(struct fetcher *fetcher, struct read_cache *read_cache, const struct block_ptr *ptrs,
		size_t count, struct err *err)
{
	VEC(struct frame_request) requests = { 0 };
	struct batch batch = { 0 };
	int rc = fiber_check_deadline("the store", err);

	for (const struct block_ptr *ptr = ptrs; rc == 0 && ptr < ptrs + count; ptr++) {
		if (!ptr_is_stored(ptr) || is_cached(read_cache, ptr->addr))
			continue;
		if (!requests.len || !share_frame(&requests.items[requests.len - 1].waiter.ptr, ptr))
			vec_push(&requests,
				 (struct frame_request){ { request_done, *ptr, BUCKET_PREFETCH }, &batch });
		requests.items[requests.len - 1].waiter.needs |= addr_bit(ptr->addr);
	}
	batch.pending = requests.len;
	for (size_t i = 0; i < requests.len; i++)
		fetch_submit(fetcher, &requests.items[i].waiter);
	while (rc == 0 && batch.pending)
		rc = fiber_wait_until_deadline(&batch.done, "the store", err);
	for (size_t i = 0; i < requests.len; i++)
		fetch_cancel(&requests.items[i].waiter);
	free(requests.items);
	return rc == 0 && batch.failure.code ? err_set(err, batch.failure.code, "%s", batch.failure.text)
					     : rc;
}
