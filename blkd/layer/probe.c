/*
 * Both walks go block by block, because each block has to be looked up in a delta as well as in a map, and a
 * layer may move onto a new map during any wait.
 */
#include "blkd/layer/probe.h"

enum {
	STEPS_PER_TURN = 1024 /* lookups between yields */
};

/* Returns whether the delta has any of the block. */
static bool probe_delta(const struct layer *layer, uint64_t block, struct probe *out)
{
	for (uint8_t left = ALL_SECTORS; left;) {
		uint8_t sectors = left;
		const struct log_entry *entry =
			delta_find(&layer->delta, layer->published_seq, block, &sectors, &out->span);

		left &= (uint8_t)~sectors;
		if (!entry)
			continue;
		out->seq = MAX(out->seq, entry->seq);
		if (entry->kind == RECORD_LOST)
			out->tier = TIER_DAMAGED;
		else if (out->tier != TIER_DAMAGED)
			out->tier =
				entry->kind == RECORD_ZERO && sectors == ALL_SECTORS ? TIER_ZERO : TIER_LOG;
	}
	out->span = MAX(out->span, 1);
	return out->seq != 0;
}

/* Probes one block. If a map page is missing, it also requests the pages for the next `ahead` blocks. */
static int probe_ahead(struct layers *layers, const struct layer *layer, uint64_t block, uint64_t ahead,
		       struct probe *out, struct err *err)
{
	struct map_answer answer;
	uint64_t sum;

	for (;;) {
		struct block_addr base = layer->base.ptr.addr;
		int rc;

		*out = (struct probe){ .tier = TIER_ZERO };
		if (probe_delta(layer, block, out))
			return 0;
		if (map_find(layers->pages, &layer->base, block, &answer))
			break;
		pages_load(layers->pages, &answer.ptr, answer.missing_level, BUCKET_DEMAND, NULL);
		map_load_ahead(layers->pages, &answer, ahead, BUCKET_DEMAND, fiber_owner());
		rc = map_wait(layers->pages, &answer, err);
		if (rc < 0 && (rc != -EBADMSG || addr_equal(base, layer->base.ptr.addr)))
			return rc;
	}
	out->ptr = answer.ptr;
	out->span = MIN(out->span, answer.span);
	if (ptr_is_stored(&answer.ptr))
		out->tier = read_cache_find(layers->cache->read_cache, answer.ptr.addr, false, &sum)
				    ? TIER_CACHE
				    : TIER_STORE;
	else if (!ptr_is_hole(&answer.ptr))
		out->tier = TIER_DAMAGED;
	return 0;
}

static int take_turns(uint64_t steps, struct err *err)
{
	if (steps % STEPS_PER_TURN)
		return 0;
	fiber_yield();
	return fiber_check_deadline("a walk of the map", err);
}

int layer_walk(struct layers *layers, const struct layer *layer, uint64_t block, uint64_t end,
	       int (*visit)(void *arg, uint64_t block, const struct probe *probe, struct err *err), void *arg,
	       struct err *err)
{
	struct probe probe = { 0 };
	int rc = 0;

	for (uint64_t steps = 1; rc == 0 && block < end; block += probe.span) {
		rc = probe_ahead(layers, layer, block, end - block, &probe, err);
		probe.span = MIN(probe.span, end - block);
		if (rc == 0)
			rc = visit(arg, block, &probe, err);
		if (rc == 0)
			rc = take_turns(steps++, err);
	}
	return MIN(rc, 0);
}

/* How many blocks from here on are certainly the same in both layers, since they share the structure. */
static int shared_span(struct layers *layers, const struct layer *a, const struct layer *b, uint64_t block,
		       uint64_t *span, struct err *err)
{
	uint64_t bare = MIN(delta_next(&a->delta, a->published_seq, block),
			    delta_next(&b->delta, b->published_seq, block)) -
			block;
	uint64_t same =
		a->published_seq == b->published_seq ? delta_shared_span(&a->delta, &b->delta, block) : 0;
	int rc = 0;

	*span = 0;
	if (bare || same)
		rc = map_shared_span(layers->pages, a->base, b->base, block, span, err);
	*span = MIN(*span, MAX(bare, same));
	return rc;
}

static bool differ(const struct probe *a, const struct probe *b)
{
	if (a->tier == TIER_ZERO || b->tier == TIER_ZERO)
		return a->tier != b->tier;
	return a->seq != b->seq || !addr_equal(a->ptr.addr, b->ptr.addr);
}

int layer_diff(struct layers *layers, const struct layer *from, const struct layer *to, uint64_t block,
	       uint64_t end,
	       int (*visit)(void *arg, uint64_t block, const struct probe *from, const struct probe *to),
	       void *arg, struct err *err)
{
	uint64_t span = 0;
	int rc = 0;

	for (uint64_t steps = 1; rc == 0 && block < end; block += span) {
		uint64_t published_seqs = from->published_seq + to->published_seq;
		struct probe before, after;

		rc = take_turns(steps++, err);
		if (rc == 0)
			rc = shared_span(layers, from, to, block, &span, err);
		if (rc == 0 && span == 0)
			rc = probe_ahead(layers, from, block, 0, &before, err);
		if (rc == 0 && span == 0)
			rc = probe_ahead(layers, to, block, 0, &after, err);
		/*
		 * Publishing gives a layer's blocks new addresses. If that happened during a wait, look
		 * again.
		 */
		if (published_seqs != from->published_seq + to->published_seq) {
			rc = rc == -EBADMSG ? 0 : rc;
			span = 0;
		} else if (rc == 0 && span == 0) {
			span = after.span = MIN(MIN(before.span, after.span), end - block);
			rc = differ(&before, &after) ? visit(arg, block, &before, &after) : 0;
		}
	}
	return MIN(rc, 0);
}
