#include "blkd/gc/survey.h"

#define FIRST_FRAME_BYTES (80 * KIB) /* more than any frame of blocks takes */
enum {
	GETS_AT_ONCE = 32
};

/* Both kinds of item start with their id. */
static int compare_ids(const void *a, const void *b)
{
	const struct pack_id *x = a, *y = b;

	return x->node != y->node ? compare_u64(x->node, y->node) : compare_u64(x->counter, y->counter);
}

struct stored_pack *survey_pack(const struct survey *survey, struct pack_id id)
{
	return survey->packs.len ? bsearch(&id, survey->packs.items, survey->packs.len,
					   sizeof(struct stored_pack), compare_ids)
				 : NULL;
}

struct stored_forward *survey_forward(const struct survey *survey, struct pack_id id)
{
	return survey->forwards.len ? bsearch(&id, survey->forwards.items, survey->forwards.len,
					      sizeof(struct stored_forward), compare_ids)
				    : NULL;
}

struct reading {
	struct survey *survey;
	struct bucket *bucket;
};

/* One that is gone since the listing was garbage to an earlier collector. */
static int read_forward(void *arg, size_t index, struct err *err)
{
	struct reading *reading = arg;
	struct stored_forward *stored = &reading->survey->forwards.items[index];
	int rc = forward_get(reading->bucket, stored->id, &stored->forward, err);

	return rc == -ENOENT ? 0 : rc;
}

int survey_read(struct survey *survey, struct bucket *bucket, struct err *err)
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
			vec_push(&survey->packs,
				 (struct stored_pack){ .id = id,
						       .size_bytes = object->size_bytes,
						       .modified_unix_ns = object->modified_unix_ns });
	}
	for (size_t i = 0; i < forwards.objects.len; i++) {
		if (pack_key_parse(FORWARDS_PREFIX, forwards.objects.items[i].key, &id))
			vec_push(&survey->forwards, (struct stored_forward){ .id = id });
	}
	return rc < 0 ? rc
		      : fiber_each(survey->forwards.len, GETS_AT_ONCE, read_forward,
				   &(struct reading){ survey, bucket }, err);
}

static void lodge(struct stored_pack *pack, const struct pack_use *use, const struct frame_use *frame,
		  struct block_ptr at)
{
	pack->live_bytes += div_round_up((uint64_t)at.len * frame->live, at.others + 1U);
	vec_push(&pack->tenants, (struct tenant){ use->id, frame->offset, at, frame->may_be_missing });
}

static void weigh_use(struct survey *survey, const struct pack_use *use)
{
	const struct stored_forward *moved = survey_forward(survey, use->id);
	struct stored_pack *home = survey_pack(survey, use->id);

	for (const struct frame_use *frame = use->frames.items; frame < use->frames.items + use->frames.len;
	     frame++) {
		const struct forward_entry *entry =
			moved ? forward_find(&moved->forward, frame->offset) : NULL;
		struct stored_pack *away = entry ? survey_pack(survey, pack_of(entry->to.addr)) : NULL;

		if (home) {
			home->must_move = moved != NULL;
			lodge(home, use, frame,
			      (struct block_ptr){ pack_item(use->id, 0), frame->offset,
						  frame->len & FRAME_BYTES_MAX, (frame->items - 1U) & 15 });
		}
		if (away && home)
			away->is_suspect = true;
		else if (away)
			lodge(away, use, frame, entry->to);
	}
}

void survey_weigh(struct survey *survey, const struct marks *marks)
{
	size_t steps = 0;

	list_each(use, &marks->uses, struct pack_use, link) {
		weigh_use(survey, use);
		if (++steps % 256 == 0)
			fiber_yield();
	}
}

/* Blocks keep their addresses, so a copy holds only those of other packs. */
int survey_may_be_copy(struct bucket *bucket, const struct stored_pack *pack, struct err *err)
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

void survey_free(struct survey *survey)
{
	for (size_t i = 0; i < survey->packs.len; i++)
		free(survey->packs.items[i].tenants.items);
	for (size_t i = 0; i < survey->forwards.len; i++)
		free(survey->forwards.items[i].forward.entries.items);
	free(survey->packs.items);
	free(survey->forwards.items);
}
