/* The pack is read up to the root's end, and decoded on a worker. */
#include "blkd/hot/root_pack.h"

/* Room for a full pack and its pages. It bounds both what is fetched and what is decoded. */
#define PACK_BYTES_MAX (6 * MIB)
/* A few round trips. A store that takes longer would delay the guest by more than this can save. */
#define TIMEOUT_NS (150 * NS_PER_MS)
enum {
	AT_ONCE = 4,	    /* on the node, which bounds their memory */
	PAGES_PER_TURN = 64 /* decoding more at once would hold up guests */
};

struct root_pack {
	const struct block_ptr *root;
	const struct keyring *keyring;
	struct store_reply reply;
	VEC(struct frame) frames;
};

/* As in any fetch, a plain frame must not pass for an encrypted one. */
static void decode(void *arg)
{
	struct root_pack *pack = arg;
	const struct buf *bytes = &pack->reply.body;

	for (size_t at = 0, len, plain_bytes = 0; at < bytes->len; at += len) {
		struct frame frame;
		bool is_compressed;

		len = bytes->len - at;
		if (frame_peek(bytes->data + at, &len, &frame, &is_compressed, NULL) < 0 ||
		    (plain_bytes += frame.len) > PACK_BYTES_MAX || (pack->root->sealed && !frame.key_id) ||
		    frame_decode(bytes->data + at, len, pack->keyring, &frame, NULL) < 0)
			return;
		vec_push(&pack->frames, frame);
	}
}

static void install(struct layers *layers, const struct root_pack *pack)
{
	VEC(struct read_cache_block) blocks = { 0 };
	VEC(struct iovec) buffers = { 0 };
	size_t pages = 0;

	for (const struct frame *frame = pack->frames.items; frame < pack->frames.items + pack->frames.len;
	     frame++) {
		if (frame->is_blob) {
			pages_add_copy(layers->pages, frame->items[0].addr, frame->data, frame->len);
			if (++pages % PAGES_PER_TURN == 0)
				fiber_yield();
			continue;
		}
		for (size_t i = 0; i < frame->count; i++)
			vec_push(&blocks, frame->items[i]);
		vec_push(&buffers, (struct iovec){ frame->data, frame->len });
	}
	if (blocks.len)
		read_cache_insert_from(layers->cache->read_cache, blocks.items, blocks.len, buffers.items);
	free(blocks.items);
	free(buffers.items);
}

void root_pack_install(struct prefetches *all, struct layers *layers, const struct map_root *root)
{
	struct object_key key = pack_key(PACKS_PREFIX, pack_of(root->ptr.addr));
	struct store_request request = { STORE_GET, key.text,
					 .len = (uint64_t)root->ptr.offset + root->ptr.len };
	struct deadline deadline = { loop_now_ns(layers->loop) + TIMEOUT_NS, .tries_once = true }, *before;
	struct root_pack pack = { &root->ptr, layers->packs.keyring };
	int rc;

	if (!root->height || !ptr_is_stored(&root->ptr) || request.len > PACK_BYTES_MAX ||
	    all->root_packs == AT_ONCE || pages_find(layers->pages, &root->ptr, root->height - 1))
		return;
	all->root_packs++;
	before = fiber_set_deadline(&deadline);
	rc = bucket_call(layers->packs.bucket, &request, BUCKET_DEMAND, &pack.reply, &(struct err){ 0 });
	fiber_set_deadline(before);
	if (rc == 0) {
		fiber_offload(WORK_URGENT, decode, &pack);
		install(layers, &pack);
	}
	for (size_t i = 0; i < pack.frames.len; i++)
		free(pack.frames.items[i].data);
	free(pack.frames.items);
	store_reply_free(&pack.reply);
	all->root_packs--;
}
