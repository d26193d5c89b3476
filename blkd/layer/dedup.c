/*
 * The order is the proof. A block is taken from a donor's map, which the build holds and so protects. The new
 * map then becomes a GC root while the donor is still held, and only after that are the targets published. A
 * crash before then leaves nothing that names the shared blocks.
 */
#include "blkd/layer/dedup.h"

#include "base/check.h"
#include "base/checksum.h"
#include "blkd/layer/compare.h"
#include "blkd/layer/search.h"

/* Giving up at this point wastes the whole upload, so the node's record gets longer than other steps. */
#define PROTECT_NS (10 * NS_PER_S)
enum {
	STEPS_PER_TURN = 4096 /* between yields */
};

void dedup_init(struct layers *layers, struct meta *meta, const struct donor_source *source)
{
	static const uint8_t zeroes[BLOCK_BYTES];
	struct node_sharing *sharing = &layers->sharing;

	sharing->source = source;
	hints_init(&sharing->hints, layers->loop, meta, cache_capacity_bytes(layers->cache),
		   layers->packs.pack_blocks);
	sharing->overlaps = (struct overlaps){ layers->loop, &sharing->hints };
	sharing->zero_sum = checksum(zeroes, sizeof(zeroes));
}

void dedup_begin(struct dedup *dedup, struct layers *layers, struct layer *const *targets, size_t count,
		 bool is_early)
{
	uint64_t lineage = targets[0]->sharing.lineage;

	dedup->is_early = is_early;
	dedup->matches = (struct matches){ layers, targets, count, .lineage = lineage,
					   .scope = hints_scope(lineage, targets[0]->key_id) };
}

void dedup_add(struct dedup *dedup, uint32_t change, uint16_t target, const struct log_entry *entry)
{
	struct match match = { .donor = MATCH_NONE, .target = target, .change = change };

	if (!dedup->matches.lineage)
		return;
	if (entry && entry->word != dedup->matches.layers->sharing.zero_sum)
		match.sum = entry->word;
	vec_push(&dedup->matches.blocks, match);
}

/*
 * Counts the shared blocks, and keeps only the donors that the new maps depend on. The map that the build
 * starts from is not among them, since a new map may always have its blocks.
 */
static void keep_needed_donors(struct dedup *dedup)
{
	struct matches *matches = &dedup->matches;
	const struct layer *base = dedup->is_early ? NULL : layer_published_base(matches->targets[0]);
	bool gives[MATCH_NONE + 1] = { false };

	for (size_t i = 0; i < matches->blocks.len; i++) {
		gives[matches->blocks.items[i].donor] = true;
		dedup->shared_blocks += matches->blocks.items[i].donor != MATCH_NONE;
		if ((i + 1) % STEPS_PER_TURN == 0)
			fiber_yield();
	}
	for (size_t i = 0; i < matches->donor_count; i++) {
		matches->donors[i]->was_shared |= gives[i];
		if (gives[i] && matches->donors[i] != base)
			continue;
		layer_decref(matches->layers, matches->donors[i]);
		matches->donors[i] = NULL;
	}
}

static void find_matches(struct dedup *dedup, struct patience *patience, struct samples *samples)
{
	struct matches *matches = &dedup->matches;

	if (matches->targets[matches->target_count - 1]->sharing.is_memory)
		search_read_cache(matches, patience);
	search_index(matches, patience, samples);
	if (matches->donor_count)
		matches_drop_short_runs(matches);
	matches_add_repeats(matches);
	if (matches->has_repeats)
		matches_drop_short_runs(matches);
	if (!matches->donor_count && !matches->has_repeats)
		return;
	compare_matches(matches, patience);
	keep_needed_donors(dedup);
}

/*
 * A checkpoint of less than a frame, such as one for a guest's flush, is left as quick as it was. While
 * RocksDB is failing, no checkpoint deduplicates, so that none waits for it.
 */
void dedup_match(struct dedup *dedup, struct map_change *changes)
{
	struct matches *matches = &dedup->matches;
	struct patience patience = { .outer = fiber_deadline() };
	struct samples samples = { 0 };
	struct deadline *outer;

	if (!matches->lineage || matches->blocks.len < matches->layers->packs.frame_blocks ||
	    *meta_problem(matches->layers->sharing.hints.meta)) {
		matches->lineage = 0;
		return;
	}
	matches->changes = changes;
	matches_index(matches, &samples);
	/* An early build waits for its ancestor's, which must therefore never wait for it. */
	patience.progress = dedup->announcement = overlap_announce(
		&matches->layers->sharing.overlaps, samples.list.items, samples.list.len, dedup->is_early);
	outer = fiber_set_deadline(&patience.deadline);
	find_matches(dedup, &patience, &samples);
	fiber_set_deadline(outer);
	free(samples.list.items);
}

bool dedup_fill_repeats(struct dedup *dedup)
{
	const struct matches *matches = &dedup->matches;

	for (size_t i = 0; dedup->shared_blocks && i < matches->blocks.len; i++) {
		const struct match *match = &matches->blocks.items[i];
		struct block_ptr *ptr = &match_change(matches, match)->ptr;

		if (match->donor == MATCH_REPEAT) {
			*ptr = match_change(matches, &matches->blocks.items[match->from])->ptr;
			if (!ptr_is_stored(ptr))
				return false;
		}
		if ((i + 1) % STEPS_PER_TURN == 0)
			fiber_yield();
	}
	return true;
}

static bool holds_donors(const struct matches *matches)
{
	for (size_t i = 0; i < matches->donor_count; i++) {
		if (matches->donors[i])
			return true;
	}
	return false;
}

bool dedup_protect(struct dedup *dedup, const struct map_root *roots)
{
	const struct matches *matches = &dedup->matches;
	struct layers *layers = matches->layers;
	struct deadline deadline = { loop_now_ns(fiber_loop()) + PROTECT_NS }, *outer;
	struct err err;
	bool is_protected;

	if (!holds_donors(matches) || PLANTED("shared blocks with no GC root"))
		return true;
	COVER("a build took blocks from a donor");
	for (size_t i = 0; i < matches->target_count; i++)
		vec_push(&dedup->gc_roots, layer_new_root(layers, &roots[i]));
	outer = fiber_set_deadline(&deadline);
	is_protected = layers->sharing.source->write_gc_roots(layers, &err) == 0;
	fiber_set_deadline(outer);
	/* The write also succeeds under a new id, whose record has never protected the donors. */
	for (size_t i = 0; i < matches->donor_count && is_protected; i++)
		is_protected =
			!matches->donors[i] || layers->sharing.source->is_whole(layers, matches->donors[i]);
	return is_protected;
}

static void save_hints(const struct dedup *dedup)
{
	const struct matches *matches = &dedup->matches;
	struct layers *layers = matches->layers;
	struct hint_list list = { "" };

	STR_SET(list.volume, matches->targets[matches->target_count - 1]->sharing.volume);
	for (size_t i = 0; i < matches->blocks.len; i++) {
		const struct match *match = &matches->blocks.items[i];
		const struct map_change *change = match_change(matches, match);

		if (match->sum && match->donor != MATCH_REPEAT && ptr_is_stored(&change->ptr))
			vec_push(&list.hints, (struct hint){ match->sum, change->first, change->ptr,
							     match->donor != MATCH_NONE });
		if (i + 1 < matches->blocks.len && (i + 1) % layers->packs.pack_blocks)
			continue;
		hints_save(&layers->sharing.hints, matches->scope, &list);
		list.hints.len = 0;
		fiber_yield();
	}
	free(list.hints.items);
}

void dedup_end(struct dedup *dedup, bool is_published)
{
	struct matches *matches = &dedup->matches;

	for (size_t i = 0; i < matches->donor_count; i++)
		layer_decref(matches->layers, matches->donors[i]);
	for (size_t i = 0; i < dedup->gc_roots.len; i++)
		layer_decref(matches->layers, dedup->gc_roots.items[i]);
	if (matches->lineage && is_published)
		save_hints(dedup);
	overlap_end(dedup->announcement);
	free(dedup->gc_roots.items);
}
