/*
 * A slot is empty, or is a tagged pointer to a tree node, to a log entry, or to a patch. A patch stands for a
 * block that was written in part, and has an entry for each sector. The entry of a zeroed range may fill a
 * slot at any height.
 *
 * A queue thread may be anywhere in a tree while it changes. So a slot is set only once what it points at is
 * complete. And a node that leaves a tree keeps that tree's reference for a grace period. Otherwise a fork
 * that shares the node could become its only user and write to it in place, under the eyes of another disk's
 * reader.
 */
#include "blkd/map/delta.h"

#include <string.h>

#include "base/check.h"
#include "blkd/map/map.h"

enum {
	FAN_BITS = 6, /* a wider node makes lookups shorter, but costs more to copy after a freeze */
	FAN = 1 << FAN_BITS,
	NODES_FREED_PER_TURN = 32 /* up to 2,048 entries, which take well under a millisecond */
};
enum slot_tag {
	TAG_NODE,
	TAG_ENTRY,
	TAG_PATCH,
	TAG_MASK
};

struct delta_node {
	union {
		uint64_t refcount;
		struct delta_node *next_dead; /* once the count has reached 0 */
	};
	uint64_t min_seq, max_seq; /* bounds on the sequence numbers of the entries below */
	uintptr_t slots[FAN];
};

struct patch {
	uint64_t refcount;
	struct log_entry *sectors[BLOCK_SECTORS];
};

static void *pointer_if(uintptr_t slot, enum slot_tag tag)
{
	return (slot & TAG_MASK) == tag ? (void *)(slot - tag) : NULL;
}

static struct delta_node *node_in(uintptr_t slot)
{
	return pointer_if(slot, TAG_NODE);
}

static struct log_entry *entry_in(uintptr_t slot)
{
	return pointer_if(slot, TAG_ENTRY);
}

static struct patch *patch_in(uintptr_t slot)
{
	return pointer_if(slot, TAG_PATCH);
}

static size_t index_at(unsigned height, uint64_t block)
{
	return block >> (height - 1) * FAN_BITS & (FAN - 1);
}

static uintptr_t slot_share(uintptr_t slot)
{
	if (entry_in(slot))
		entry_in(slot)->refcount++;
	else if (patch_in(slot))
		patch_in(slot)->refcount++;
	else if (slot)
		node_in(slot)->refcount++;
	return slot;
}

static void node_decref(void *arg, void *object)
{
	struct deltas *deltas = arg;
	struct delta_node *node = object;

	ASSERT(node->refcount > 0);
	if (--node->refcount > 0)
		return;
	node->next_dead = deltas->dead;
	deltas->dead = node;
	if (!timer_is_running(&deltas->freer))
		timer_start(deltas->loop, &deltas->freer, 0);
}

static void give_to_pool(void *pool, void *object)
{
	pool_give(pool, object);
}

static void slot_drop(struct deltas *deltas, uintptr_t slot)
{
	struct patch *patch = patch_in(slot);

	ASSERT(!patch || patch->refcount > 0);
	if (entry_in(slot)) {
		log_entry_decref(deltas->log, entry_in(slot));
	} else if (patch && --patch->refcount == 0) {
		for (size_t i = 0; i < BLOCK_SECTORS; i++) {
			if (patch->sectors[i])
				log_entry_decref(deltas->log, patch->sectors[i]);
		}
		grace_defer(deltas->grace, give_to_pool, &deltas->patches, patch);
	} else if (node_in(slot)) {
		grace_defer(deltas->grace, node_decref, deltas, node_in(slot));
	}
}

/* This is a timer, because a deferred task could run several times before guests get their turn. */
static void freer_fire(struct timer *timer)
{
	struct deltas *deltas = container_of(timer, struct deltas, freer);

	for (size_t count = 0; deltas->dead && count < NODES_FREED_PER_TURN; count++) {
		struct delta_node *node = deltas->dead;

		deltas->dead = node->next_dead;
		for (size_t i = 0; i < FAN; i++)
			slot_drop(deltas, node->slots[i]);
		pool_give(&deltas->nodes, node);
	}
	if (deltas->dead)
		timer_start(deltas->loop, timer, 0);
}

static void slot_replace(struct deltas *deltas, uintptr_t *slot, uintptr_t value)
{
	uintptr_t old = *slot;

	SHARED_STORE(*slot, value);
	slot_drop(deltas, old);
}

/* The new node's bounds are those of what the slot bounds_of points at. Its slots are not set. */
static struct delta_node *node_new(struct deltas *deltas, uintptr_t bounds_of)
{
	struct delta_node *node = pool_take(&deltas->nodes);
	const struct delta_node *model = node_in(bounds_of);
	const struct log_entry *entry = entry_in(bounds_of);

	node->refcount = 1;
	node->min_seq = model ? model->min_seq : entry ? entry->seq : UINT64_MAX;
	node->max_seq = model ? model->max_seq : entry ? entry->seq : 0;
	return node;
}

/* Makes the slot point at an unshared node, by copying if need be, and widens its bounds to include seq. */
static struct delta_node *node_own(struct deltas *deltas, uintptr_t *slot, uint64_t seq)
{
	struct delta_node *old = node_in(*slot), *node = old;

	if (!old || old->refcount > 1) {
		node = node_new(deltas, *slot);
		for (size_t i = 0; i < FAN; i++)
			node->slots[i] = slot_share(old ? old->slots[i] : *slot);
		slot_replace(deltas, slot, (uintptr_t)node);
	}
	node->min_seq = MIN(node->min_seq, seq);
	SHARED_STORE(node->max_seq, MAX(node->max_seq, seq));
	return node;
}

static void grow_to_cover(struct deltas *deltas, struct delta *delta, uint64_t block)
{
	for (; delta->height == 0 || block >> delta->height * FAN_BITS; delta->height++) {
		struct delta_node *node;

		if (!delta->root)
			continue;
		node = node_new(deltas, delta->root);
		memset(node->slots, 0, sizeof(node->slots));
		node->slots[0] = delta->root;
		delta->root = (uintptr_t)node;
	}
}

static struct log_entry *sector_entry(uintptr_t slot, size_t sector)
{
	return patch_in(slot) ? patch_in(slot)->sectors[sector] : entry_in(slot);
}

static void set_sectors(struct deltas *deltas, struct delta *delta, uint64_t block, uint8_t sectors,
			struct log_entry *entry)
{
	uintptr_t *slot = &delta->root;
	struct patch *patch;

	for (unsigned height = delta->height; height > 0; height--)
		slot = &node_own(deltas, slot, entry->seq)->slots[index_at(height, block)];
	if (sectors == ALL_SECTORS) {
		slot_replace(deltas, slot, slot_share((uintptr_t)entry + TAG_ENTRY));
		return;
	}
	patch = pool_take(&deltas->patches);
	patch->refcount = 1;
	for (size_t i = 0; i < BLOCK_SECTORS; i++) {
		patch->sectors[i] = sectors >> i & 1 ? entry : sector_entry(*slot, i);
		if (patch->sectors[i])
			patch->sectors[i]->refcount++;
	}
	slot_replace(deltas, slot, (uintptr_t)patch + TAG_PATCH);
}

/* first and end count from the start of the slot's span, and lie within it. */
static void set_blocks(struct deltas *deltas, uintptr_t *slot, unsigned height, uint64_t first, uint64_t end,
		       struct log_entry *entry)
{
	struct delta_node *node;
	uint64_t each;

	if (height == 0 || end - first == UINT64_C(1) << height * FAN_BITS) {
		slot_replace(deltas, slot, slot_share((uintptr_t)entry + TAG_ENTRY));
		return;
	}
	node = node_own(deltas, slot, entry->seq);
	each = UINT64_C(1) << (height - 1) * FAN_BITS;
	for (uint64_t start = first / each * each; start < end; start += each)
		set_blocks(deltas, &node->slots[start / each], height - 1, MAX(first, start) - start,
			   MIN(end - start, each), entry);
}

static void apply_zero(struct deltas *deltas, struct delta *delta, struct log_entry *entry)
{
	uint64_t end = entry->at + entry->word;

	grow_to_cover(deltas, delta, (end - 1) / BLOCK_SECTORS);
	for (uint64_t at = entry->at, count; at < end; at += count) {
		uint64_t block = at / BLOCK_SECTORS;

		count = (end - at) / BLOCK_SECTORS * BLOCK_SECTORS;
		if (at % BLOCK_SECTORS == 0 && count) {
			set_blocks(deltas, &delta->root, delta->height, block, end / BLOCK_SECTORS, entry);
		} else {
			count = MIN(end - at, BLOCK_SECTORS - at % BLOCK_SECTORS);
			set_sectors(deltas, delta, block, sector_mask(at % BLOCK_SECTORS, count), entry);
		}
	}
}

void delta_apply(struct deltas *deltas, struct delta *delta, struct log_entry *entry)
{
	if (entry->kind == RECORD_ZERO) {
		apply_zero(deltas, delta, entry);
	} else {
		grow_to_cover(deltas, delta, entry->at);
		set_sectors(deltas, delta, entry->at, entry->sectors, entry);
	}
	log_entry_decref(deltas->log, entry);
}

static struct log_entry *above(struct log_entry *entry, uint64_t published_seq)
{
	return entry && entry->seq > published_seq ? entry : NULL;
}

static struct log_entry *find_in_patch(const struct patch *patch, uint64_t published_seq, uint8_t *sectors)
{
	size_t first = (size_t)__builtin_ctz(*sectors), end = first + 1;
	struct log_entry *entry = above(SHARED_LOAD(patch->sectors[first]), published_seq);

	while (end < BLOCK_SECTORS && above(SHARED_LOAD(patch->sectors[end]), published_seq) == entry)
		end++;
	*sectors &= sector_mask(first, end - first);
	return entry;
}

struct log_entry *delta_find(const struct delta *delta, uint64_t published_seq, uint64_t block,
			     uint8_t *sectors, uint64_t *span)
{
	unsigned height = delta->height;
	uintptr_t slot = delta->root;
	struct log_entry *entry;

	*span = SPAN_ENDLESS;
	if (!slot || block >> height * FAN_BITS)
		return NULL;
	for (const struct delta_node *node;
	     (node = node_in(slot)) && SHARED_LOAD(node->max_seq) > published_seq; height--) {
		slot = SHARED_LOAD(node->slots[index_at(height, block)]);
		PREEMPT();
	}
	*span = span_from(block, height * FAN_BITS);
	if (!patch_in(slot))
		return above(entry_in(slot), published_seq);
	entry = find_in_patch(patch_in(slot), published_seq, sectors);
	*span = *sectors == ALL_SECTORS;
	return entry;
}

static bool has_entry_above(uintptr_t slot, uint64_t published_seq)
{
	for (size_t i = 0; i < (patch_in(slot) ? BLOCK_SECTORS : 1); i++) {
		if (above(sector_entry(slot, i), published_seq))
			return true;
	}
	return false;
}

static uint64_t next_under(uintptr_t slot, unsigned height, uint64_t published_seq, uint64_t block)
{
	const struct delta_node *node = node_in(slot);

	if (!node)
		return has_entry_above(slot, published_seq) ? block : UINT64_MAX;
	for (size_t i = index_at(height, block); i < FAN && node->max_seq > published_seq; i++) {
		uint64_t found = node->slots[i] ? next_under(node->slots[i], height - 1, published_seq, block)
						: UINT64_MAX;

		if (found != UINT64_MAX)
			return found;
		block += span_from(block, (height - 1) * FAN_BITS);
	}
	return UINT64_MAX;
}

uint64_t delta_next(const struct delta *delta, uint64_t published_seq, uint64_t block)
{
	return block >> delta->height * FAN_BITS
		       ? UINT64_MAX
		       : next_under(delta->root, delta->height, published_seq, block);
}

uint64_t delta_shared_span(const struct delta *a, const struct delta *b, uint64_t block)
{
	struct delta trees[] = { *a, *b };

	if (block >> MIN(a->height, b->height) * FAN_BITS)
		return 0;
	while (trees[0].height != trees[1].height || trees[0].root != trees[1].root) {
		struct delta *taller = &trees[trees[1].height > trees[0].height];

		if (!node_in(taller->root))
			return 0;
		taller->root = node_in(taller->root)->slots[index_at(taller->height--, block)];
	}
	return span_from(block, trees[0].height * FAN_BITS);
}

/* Releases the published sectors. Returns the lowest sequence number that is left, or UINT64_MAX. */
static uint64_t trim_patch(struct deltas *deltas, struct patch *patch, uint64_t published_seq)
{
	uint64_t min_seq = UINT64_MAX;

	for (size_t i = 0; i < BLOCK_SECTORS; i++) {
		if (above(patch->sectors[i], published_seq)) {
			min_seq = MIN(min_seq, patch->sectors[i]->seq);
		} else if (patch->sectors[i]) {
			log_entry_decref(deltas->log, patch->sectors[i]);
			SHARED_STORE(patch->sectors[i], NULL);
		}
	}
	return min_seq;
}

/* As trim_patch, for all that is below a slot. Returns 0 if the budget ran out. */
static uint64_t trim_slot(struct deltas *deltas, uintptr_t *slot, uint64_t published_seq, size_t *budget)
{
	struct delta_node *node = node_in(*slot);
	uint64_t min_seq = UINT64_MAX;

	if (patch_in(*slot)) {
		min_seq = trim_patch(deltas, patch_in(*slot), published_seq);
	} else if (above(entry_in(*slot), published_seq)) {
		min_seq = entry_in(*slot)->seq;
	} else if (node && node->min_seq > published_seq) {
		min_seq = node->min_seq;
	} else if (node) {
		if (*budget == 0)
			return 0;
		for (size_t i = 0; i < FAN && min_seq; i++) {
			uint64_t left = trim_slot(deltas, &node->slots[i], published_seq, budget);

			min_seq = MIN(min_seq, left);
		}
		if (min_seq)
			node->min_seq = min_seq;
		*budget -= MIN(*budget, FAN);
		/* The node has no children left, so it need not go through the list of dead nodes. */
		if (min_seq == UINT64_MAX && node->refcount == 1) {
			SHARED_STORE(*slot, 0);
			grace_defer(deltas->grace, give_to_pool, &deltas->nodes, node);
		}
	}
	if (min_seq == UINT64_MAX)
		slot_replace(deltas, slot, 0);
	return min_seq;
}

bool delta_trim(struct deltas *deltas, struct delta *delta, uint64_t published_seq, size_t *budget)
{
	return trim_slot(deltas, &delta->root, published_seq, budget) != 0;
}

struct delta delta_share(const struct delta *delta)
{
	return (struct delta){ slot_share(delta->root), delta->height };
}

void delta_drop(struct deltas *deltas, struct delta *delta)
{
	slot_drop(deltas, delta->root);
	*delta = (struct delta){ 0 };
}

void deltas_init(struct deltas *deltas, struct loop *loop, struct log *log, struct grace *grace)
{
	*deltas = (struct deltas){ .loop = loop,
				   .log = log,
				   .grace = grace,
				   .nodes = POOL_OF(sizeof(struct delta_node), 4096),
				   .patches = POOL_OF(sizeof(struct patch), 4096),
				   .freer.fire = freer_fire };
}

uint64_t deltas_memory_bytes(const struct deltas *deltas)
{
	return deltas->nodes.used_count * sizeof(struct delta_node) +
	       deltas->patches.used_count * sizeof(struct patch) + log_entries_memory_bytes(deltas->log);
}
