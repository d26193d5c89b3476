/*
 * A build publishes a chain of layers, its targets, each of which is an ancestor of the next. It lists what
 * each target changes, and packs and uploads those blocks several packs at a time. When the last pack has
 * been filled, it writes each target's map while the uploads finish. The last blocks share a pack with the
 * map pages, so a small build is one request. If a build fails, no layer has changed.
 *
 * Blocks that the store has already are left out of the packs; see dedup.h.
 *
 * Before a pack is filled it takes a turn: a place in the bucket's window, and a share of the memory for
 * uploads. A build's last pack usually needs no turn; see skips_queue.
 *
 * An early build starts while another is still publishing an ancestor of its targets. Its packs follow those
 * of the other build, and its maps wait until the ancestor has been published.
 */
#include "blkd/layer/build.h"

#include "base/check.h"
#include "base/checksum.h"
#include "blkd/layer/dedup.h"
#include "blkd/layer/gather.h"
#include "blkd/layer/read.h"
#include "blkd/layer/replaced.h"

enum {
	/* Bounds the size of struct build. A longer chain takes several builds. */
	TARGETS_MAX = 256,
	/*
	 * A build may have this many packs in flight even if the window is full, as that of a stuck build is.
	 */
	PACKS_ASSURED = 4,
	PACKS_PER_NODE = WINDOW_MAX + PACKS_ASSURED,
	/*
	 * For one build. More would keep more cores busy, but hold its first uploads up and need more
	 * buffers.
	 */
	FILLS_AT_ONCE = 8,
	REMAINDERS_AT_ONCE = 8, /* fetches in flight for one pack's partly written blocks */
	TINY_PACK_BLOCKS = 32,	/* 128 KiB, which is too little to count against the memory for uploads */
	STEPS_PER_TURN = 256,	/* between yields; fewer delay guests less, and slow the build */
	CHANGES_FREED_INLINE_MAX = 256 * 1024, /* unmapping more would hold up guests for milliseconds */
};

/* What all of a node's builds share. */
struct builds {
	struct waitq changed; /* woken when a build ends, gives back memory, or has filled a pack */
	struct list running;
	unsigned packing; /* packs that hold a turn, while they are filled or uploaded */
};

/* A change whose block has to be uploaded. */
struct upload {
	uint32_t change; /* index in build->changes */
	uint16_t target; /* index in build->targets */
	bool is_partial; /* no single write covers the block, so the rest may have to be fetched */
};

struct build {
	struct layers *layers;
	struct link link;
	struct layer *ancestor; /* what an early build waits for, with a reference; or NULL */
	struct layer *targets[TARGETS_MAX];
	size_t ends[TARGETS_MAX]; /* where each target's changes end */
	struct map_root roots[TARGETS_MAX];
	size_t target_count;
	VEC(struct map_change) changes;
	VEC(struct upload) uploads;
	struct dedup dedup;
	struct map_writer writer;
	size_t packs, unfilled_packs;
	unsigned packing, filling; /* its packs that hold a turn, and those of them that are being filled */
	struct latch filled;	   /* opens when all packs are filled, or when one has failed */
	bool has_failed;
	bool is_void;	/* it has to start over, as when its ancestor was not published after all */
	bool may_share; /* cleared if sharing went wrong, so that the next build does without */
	uint64_t backlog_packs;
	uint64_t queued_bytes, last_pack_bytes; /* this build's share of the totals in struct pace */
};

static struct map_change *change_of(const struct build *build, const struct upload *upload)
{
	return &build->changes.items[upload->change];
}

/* Lists what a target changes relative to the layer that is published before it. */
static void list_changes(struct build *build, uint32_t target)
{
	const struct layer *layer = build->targets[target];
	const struct layer *before = target ? build->targets[target - 1] : build->ancestor;
	uint64_t published_seq = before ? before->top_seq : layer->published_seq, span;

	for (uint64_t block = 0, steps = 1;
	     (block = delta_next(&layer->delta, published_seq, block)) != UINT64_MAX; block += span) {
		uint8_t sectors = ALL_SECTORS;
		const struct log_entry *entry =
			delta_find(&layer->delta, published_seq, block, &sectors, &span);

		if (!entry || span == 0 || entry->kind != RECORD_ZERO) {
			dedup_add(&build->dedup, (uint32_t)build->changes.len, (uint16_t)target,
				  entry && span && entry->kind == RECORD_DATA ? entry : NULL);
			vec_push(&build->uploads, (struct upload){ (uint32_t)build->changes.len,
								   (uint16_t)target, !entry || span == 0 });
			span = 1;
		}
		vec_push(&build->changes, (struct map_change){ block, span, PTR_HOLE });
		if (steps++ % STEPS_PER_TURN == 0)
			fiber_yield();
	}
	build->ends[target] = build->changes.len;
}

/* Lists the changes, and the uploads that they need after deduplication. */
static void list_uploads(struct build *build)
{
	size_t kept = 0;

	if (build->may_share)
		dedup_begin(&build->dedup, build->layers, build->targets, build->target_count,
			    build->ancestor);
	for (uint32_t target = 0; target < build->target_count; target++)
		list_changes(build, target);
	dedup_match(&build->dedup, build->changes.items);
	if (!build->dedup.shared_blocks)
		return;
	for (size_t i = 0; i < build->uploads.len; i++) {
		if (!dedup_is_shared(&build->dedup, i))
			build->uploads.items[kept++] = build->uploads.items[i];
	}
	build->uploads.len = kept;
}

static int give_up_sharing(struct build *build, struct err *err)
{
	COVER("a build started over without sharing");
	build->may_share = false;
	build->is_void = true;
	return err_set(err, -EAGAIN, "blocks could not be shared");
}

static const struct log_entry *whole_entry(const struct build *build, const struct upload *upload)
{
	return gather_whole_entry(build->targets[upload->target], change_of(build, upload)->first);
}

/*
 * Adds the gathered blocks to the pack. A damaged block is published as lost, so that it can never read as an
 * older version of itself. A block that was pieced together exists nowhere in the log as a whole, so it is
 * copied into the read cache here.
 */
static int encode_blocks(struct build *build, const struct upload *uploads, const struct gather_block *blocks,
			 size_t count, uint8_t *data, struct packer *packer, struct err *err)
{
	AUTO_FREE struct block_ptr *ptrs = mem_zalloc(count, sizeof(*ptrs));
	size_t kept = 0;
	int rc;

	for (size_t i = 0; i < count; i++)
		kept += blocks[i].outcome == GATHER_DATA;
	rc = packer_add_blocks(packer, data, kept, ptrs, err);
	kept = 0;
	for (size_t i = 0; i < count && rc == 0; i++) {
		uint8_t *block = data + kept * BLOCK_BYTES;

		if (blocks[i].outcome == GATHER_DAMAGED) {
			COVER("a damaged block was published as lost");
			change_of(build, &uploads[i])->ptr = PTR_DAMAGED;
		}
		if (blocks[i].outcome != GATHER_DATA)
			continue;
		change_of(build, &uploads[i])->ptr = ptrs[kept];
		if (uploads[i].is_partial)
			read_cache_insert(
				build->layers->cache->read_cache,
				&(struct read_cache_block){ ptrs[kept].addr, checksum(block, BLOCK_BYTES) },
				1, block);
		kept++;
	}
	return rc;
}

static size_t blocks_in_pack(const struct build *build, size_t first)
{
	return MIN(build->uploads.len - first, build->layers->packs.pack_blocks);
}

static int fill_pack(struct build *build, size_t first, struct packer *packer, struct err *err)
{
	const struct upload *uploads = build->uploads.items + first;
	size_t count = blocks_in_pack(build, first);
	AUTO_FREE struct gather_block *blocks = mem_zalloc(count, sizeof(*blocks));
	AUTO_FREE uint8_t *data = mem_alloc_pages(count * BLOCK_BYTES);
	int rc;

	for (size_t i = 0; i < count; i++)
		blocks[i] = (struct gather_block){ build->targets[uploads[i].target],
						   change_of(build, &uploads[i])->first };
	rc = gather_blocks(build->layers, blocks, count, data, err);
	return rc < 0 ? rc : encode_blocks(build, uploads, blocks, count, data, packer, err);
}

/*
 * A build's last pack needs no turn if it is tiny or if there is memory for it. So a small checkpoint never
 * queues behind a large one. That pack is sent with the maps, for which an early build may have to wait.
 */
static bool skips_queue(const struct build *build, size_t first, uint64_t memory_bytes)
{
	size_t left = build->uploads.len - first;

	return !build->ancestor && left <= build->layers->packs.pack_blocks &&
	       (left <= TINY_PACK_BLOCKS || pace_fits_last(&build->layers->pace, memory_bytes));
}

/*
 * A build that already has packs in flight leaves enough memory for one full pack of another build, in case
 * its own uploads are stuck.
 */
static bool may_take_turn(const struct build *build, uint64_t memory_bytes)
{
	const struct layers *layers = build->layers;
	uint64_t spare_bytes =
		build->queued_bytes ? 2 * (uint64_t)layers->packs.pack_blocks * BLOCK_BYTES : 0;
	unsigned limit = build->packing < PACKS_ASSURED ? PACKS_PER_NODE
							: bucket_window(layers->packs.bucket, STORE_PUT);

	return layers->builds->packing < limit && build->filling < FILLS_AT_ONCE &&
	       pace_fits_queued(&layers->pace, memory_bytes + spare_bytes);
}

/* Sets how much of the memory for uploads is charged to one pack. */
static void charge_memory(struct build *build, uint64_t *charged_bytes, uint64_t bytes)
{
	struct layers *layers = build->layers;

	layers->pace.queued_bytes = layers->pace.queued_bytes - *charged_bytes + bytes;
	build->queued_bytes = build->queued_bytes - *charged_bytes + bytes;
	if (bytes < *charged_bytes)
		waitq_wake(&layers->builds->changed);
	*charged_bytes = bytes;
}

/* A pack's partly written blocks. */
struct remainders {
	const struct build *build;
	VEC(const struct upload *) uploads;
};

/* Damage is ignored here, because gather_blocks deals with it. */
static int fetch_remainder(void *arg, size_t index, struct err *err)
{
	const struct remainders *remainders = arg;
	const struct build *build = remainders->build;
	const struct upload *upload = remainders->uploads.items[index];
	int rc = layer_read(build->layers, build->targets[upload->target],
			    change_of(build, upload)->first * BLOCK_BYTES, NULL, BLOCK_BYTES, BUCKET_BULK,
			    err);

	return rc == -EBADMSG ? 0 : rc;
}

/*
 * Fetches the old contents of a pack's partly written blocks into the read cache. The store may refuse them
 * for ever, so this is done before the pack takes a turn that other volumes need.
 */
static int fetch_remainders(struct build *build, size_t first, struct err *err)
{
	struct remainders remainders = { build };
	int rc;

	for (size_t i = first; i < first + blocks_in_pack(build, first); i++) {
		if (build->uploads.items[i].is_partial)
			vec_push(&remainders.uploads, &build->uploads.items[i]);
	}
	rc = fiber_each(remainders.uploads.len, REMAINDERS_AT_ONCE, fetch_remainder, &remainders, err);
	free(remainders.uploads.items);
	return rc;
}

static void end_filling(struct build *build)
{
	latch_open(&build->filled, 0);
	waitq_wake(&build->layers->builds->changed);
}

static int count_filled(struct build *build, int rc)
{
	if (rc == 0 && --build->unfilled_packs == 0)
		end_filling(build);
	return rc;
}

/* Fills and uploads a pack that has taken its turn. */
static int use_turn(struct build *build, size_t first, uint64_t memory_bytes, struct err *err)
{
	struct layers *layers = build->layers;
	struct packer packer = packer_of(&layers->packs, build->writer.packer.key_id);
	uint64_t charged_bytes = 0, began_ns;
	int rc;

	charge_memory(build, &charged_bytes, memory_bytes);
	build->filling++;
	rc = pace_begin_fill(&layers->pace, &began_ns, err);
	if (rc == 0) {
		rc = count_filled(build, fill_pack(build, first, &packer, err));
		pace_end_fill(&layers->pace, began_ns);
	}
	build->filling--;
	charge_memory(build, &charged_bytes, memory_bytes / 2);
	if (rc == 0)
		rc = packer_upload(&packer, err);
	if (rc == 0) {
		pace_count_upload(&layers->pace);
		overlap_note_progress(build->dedup.announcement);
		build->backlog_packs--;
	}
	packer_free(&packer);
	charge_memory(build, &charged_bytes, 0);
	return rc;
}

static int upload_pack(struct build *build, size_t first, struct err *err)
{
	struct layers *layers = build->layers;
	/* While a pack is filled, its blocks are held twice: as they were read, and encoded. */
	uint64_t memory_bytes = 2 * blocks_in_pack(build, first) * BLOCK_BYTES;
	int rc;

	if (skips_queue(build, first, memory_bytes)) {
		build->last_pack_bytes = memory_bytes;
		layers->pace.last_bytes += memory_bytes;
		return count_filled(build, fill_pack(build, first, &build->writer.packer, err));
	}
	rc = fetch_remainders(build, first, err);
	while (rc == 0 && !build->has_failed && !may_take_turn(build, memory_bytes))
		rc = fiber_wait_until_deadline(&layers->builds->changed, "other uploads", err);
	if (rc < 0 || build->has_failed)
		return rc;
	layers->builds->packing++;
	build->packing++;
	rc = use_turn(build, first, memory_bytes, err);
	build->packing--;
	layers->builds->packing--;
	return rc;
}

static int write_maps(struct build *build, struct err *err)
{
	int rc = dedup_fill_repeats(&build->dedup) ? 0 : give_up_sharing(build, err);
	struct map_root root = build->targets[0]->base;

	for (size_t target = 0, first = 0; target < build->target_count && rc == 0;
	     first = build->ends[target++]) {
		build->writer.is_last = target + 1 == build->target_count;
		if (build->ends[target] > first)
			rc = map_update(&build->writer, &root, build->changes.items + first,
					build->ends[target] - first, err);
		build->roots[target] = root;
	}
	return rc;
}

static bool is_filling_packs_of(const struct builds *builds, const struct layer *layer)
{
	list_each(build, &builds->running, struct build, link) {
		if (build->targets[build->target_count - 1] == layer)
			return !build->filled.open;
	}
	return false;
}

static int wait_for_ancestor(struct build *build, struct err *err)
{
	struct layers *layers = build->layers;
	int rc = 0;

	while (rc == 0 && build->ancestor->building && !layer_is_published(build->ancestor))
		rc = fiber_wait_until_deadline(&layers->builds->changed, "another upload", err);
	if (rc == 0 && !layer_is_published(build->ancestor)) {
		COVER("an early build lost its ancestor");
		build->is_void = true;
		return err_set(err, -EAGAIN, "an earlier upload failed");
	}
	return rc;
}

static int upload_maps(struct build *build, struct err *err)
{
	int rc = latch_wait(&build->filled);

	if (build->ancestor && !build->has_failed)
		rc = wait_for_ancestor(build, err);
	if (rc == 0 && !build->has_failed)
		rc = write_maps(build, err);
	return rc < 0 || build->has_failed ? rc : packer_upload(&build->writer.packer, err);
}

/* There is a step for each pack, and then one for the maps. After a failure, the others end without one. */
static int upload_step(void *arg, size_t index, struct err *err)
{
	struct build *build = arg;
	int rc = index < build->packs ? upload_pack(build, index * build->layers->packs.pack_blocks, err)
				      : upload_maps(build, err);

	if (rc < 0) {
		build->has_failed = true;
		end_filling(build);
	} else if (build->packs > 1) {
		fiber_yield(); /* lets other builds take the turn */
	}
	return rc;
}

/*
 * Lets the read cache adopt the uploaded blocks where they lie in the log, so they stay local without a copy.
 */
static void adopt_uploads(const struct build *build)
{
	struct read_cache *read_cache = build->layers->cache->read_cache;
	struct read_cache_block run[STEPS_PER_TURN];
	uint32_t count = 0, slot = 0;

	for (size_t i = 0; i < build->uploads.len; i++) {
		const struct block_ptr *ptr = &change_of(build, &build->uploads.items[i])->ptr;
		const struct log_entry *entry = whole_entry(build, &build->uploads.items[i]);

		if (entry && ptr_is_stored(ptr)) {
			if (entry->slot != slot + count) {
				read_cache_adopt(read_cache, run, count, slot);
				slot = entry->slot;
				count = 0;
			}
			run[count++] = (struct read_cache_block){ ptr->addr, entry->word };
		}
		/* The log may move the blocks while others run. */
		if ((i + 1) % STEPS_PER_TURN == 0) {
			read_cache_adopt(read_cache, run, count, slot);
			count = 0;
			fiber_yield();
		}
	}
	read_cache_adopt(read_cache, run, count, slot);
}

/*
 * Declares the targets published. From here on the log may drop their data, so all of it must be in the
 * store.
 */
static void rebase(struct build *build, uint64_t first_counter)
{
	struct replaced old = replaced_by(build->targets[0]);

	ASSERT(build->queued_bytes == 0);
	for (size_t i = 0; i < build->target_count; i++) {
		const struct layer *target = build->targets[i];

		ASSERT(target->building && target->refcount && !layer_is_published(target));
	}

	layers_rebase(build->layers, build->targets, build->roots, build->target_count);
	/* A block that one change overwrites may now be shared by another. */
	if (build->dedup.shared_blocks)
		return;
	if (build->target_count == 1)
		build->targets[0]->private_from = old.private_from ? old.private_from : first_counter;
	replaced_discard(build->layers, &old, build->changes.items, build->ends[0]);
}

/* What the build saves is counted for `wanted`, the layer whose publishing led to it. */
static int build_run(struct build *build, struct layer *wanted, struct err *err)
{
	struct layers *layers = build->layers;
	struct pack_lease lease;
	int rc = 0;

	pack_lease_take(&layers->packs, &lease);
	build->writer = (struct map_writer){ .pages = layers->pages,
					     .packer = packer_of(&layers->packs, build->targets[0]->key_id) };
	list_uploads(build);
	build->unfilled_packs = build->packs = div_round_up(build->uploads.len, layers->packs.pack_blocks);
	/* The backlog estimates the time that is left. The extra quarter stands for writing the maps. */
	pace_add_backlog(&layers->pace, build->backlog_packs = build->packs + build->packs / 4);
	if (!build->packs)
		end_filling(build);
	while (rc == 0 && build->ancestor && is_filling_packs_of(layers->builds, build->ancestor))
		rc = fiber_wait_until_deadline(&layers->builds->changed, "another upload", err);
	if (rc == 0)
		rc = fiber_each(build->packs + 1, WINDOW_MAX, upload_step, build, err);
	layer_decref(layers, build->ancestor);
	rc = map_writer_finish(&build->writer, rc, err);
	layers->pace.last_bytes -= build->last_pack_bytes;
	if (rc == 0 && !dedup_protect(&build->dedup, build->roots))
		rc = give_up_sharing(build, err);
	if (rc == 0)
		adopt_uploads(build);
	/* A failed log takes no catalogue records, but the data in it should still reach the store. */
	if (rc == 0)
		rc = log_reserve_unless_failed(layers->cache->log, err);
	if (rc == 0) {
		wanted->sharing.shared_blocks += build->dedup.shared_blocks;
		rebase(build, lease.lowest_counter);
	}
	pace_drop_backlog(&layers->pace, build->backlog_packs);
	pack_lease_end(&lease);
	dedup_end(&build->dedup, rc == 0);
	return rc;
}

static bool have_one_scope(const struct layer *a, const struct layer *b)
{
	return a->key_id == b->key_id && a->sharing.lineage == b->sharing.lineage;
}

/*
 * Chooses the targets among the layer and its unpublished ancestors, oldest first and all in one scope.
 * Returns false if another build is publishing one of those layers, unless this one may start early below it.
 */
static bool choose_targets(struct build *build, struct layer *layer, bool may_start_early)
{
	/*
	 * Each target gets a catalogue record, and all must fit in one log reservation, however small
	 * its segments.
	 */
	size_t limit = MIN(TARGETS_MAX, build->layers->cache->space.segment_blocks * 8);
	VEC(struct layer *) chain = { 0 };
	bool is_free;

	for (; !layer_is_published(layer) && !layer->building; layer = layer->parent) {
		if (layer->refcount || layer_forks(layer))
			vec_push(&chain, layer);
	}
	is_free = layer_is_published(layer) || may_start_early;
	if (is_free && chain.len && !layer_is_published(layer)) {
		COVER("a build started early");
		build->ancestor = layer_incref(layer);
	}
	while (is_free && chain.len && build->target_count < limit &&
	       (build->target_count == 0 || have_one_scope(chain.items[chain.len - 1], build->targets[0]))) {
		layer = build->targets[build->target_count++] = layer_incref(chain.items[--chain.len]);
		layer->building = true;
	}
	free(chain.items);
	return build->target_count > 0;
}

static void free_lists(void *arg)
{
	struct build *build = arg;

	free(build->changes.items);
	free(build->uploads.items);
	free(build->dedup.matches.blocks.items);
}

struct builds *builds_new(void)
{
	return NEW(struct builds);
}

static int publish(struct layers *layers, struct layer *layer, bool may_start_early, struct err *err)
{
	bool may_share = true;
	int rc = 0;

	ASSERT(layer->frozen && layer->refcount);
	while (rc == 0 && !layer_is_published(layer)) {
		AUTO_FREE struct build *build = NEW(struct build);

		build->layers = layers;
		build->may_share = may_share;
		if (!choose_targets(build, layer, may_start_early)) {
			rc = fiber_wait_until_deadline(&layers->builds->changed, "another upload", err);
			continue;
		}
		list_push(&layers->builds->running, &build->link);
		rc = build_run(build, layer, err);
		link_remove(&build->link);
		may_share = build->may_share;
		if (build->is_void)
			rc = 0;
		for (size_t i = 0; i < build->target_count; i++) {
			build->targets[i]->building = false;
			layer_decref(layers, build->targets[i]);
		}
		waitq_wake(&layers->builds->changed);
		if (build->changes.len > CHANGES_FREED_INLINE_MAX)
			fiber_offload(WORK_BLOCKING, free_lists, build);
		else
			free_lists(build);
	}
	return rc;
}

int layer_publish(struct layers *layers, struct layer *layer, struct err *err)
{
	return publish(layers, layer, false, err);
}

int layer_publish_early(struct layers *layers, struct layer *layer, struct err *err)
{
	return publish(layers, layer, true, err);
}
