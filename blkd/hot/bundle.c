/*
 * A bundle is uploaded as the only frame of a pack of its own, and that frame compresses, seals and verifies
 * it. blkd/schema/hot_set.h has the bundle's encoding.
 */
#include "blkd/hot/bundle.h"

#include <string.h>

#include "base/checksum.h"
#include "blkd/hot/batch.h"
#include "blkd/layer/read.h"

/* Bounds a bundle's size. The pages that are left out, leaves first, are fetched from their own packs. */
#define PAGES_BYTES_MAX (2 * MIB)
enum {
	READS_AT_ONCE = 8,  /* from the cache device, while a bundle is filled */
	STEPS_PER_TURN = 32 /* blocks or pages between yields */
};

struct copying {
	struct layers *layers;
	struct layer *layer;
	const uint64_t *blocks;
	uint8_t *data;
};

static int copy_block(void *arg, size_t index, struct err *err)
{
	const struct copying *copying = arg;

	if (index % STEPS_PER_TURN == 0)
		fiber_yield();
	return layer_read(copying->layers, copying->layer, copying->blocks[index] * BLOCK_BYTES,
			  copying->data + index * BLOCK_BYTES, BLOCK_BYTES, BUCKET_BULK, err);
}

/*
 * Appends the map pages above the blocks, from the root down. The blocks are in order, so those below one
 * page are adjacent and each page is written once.
 */
static int put_pages(struct buf *out, const struct copying *copying, size_t count, struct err *err)
{
	const struct map_root *map = &copying->layer->base;
	size_t limit = out->len + PAGES_BYTES_MAX;
	int rc = 0;

	for (unsigned level = map->height; level-- > 0;) {
		for (size_t i = 0; i < count && rc == 0 && out->len < limit; i++) {
			unsigned shift = level_shift(level + 1);
			struct page *page;

			if (i && copying->blocks[i] >> shift == copying->blocks[i - 1] >> shift)
				continue;
			rc = map_get_page(copying->layers->pages, map, level, copying->blocks[i], &page, err);
			if (page)
				bundle_put_page(out, page);
			page_decref(page);
			if (i % STEPS_PER_TURN == 0)
				fiber_yield();
		}
	}
	return rc;
}

static int upload(struct packs *packs, const struct buf *bytes, uint64_t key_id, struct block_ptr *out,
		  struct err *err)
{
	struct packer packer = packer_of(packs, key_id);
	struct frame frame = { .is_blob = true, .count = 1, .data = bytes->data, .len = bytes->len };
	int rc;

	frame.items[0].addr = packer_next_addr(&packer);
	rc = packer_add_frames(&packer, &frame, 1, out, err);
	if (rc == 0)
		rc = packer_upload(&packer, err);
	packer_free(&packer);
	return rc;
}

int bundle_write(struct layers *layers, struct layer *layer, const uint64_t *blocks, size_t count,
		 uint64_t key_id, struct hot_bundle *out, struct err *err)
{
	AUTO_FREE struct block_ptr *ptrs = mem_zalloc(count, sizeof(*ptrs));
	struct copying copying = { layers, layer, blocks };
	AUTO_BUF struct buf bytes = { 0 };
	int rc = batch_resolve(layers->pages, &layer->base, blocks, count, ptrs, err);

	if (rc == 0)
		rc = batch_fetch(layers->fetcher, layers->cache->read_cache, ptrs, count, err);
	if (rc < 0)
		return rc;
	out->blocks = (uint32_t)count;
	copying.data = bundle_put_blocks(&bytes, ptrs, count);
	rc = fiber_each(count, READS_AT_ONCE, copy_block, &copying, err);
	if (rc == 0)
		rc = put_pages(&bytes, &copying, count, err);
	return rc < 0 ? rc : upload(&layers->packs, &bytes, key_id, &out->ptr, err);
}

struct bundle_fetch {
	struct fetch_waiter waiter;
	struct latch latch;
	struct err *err;
	struct buf bytes;
	struct reader rest; /* the map pages, after the blocks */
	size_t count;
	struct read_cache_block blocks[BUNDLE_BLOCKS_MAX];
	uint8_t *data;
};

static void bundle_fetched(struct fetch_waiter *waiter, const struct frame *frame, int item,
			   const struct err *err)
{
	struct bundle_fetch *fetch = container_of(waiter, struct bundle_fetch, waiter);

	if (item >= 0)
		buf_put(&fetch->bytes, frame->data, frame->len);
	latch_open(&fetch->latch, item < 0 ? err_set(fetch->err, item, "%s", err->text) : 0);
}

/* Runs on a worker. Leaves fetch->data NULL if the bundle is malformed. */
static void unpack(void *arg)
{
	struct bundle_fetch *fetch = arg;
	struct reader in = reader_of(fetch->bytes.data, fetch->bytes.len);
	const uint8_t *data = bundle_read_blocks(&in, fetch->blocks, &fetch->count);

	if (!data)
		return;
	fetch->data = memcpy(mem_alloc_pages(fetch->count * BLOCK_BYTES), data, fetch->count * BLOCK_BYTES);
	for (size_t i = 0; i < fetch->count; i++)
		fetch->blocks[i].sum = checksum(data + i * BLOCK_BYTES, BLOCK_BYTES);
	fetch->rest = in;
}

static void install_pages(struct pages *pages, struct reader *in)
{
	struct bundle_page copy;

	for (size_t steps = 1; bundle_read_page(in, &copy); steps++) {
		pages_add_copy(pages, copy.addr, copy.bytes, copy.len);
		if (steps % (4 * STEPS_PER_TURN) == 0)
			fiber_yield();
	}
}

int bundle_install(struct layers *layers, const struct block_ptr *ptr, struct err *err)
{
	AUTO_FREE struct bundle_fetch *fetch = NEW(struct bundle_fetch);
	int rc;

	fetch->waiter = (struct fetch_waiter){ bundle_fetched, *ptr, BUCKET_PREFETCH, .bypass = true };
	fetch->err = err;
	fetch_submit(layers->fetcher, &fetch->waiter);
	rc = latch_wait_until_deadline(&fetch->latch, "the store", err);
	fetch_cancel(&fetch->waiter);
	if (rc == 0)
		fiber_offload(WORK_URGENT, unpack, fetch);
	if (fetch->data) {
		read_cache_insert(layers->cache->read_cache, fetch->blocks, fetch->count, fetch->data);
		install_pages(layers->pages, &fetch->rest);
	} else if (rc == 0) {
		rc = err_set(err, -EBADMSG, "a bundle is malformed");
	}
	free(fetch->data);
	buf_free(&fetch->bytes);
	return rc;
}
