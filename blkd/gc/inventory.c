/* Marks name a frame by its original pack. Forwarding objects say which pack to account it to. */
#include "blkd/gc/inventory.h"

#define FIRST_FRAME_BYTES (80 * KIB) /* more than any frame of blocks takes */
enum {
	GETS_AT_ONCE = 32 /* hides the store's latency, and leaves most of its slots to guests */
};

/* For stored_pack and stored_forward, which both begin with their id. */
static int compare_ids(const void *a, const void *b)
{
	const struct pack_id *x = a, *y = b;

	return x->node != y->node ? compare_u64(x->node, y->node) : compare_u64(x->counter, y->counter);
}

struct stored_pack *inventory_pack(const struct inventory *inventory, struct pack_id id)
{
	return inventory->packs.len ? bsearch(&id, inventory->packs.items, inventory->packs.len,
					      sizeof(struct stored_pack), compare_ids)
				    : NULL;
}

struct stored_forward *inventory_forward(const struct inventory *inventory, struct pack_id id)
{
	return inventory->forwards.len ? bsearch(&id, inventory->forwards.items, inventory->forwards.len,
						 sizeof(struct stored_forward), compare_ids)
				       : NULL;
}

struct reading {
	struct inventory *inventory;
	struct bucket *bucket;
};

/* An object that was deleted since the listing was garbage to an earlier collector. */
static int read_forward(void *arg, size_t index, struct err *err)
{
	struct reading *reading = arg;
	struct stored_forward *stored = &reading->inventory->forwards.items[index];
	int rc = forward_get(reading->bucket, stored->id, &stored->forward, err);

	return rc == -ENOENT ? 0 : rc;
}

int inventory_read(struct inventory *inventory, struct bucket *bucket, struct err *err)
{
	AUTO_REPLY struct store_reply packs = { 0 }, forwards = { 0 };
	struct pack_id id;
	int rc = bucket_list(bucket, PACKS_PREFIX, &packs, err);

	/* In this order, so that a pack which is compacted in between shows in one or the other. */
	if (rc == 0)
		rc = bucket_list(bucket, FORWARDS_PREFIX, &forwards, err);
	for (size_t i = 0; i < packs.objects.len; i++) {
		const struct store_object *object = &packs.objects.items[i];

		if (pack_key_parse(PACKS_PREFIX, object->key, &id))
			vec_push(&inventory->packs,
				 (struct stored_pack){ .id = id,
						       .size_bytes = object->size_bytes,
						       .modified_unix_ns = object->modified_unix_ns });
	}
	for (size_t i = 0; i < forwards.objects.len; i++) {
		if (pack_key_parse(FORWARDS_PREFIX, forwards.objects.items[i].key, &id))
			vec_push(&inventory->forwards, (struct stored_forward){ .id = id });
	}
	return rc < 0 ? rc
		      : fiber_each(inventory->forwards.len, GETS_AT_ONCE, read_forward,
				   &(struct reading){ inventory, bucket }, err);
}

/* A frame's stored bytes count as alive in proportion to its live items. */
static void account_frame(struct stored_pack *pack, const struct pack_use *use, const struct frame_use *frame,
			  struct block_ptr at)
{
	pack->live_bytes += div_round_up((uint64_t)at.len * frame->live, at.others + 1U);
	vec_push(&pack->live_frames,
		 (struct live_frame){ use->id, frame->offset, at, frame->may_be_missing });
}

static void account_pack(struct inventory *inventory, const struct pack_use *use)
{
	const struct stored_forward *moved = inventory_forward(inventory, use->id);
	struct stored_pack *original = inventory_pack(inventory, use->id);

	for (const struct frame_use *frame = use->frames.items; frame < use->frames.items + use->frames.len;
	     frame++) {
		const struct forward_entry *entry =
			moved ? forward_find(&moved->forward, frame->offset) : NULL;
		struct stored_pack *copy = entry ? inventory_pack(inventory, pack_of(entry->to.addr)) : NULL;

		if (original) {
			original->must_move = moved != NULL;
			account_frame(original, use, frame,
				      (struct block_ptr){ pack_item(use->id, 0), frame->offset,
							  frame->len & FRAME_BYTES_MAX,
							  (frame->items - 1U) & 15 });
		}
		if (copy && original)
			copy->is_unfinished_copy = true;
		else if (copy)
			account_frame(copy, use, frame, entry->to);
	}
}

void inventory_account(struct inventory *inventory, const struct marks *marks)
{
	size_t steps = 0;

	list_each(use, &marks->uses, struct pack_use, link) {
		account_pack(inventory, use);
		if (++steps % 256 == 0)
			fiber_yield();
	}
}

/* Blocks keep their addresses, so the addresses in a copy are all those of other packs. */
int inventory_may_be_copy(struct bucket *bucket, const struct stored_pack *pack, struct err *err)
{
	struct object_key key = pack_key(PACKS_PREFIX, pack->id);
	struct store_request request = { STORE_GET, key.text,
					 .len = MIN(pack->size_bytes, FIRST_FRAME_BYTES) };
	AUTO_REPLY struct store_reply reply = { 0 };
	struct frame frame;
	bool is_compressed;
	int rc = bucket_call(bucket, &request, BUCKET_BULK, &reply, err);
	size_t len = reply.body.len;

	if (rc < 0)
		return rc == -ENOENT || rc == -ERANGE ? 1 : rc;
	return frame_peek(reply.body.data, &len, &frame, &is_compressed, NULL) < 0 ||
	       !pack_equal(pack_of(frame.items[0].addr), pack->id);
}

void inventory_free(struct inventory *inventory)
{
	for (size_t i = 0; i < inventory->packs.len; i++)
		free(inventory->packs.items[i].live_frames.items);
	for (size_t i = 0; i < inventory->forwards.len; i++)
		free(inventory->forwards.items[i].forward.entries.items);
	free(inventory->packs.items);
	free(inventory->forwards.items);
}
