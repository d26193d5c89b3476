/*
 * The owner thread only notes each block's slot and checksum. A worker then reads the slots and verifies
 * them. With O_DIRECT, the owner thread has the device read them first, straight into the buffer.
 *
 * Nothing is locked meanwhile, so reclaim may reuse a slot. Such a block is read again through layer_read,
 * and so is one that fails its checksum or has to be pieced together.
 */
#include "blkd/layer/gather.h"

#include <string.h>

#include "base/check.h"
#include "base/checksum.h"
#include "blkd/layer/read.h"

enum {
	READS_AT_ONCE = 8, /* for one pack */
	RUN_BLOCKS = 32,   /* the most that the owner thread copies for all packs in one turn: 128 KiB */
	MERGE_TRIES = 3,   /* reads of a block that seems damaged, before it is given up */
};

/* Adjacent blocks of one layer. */
struct run {
	size_t first, count;
};

struct gathering {
	struct layers *layers;
	struct disk *disk;
	struct gather_block *blocks;
	size_t count;
	uint8_t *data;
	bool worker_reads;
	uint64_t reuses;	       /* space_reuses, from before the slots were noted */
	VEC(struct disk_range) ranges; /* of adjacent slots */
	VEC(struct run) runs;	       /* of the blocks that the worker could not verify */
};

const struct log_entry *gather_whole_entry(const struct layer *layer, uint64_t block)
{
	uint8_t sectors = ALL_SECTORS;
	uint64_t span;
	const struct log_entry *entry =
		delta_find(&layer->delta, layer->published_seq, block, &sectors, &span);

	return entry && span && entry->kind == RECORD_DATA ? entry : NULL;
}

static uint8_t *data_of(const struct gathering *gathering, size_t index)
{
	return gathering->data + index * BLOCK_BYTES;
}

static void find_slots(struct gathering *gathering)
{
	for (size_t i = 0; i < gathering->count; i++) {
		struct gather_block *block = &gathering->blocks[i];
		const struct log_entry *entry = gather_whole_entry(block->layer, block->number);

		block->slot = entry && !ONE_TIME_IN(32) ? log_entry_readable_slot(entry) : 0;
		if (!block->slot)
			continue;
		block->sum = entry->word;
		if (gathering->ranges.len && block[-1].slot && block[-1].slot + 1 == block->slot)
			vec_last(&gathering->ranges)->len += BLOCK_BYTES;
		else
			vec_push(&gathering->ranges, (struct disk_range){ data_of(gathering, i), BLOCK_BYTES,
									  slot_offset(block->slot) });
	}
}

/* A failure shows as a wrong checksum. */
static int read_range(void *arg, size_t index, struct err *err)
{
	const struct gathering *gathering = arg;
	const struct disk_range *range = &gathering->ranges.items[index];

	(void)err;
	disk_call(gathering->disk, DISK_READ, range->data, range->len, range->offset);
	return 0;
}

static enum gather_outcome outcome_of(const uint8_t *bytes)
{
	return mem_is_zero(bytes, BLOCK_BYTES) ? GATHER_ZERO : GATHER_DATA;
}

/* On a worker. Faulting a fresh buffer in costs several times the copy, and would hold up guests. */
static void touch_pages(void *arg)
{
	const struct gathering *gathering = arg;

	for (size_t i = 0; i < gathering->count; i++)
		*data_of(gathering, i) = 0;
}

/* On a worker. */
static void verify(void *arg)
{
	const struct gathering *gathering = arg;

	if (gathering->worker_reads) {
		touch_pages(arg);
		disk_read_blocking(gathering->disk, gathering->ranges.items, gathering->ranges.len);
	}
	for (size_t i = 0; i < gathering->count; i++) {
		struct gather_block *block = &gathering->blocks[i];

		if (block->slot && checksum(data_of(gathering, i), BLOCK_BYTES) == block->sum &&
		    !space_was_reused(&gathering->layers->cache->space, block->slot, gathering->reuses))
			block->outcome = outcome_of(data_of(gathering, i));
	}
}

static void read_slots(struct gathering *gathering)
{
	gathering->reuses = space_reuses(&gathering->layers->cache->space);
	find_slots(gathering);
	if (!gathering->worker_reads && gathering->count > RUN_BLOCKS)
		fiber_offload(WORK_BACKGROUND, touch_pages, gathering);
	if (!gathering->worker_reads)
		fiber_each(gathering->ranges.len, READS_AT_ONCE, read_range, gathering, NULL);
	fiber_offload(WORK_BACKGROUND, verify, gathering);
	free(gathering->ranges.items);
}

static int read_layer(struct gathering *gathering, struct run run, struct err *err)
{
	const struct gather_block *first = &gathering->blocks[run.first];
	int rc = layer_read(gathering->layers, first->layer, first->number * BLOCK_BYTES,
			    data_of(gathering, run.first), run.count * BLOCK_BYTES, BUCKET_BULK, err);

	for (size_t i = run.first; rc == 0 && i < run.first + run.count; i++)
		gathering->blocks[i].outcome = outcome_of(data_of(gathering, i));
	return rc;
}

/* All packs together get one run in each turn of the loop, so that guests' requests come in between. */
static void wait_to_copy(struct pace *pace, struct loop *loop, size_t blocks)
{
	while (pace->copied_ns == loop_now_ns(loop) && pace->copied_blocks >= RUN_BLOCKS)
		fiber_yield();
	pace->copied_blocks = blocks + (pace->copied_ns == loop_now_ns(loop) ? pace->copied_blocks : 0);
	pace->copied_ns = loop_now_ns(loop);
}

static int read_run(void *arg, size_t index, struct err *err)
{
	struct gathering *gathering = arg;
	struct run run = gathering->runs.items[index];
	int rc;

	wait_to_copy(&gathering->layers->pace, gathering->layers->loop, run.count);
	rc = read_layer(gathering, run, err);
	for (size_t i = run.first; rc == -EBADMSG && i < run.first + run.count; i++) {
		int res = -EBADMSG;

		for (int tries = 0; tries < MERGE_TRIES && res == -EBADMSG; tries++)
			res = read_layer(gathering, (struct run){ i, 1 }, err);
		if (res == -EBADMSG)
			gathering->blocks[i].outcome = GATHER_DAMAGED;
		else if (res < 0)
			return res;
	}
	return rc == -EBADMSG ? 0 : rc;
}

static int read_the_rest(struct gathering *gathering, struct err *err)
{
	int rc;

	for (size_t i = 0; i < gathering->count; i++) {
		const struct gather_block *block = &gathering->blocks[i];

		if (block->outcome != GATHER_PENDING)
			continue;
		if (block->slot)
			COVER("a worker could not verify a block for a pack");
		if (gathering->runs.len && block[-1].outcome == GATHER_PENDING &&
		    block[-1].layer == block->layer && block[-1].number + 1 == block->number &&
		    vec_last(&gathering->runs)->count < RUN_BLOCKS)
			vec_last(&gathering->runs)->count++;
		else
			vec_push(&gathering->runs, (struct run){ i, 1 });
	}
	rc = fiber_each(gathering->runs.len, READS_AT_ONCE, read_run, gathering, err);
	free(gathering->runs.items);
	return rc;
}

/* On a worker. */
static void close_gaps(void *arg)
{
	const struct gathering *gathering = arg;

	for (size_t i = 0, kept = 0; i < gathering->count; i++) {
		if (gathering->blocks[i].outcome != GATHER_DATA)
			continue;
		if (kept != i)
			memcpy(data_of(gathering, kept), data_of(gathering, i), BLOCK_BYTES);
		kept++;
	}
}

int gather_blocks(struct layers *layers, struct gather_block *blocks, size_t count, uint8_t *data,
		  struct err *err)
{
	struct gathering gathering = { .layers = layers,
				       .disk = layers->cache->disk,
				       .blocks = blocks,
				       .count = count,
				       .data = data,
				       .worker_reads = disk_can_peek(layers->cache->disk) };
	bool has_gaps = false;
	int rc;

	read_slots(&gathering);
	rc = read_the_rest(&gathering, err);
	for (size_t i = 0; i < count; i++)
		has_gaps |= blocks[i].outcome != GATHER_DATA;
	if (rc == 0 && has_gaps)
		fiber_offload(WORK_BACKGROUND, close_gaps, &gathering);
	return rc;
}
