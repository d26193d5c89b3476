/*
 * `residency`: how much of a REF this node has cached. Placement asks every node, so the cost must be bounded
 * whatever the disk's size. A large map is judged by a sample of its leaves, and a hot set by its list. No
 * block is fetched.
 */
#include "blkd/hot/batch.h"
#include "blkd/io/io.h"
#include "blkd/layer/probe.h"
#include "blkd/ops/fleet.h"
#include "blkd/ops/retry_after_gc.h"
#include "blkd/ops/sandbox_internal.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/source.h"
#include "blkd/volume/standing.h"

enum {
	EXACT_LEAVES_MAX = 1024, /* a leaf covers 1 MiB; a map with more is sampled */
	SAMPLED_LEAVES = 256,	 /* more would be more exact, and cost more page loads */
	STEPS_PER_TURN = 4096	 /* lookups between yields */
};

struct tally {
	struct read_cache *read_cache;
	uint64_t blocks, cached_blocks;
};

static int count_run(void *arg, uint64_t block, const struct probe *probe, struct err *err)
{
	struct tally *tally = arg;

	(void)block;
	(void)err;
	tally->cached_blocks += probe->tier == TIER_LOG || probe->tier == TIER_CACHE;
	tally->blocks += probe->tier == TIER_LOG || probe->tier == TIER_CACHE || probe->tier == TIER_STORE;
	return 0;
}

static int count_blocks(void *arg, const struct block_ptr *ptrs, size_t count, struct err *err)
{
	struct tally *tally = arg;

	(void)err;
	tally->blocks += count;
	for (size_t i = 0; i < count; i++)
		tally->cached_blocks += is_cached(tally->read_cache, ptrs[i].addr);
	return 0;
}

/*
 * Picks one leaf from each of SAMPLED_LEAVES equal stretches. Every node picks the same, so that their
 * answers can be compared.
 */
static void take_sample(struct block_set *block_set)
{
	size_t count = block_set->leaves.len;

	for (size_t i = 0; i < SAMPLED_LEAVES; i++)
		block_set->leaves.items[i] =
			block_set->leaves
				.items[i * count / SAMPLED_LEAVES + hash_u64(i) % (count / SAMPLED_LEAVES)];
	block_set->leaves.len = SAMPLED_LEAVES;
}

/*
 * A small unpublished layer is counted block by block. Otherwise the map is counted, and all unsent data is
 * added as cached, although some of it may overwrite blocks of the map.
 */
static int count_data(const struct source *source, struct block_set *block_set, struct residency *out,
		      struct err *err)
{
	uint64_t leaves = block_set->leaves.len, since_ns;
	uint64_t unsent = layer_unsent_bytes(source->layer, &since_ns);
	struct tally tally = { block_set->layers->cache->read_cache };
	int rc;

	if (leaves > EXACT_LEAVES_MAX) {
		out->estimated = true;
		take_sample(block_set);
	}
	if (leaves <= EXACT_LEAVES_MAX && !layer_is_published(source->layer) &&
	    unsent <= EXACT_LEAVES_MAX * MIB) {
		rc = layer_walk(block_set->layers, source->layer, 0,
				div_round_up(source->size_bytes, BLOCK_BYTES), count_run, &tally, err);
		leaves = unsent = 0;
	} else {
		rc = block_set_each(block_set, &(struct block_set_visit){ count_blocks, &tally, 16, 16 },
				    err);
		out->estimated |= unsent != 0;
	}
	if (leaves) {
		tally.blocks = tally.blocks * leaves / block_set->leaves.len;
		tally.cached_blocks = tally.cached_blocks * leaves / block_set->leaves.len;
	}
	out->bytes += tally.blocks * BLOCK_BYTES + unsent;
	out->cached_bytes += tally.cached_blocks * BLOCK_BYTES + unsent;
	return rc;
}

/* The list's addresses may be older than the map's, so the map is preferred where its pages are in memory. */
static void count_hot(const struct source *source, const struct block_set *block_set, struct residency *out)
{
	for (size_t i = 0; i < block_set->set.entries.len; i++) {
		const struct hot_entry *entry = &block_set->set.entries.items[i];
		struct map_answer answer;
		struct block_addr addr =
			map_find(block_set->layers->pages, &source->layer->base, entry->block, &answer)
				? answer.ptr.addr
				: entry->addr;

		out->hot_bytes += addr.node ? BLOCK_BYTES : 0;
		out->hot_cached_bytes +=
			addr.node && is_cached(block_set->layers->cache->read_cache, addr) ? BLOCK_BYTES : 0;
		if (i % STEPS_PER_TURN == STEPS_PER_TURN - 1)
			fiber_yield();
	}
}

static void describe_node(struct node *node, struct residency *out)
{
	uint64_t used = read_cache_bytes(node->cache.read_cache) + log_usage(node->log).live_bytes;
	struct standing standing = node_standing(node);

	if (node->config.read_only)
		STR_SET(out->commit_problem, "this daemon is read-only, and can commit nothing");
	else
		STR_SET(out->commit_problem, standing.cannot_commit ? standing.problem.text : "");
	STR_SET(out->node, node->config.name);
	out->is_cordoned = node_is_cordoned(node);
	out->cache_bytes = cache_capacity_bytes(&node->cache);
	out->free_cache_bytes = out->cache_bytes - MIN(used, out->cache_bytes);
	out->pinned_bytes = read_cache_pinned_bytes(node->cache.read_cache);
	out->attachments = node->io->attachments_by_name.len;
}

struct residency_call {
	struct node *node;
	const struct ref_name *ref;
	struct residency *out;
};

/* A copy owns a replica's head while it commits, which is of no concern to a guest. */
static void describe_version(const struct residency_call *call, const struct source *source)
{
	const struct head_facts *head = &source->head;
	struct residency *out = call->out;
	bool is_owned = head->owner_id && !head->is_replica;

	out->volume_id = head->id;
	out->is_replica = head->is_replica;
	out->epoch = head->epoch;
	STR_SET(out->owner, is_owned ? head->owner : "");
	out->is_owned_here = head->owner_id == call->node->id;
	if (*call->ref->snapshot) {
		out->as_of_unix_ns = source->taken_unix_ns;
		return;
	}
	out->as_of_unix_ns = head->committed_unix_ns;
	out->series_epoch = head->series_epoch;
	out->is_in_use = is_owned || (head->is_running && !head->is_replica);
}

static int count_disk(void *arg, const struct ref_name *ref, struct err *err)
{
	struct node *node = ((struct residency_call *)arg)->node;
	struct residency *out = ((struct residency_call *)arg)->out;
	AUTO_SOURCE struct source source = { 0 };
	AUTO_BLOCK_SET struct block_set block_set = { 0 };
	int rc = source_open_template(node, ref, SOURCE_UNPROTECTED, &source, err);

	if (rc == 0)
		rc = block_set_open(&node->layers, &(struct block_set_name){ source.layer->base, source.hot },
				    &block_set, err);
	if (rc == 0)
		rc = count_data(&source, &block_set, out, err);
	if (rc < 0)
		return rc;
	count_hot(&source, &block_set, out);
	describe_version(arg, &source);
	return 0;
}

static int count_parts(struct node *node, const struct ref_name *ref, struct residency *out, struct err *err)
{
	*out = (struct residency){ 0 };
	return each_part(node, ref, count_disk, &(struct residency_call){ node, ref, out }, err);
}

int ops_residency(struct node *node, const struct ref_name *ref, struct residency *out, struct err *err)
{
	const struct bucket_stats *store = bucket_stats(node->bucket);
	uint64_t bytes_down = store->bytes_down;
	/* An idle node may not have noticed yet that it is retired, or that the store is down. */
	bool was_late = membership_read_briefly(node);
	int rc = RETRY_AFTER_GC(count_parts(node, ref, out, err));

	describe_node(node, out);
	out->is_store_down = store->failing_since_ns || (was_late && store->bytes_down == bytes_down);
	return rc;
}
