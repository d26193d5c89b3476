/* A pack is built whole in memory. Its key is known from the start, so pointers can be handed out at once. */
#include "blkd/pack/packer.h"

#include <string.h>

#include "base/check.h"

enum {
	READ_BACK_TRIES = 6 /* as for every other read, to get past damage in transit */
};

void pack_lease_take(struct packs *packs, struct pack_lease *lease)
{
	lease->lowest_counter = packs->next_counter;
	list_push(&packs->leases, &lease->link);
}

void pack_lease_end(struct pack_lease *lease)
{
	link_remove(&lease->link);
}

uint64_t packs_watermark(const struct packs *packs)
{
	const struct pack_lease *oldest = list_first(&packs->leases, struct pack_lease, link);

	return oldest ? oldest->lowest_counter : packs->next_counter;
}

bool packer_is_full(const struct packer *packer)
{
	return packer->items > PACK_ITEMS_MAX / 2 ||
	       packer->bytes.len > (size_t)packer->packs->pack_blocks * BLOCK_BYTES;
}

static struct pack_id open_pack(struct packer *packer)
{
	ASSERT(!list_is_empty(&packer->packs->leases));
	if (!packer->id.counter) {
		ASSERT(packer->packs->next_counter < packer->packs->counter_limit);
		packer->id = (struct pack_id){ packer->packs->node_id, packer->packs->next_counter++ };
	}
	return packer->id;
}

struct block_addr packer_next_addr(struct packer *packer)
{
	ASSERT(packer->items < PACK_ITEMS_MAX);
	return pack_item(open_pack(packer), packer->items++);
}

struct encoding {
	struct packer *packer;
	const struct key *key;
	uint8_t salt[SEAL_SALT_BYTES];
	const struct frame *frames;
	size_t count;
	struct block_ptr *ptrs;
};

/*
 * On a worker. A frame's salt is 128 random bits, drawn once for the whole job, and then the frame's index.
 */
static void encode(void *arg)
{
	struct encoding *job = arg;
	struct buf *out = &job->packer->bytes;
	size_t expected = 0;

	/* Grow the buffer once. A full frame's header, checksums and tag take less than 512 bytes. */
	for (size_t i = 0; i < job->count; i++)
		expected += job->frames[i].len + 512;
	buf_reserve(out, expected);
	for (uint64_t i = 0; i < job->count; i++) {
		size_t start = out->len;

		memcpy(job->salt + SEAL_SALT_BYTES - sizeof(i), &i, sizeof(i));
		frame_encode(out, &job->frames[i], job->key, job->salt);
		job->ptrs[i] = (struct block_ptr){
			.addr = pack_item(job->packer->id, 0),
			.offset = (uint32_t)start,
			.len = (out->len - start) & FRAME_BYTES_MAX,
			.others = (job->frames[i].count - 1) & 15,
			.sealed = job->key != NULL,
		};
	}
}

int packer_add_frames(struct packer *packer, const struct frame *frames, size_t count, struct block_ptr *ptrs,
		      struct err *err)
{
	struct encoding job = { packer, keyring_find(packer->packs->keyring, packer->key_id),
				{ 0 },	frames,
				count,	ptrs };
	int rc = keyring_require(packer->packs->keyring, packer->key_id, err);

	if (rc < 0 || count == 0)
		return rc;
	open_pack(packer);
	if (job.key)
		loop_random(fiber_loop(), job.salt, sizeof(job.salt));
	fiber_offload(WORK_BACKGROUND, encode, &job);
	return 0;
}

struct block_ptr packer_copy_frame(struct packer *packer, const struct block_ptr *from, const uint8_t *bytes)
{
	struct block_ptr ptr = *from;

	ptr.addr = pack_item(open_pack(packer), 0);
	ptr.offset = (uint32_t)packer->bytes.len;
	buf_put(&packer->bytes, bytes, from->len);
	return ptr;
}

int packer_add_blocks(struct packer *packer, uint8_t *data, size_t count, struct block_ptr *ptrs,
		      struct err *err)
{
	size_t each = packer->packs->frame_blocks, frame_count = div_round_up(count, each);
	AUTO_FREE struct frame *frames = mem_zalloc(frame_count, sizeof(*frames));
	AUTO_FREE struct block_ptr *places = mem_zalloc(frame_count, sizeof(*places));
	int rc;

	for (size_t i = 0; i < count; i++) {
		struct frame *frame = &frames[i / each];

		if (!frame->data)
			frame->data = data + i * BLOCK_BYTES;
		frame->items[frame->count++].addr = packer_next_addr(packer);
		frame->len += BLOCK_BYTES;
	}
	rc = packer_add_frames(packer, frames, frame_count, places, err);
	for (size_t i = 0; i < count; i++) {
		ptrs[i] = places[i / each];
		ptrs[i].addr = frames[i / each].items[i % each].addr;
	}
	return rc;
}

/* The store already has this key, most likely from our own attempt whose reply was lost. Checks that. */
static int check_stored(const struct packer *packer, const char *key, struct err *err)
{
	for (int tries = 0; tries < READ_BACK_TRIES; tries++) {
		AUTO_REPLY struct store_reply reply = { 0 };
		int rc = bucket_call(packer->packs->bucket,
				     &(struct store_request){ .verb = STORE_GET, .key = key }, BUCKET_BULK,
				     &reply, err);

		if (rc < 0 && rc != -ENOENT)
			return rc;
		if (rc == 0 && reply.body.len == packer->bytes.len &&
		    memcmp(reply.body.data, packer->bytes.data, reply.body.len) == 0)
			return 0;
	}
	return err_set(
		err, -EEXIST,
		"the store already has another %s; is a clone of this running daemon using the same store?",
		key);
}

/* A counter is never used twice. The write is conditional only in case the running process was cloned. */
int packer_upload(struct packer *packer, struct err *err)
{
	struct object_key key = pack_key(PACKS_PREFIX, packer->id);
	struct store_request request = { .verb = STORE_PUT,
					 .key = key.text,
					 .data = packer->bytes.data,
					 .len = packer->bytes.len,
					 .condition = STORE_IF_ABSENT };
	int rc = 0;

	if (packer->bytes.len && !(PLANTED("commit before upload") && packer->id.counter % 4 == 0))
		rc = bucket_call(packer->packs->bucket, &request, BUCKET_BULK, NULL, err);
	if (rc == -ESTALE)
		rc = check_stored(packer, key.text, err);
	packer_free(packer);
	return rc;
}

void packer_free(struct packer *packer)
{
	buf_free(&packer->bytes);
	*packer = packer_of(packer->packs, packer->key_id);
}
