/*
 * A hint has a block number and an address, and any map that has this address at this block can be the donor.
 * The maps that cost nothing to open are tried first: the one that the build starts from, those that the
 * layer was given, and those that are open already. The volume that the hint names comes last.
 */
#include "blkd/layer/search.h"

#include <string.h>

#include "base/check.h"
#include "blkd/layer/probe.h"
#include "blkd/layer/survey.h"

enum {
	SAMPLES_AT_ONCE = 1024, /* in one call to RocksDB */
	OPENS_MAX = 16,		/* volumes that one build tries to open; each may cost a few requests */
	/*
	 * Donors' blocks that are looked at for each block of the build. 64 take about as long as its upload.
	 */
	SCAN_FACTOR = 64
};
#define NO_DONOR SIZE_MAX

struct search {
	struct matches *matches;
	struct patience *patience;
	size_t last_donor; /* that had the last hint's block, and so is likely to have the next */
	char opened[OPENS_MAX][NAME_SIZE];
	size_t opened_count;
	struct hint_list list;
	uint8_t *followed; /* a bit for each list of the index */
};

static const struct layer *last_target(const struct matches *matches)
{
	return matches->targets[matches->target_count - 1];
}

/* Takes a reference to the published layer that `layer` lies on. Returns its index, or NO_DONOR. */
static size_t add_donor(struct matches *matches, struct layer *layer)
{
	layer = layer_published_base(layer);
	for (size_t i = 0; i < matches->donor_count; i++) {
		if (matches->donors[i] == layer)
			return i;
	}
	if (matches->donor_count == DONORS_MAX || !layer->base.height ||
	    !matches->layers->sharing.source->is_whole(matches->layers, layer))
		return NO_DONOR;
	matches->donors[matches->donor_count] = layer_incref(layer);
	return matches->donor_count++;
}

static void add_given_donors(struct matches *matches)
{
	const struct layer_sharing *sharing = &last_target(matches)->sharing;

	add_donor(matches, matches->targets[0]);
	for (size_t i = 0; i < sharing->donors.len; i++)
		add_donor(matches, sharing->donors.items[i]);
}

/* Returns whether there is a new donor. */
static bool open_donor(struct search *search, const char *volume)
{
	struct matches *matches = search->matches;
	struct layers *layers = matches->layers;
	const struct layer_sharing *own = &last_target(matches)->sharing;
	size_t before = matches->donor_count;
	struct layer *layer;

	for (size_t i = 0; i < search->opened_count; i++) {
		if (strcmp(search->opened[i], volume) == 0)
			return false;
	}
	if (!*volume || strcmp(volume, own->volume) == 0 || search->opened_count == OPENS_MAX ||
	    !patience_renew(search->patience))
		return false;
	STR_SET(search->opened[search->opened_count], volume);
	search->opened_count++;
	if (patience_note(search->patience,
			  layers->sharing.source->open(layers, volume, matches->lineage, &layer)) < 0)
		return false;
	add_donor(matches, layer);
	layer_decref(layers, layer);
	return matches->donor_count > before;
}

/* If the donor has the hint's block, this replaces the hint's pointer by the map's own. */
static bool donor_has(struct search *search, size_t donor, struct hint *hint)
{
	struct pages *pages = search->matches->layers->pages;
	struct map_answer answer;
	struct err err;

	while (!map_find(pages, &search->matches->donors[donor]->base, hint->block, &answer)) {
		if (!patience_renew(search->patience) ||
		    patience_note(search->patience, map_wait(pages, &answer, &err)) < 0)
			return false;
	}
	if (!addr_equal(answer.ptr.addr, hint->ptr.addr))
		return false;
	hint->ptr = answer.ptr;
	return true;
}

static void follow_hints(struct search *search)
{
	struct matches *matches = search->matches;

	for (size_t i = 0; i < search->list.hints.len; i++) {
		struct hint *hint = &search->list.hints.items[i];
		size_t index = matches_find(matches, hint->sum);

		for (size_t tried = 0; index != NO_BLOCK && tried < matches->donor_count; tried++) {
			size_t donor = (search->last_donor + tried) % matches->donor_count;

			if (donor_has(search, donor, hint)) {
				matches_set(matches, index, donor, hint);
				search->last_donor = donor;
				break;
			}
		}
	}
}

static size_t count_unmatched(const struct search *search)
{
	const struct matches *matches = search->matches;
	size_t count = 0;

	for (size_t i = 0; i < search->list.hints.len; i++)
		count += matches_lack(matches, hints_hash(matches->scope, search->list.hints.items[i].sum));
	return count;
}

/* Another donor costs a write of the node's record, which less than a frame would not repay. */
static void follow_list(struct search *search, uint32_t number)
{
	struct matches *matches = search->matches;
	const struct hints *hints = &matches->layers->sharing.hints;

	if (!search->followed) {
		search->followed = mem_zalloc(hints->list_count / 8 + 1, 1);
		add_given_donors(matches);
	}
	if (search->followed[number / 8] >> number % 8 & 1)
		return;
	search->followed[number / 8] |= (uint8_t)(1 << number % 8);
	hints_load(hints, matches->scope, number, &search->list);
	follow_hints(search);
	if (count_unmatched(search) >= matches->layers->packs.frame_blocks &&
	    open_donor(search, search->list.volume))
		follow_hints(search);
}

void search_index(struct matches *matches, struct patience *patience, struct samples *samples)
{
	AUTO_FREE struct search *search = NEW(struct search);

	search->matches = matches;
	search->patience = patience;
	for (size_t i = 0; i < samples->list.len && patience_renew(patience); i++) {
		struct sample *sample = &samples->list.items[i];

		if (i % SAMPLES_AT_ONCE == 0)
			hints_find(&matches->layers->sharing.hints, sample,
				   MIN(samples->list.len - i, SAMPLES_AT_ONCE));
		for (size_t kind = 0; kind < HINT_KINDS; kind++) {
			if (sample->lists[kind] && matches_lack(matches, sample->hash))
				follow_list(search, sample->lists[kind]);
		}
	}
	free(search->list.hints.items);
	free(search->followed);
}

struct scan {
	struct matches *matches;
	struct patience *patience;
	size_t donor;
	uint64_t blocks_left;
	struct key_check keys;
};

static int scan_block(void *arg, uint64_t block, const struct probe *probe, struct err *err)
{
	struct scan *scan = arg;
	struct hint hint = { .block = block, .ptr = probe->ptr };
	size_t index;
	int rc;

	if (probe->tier == TIER_ZERO)
		return 0;
	if (scan->blocks_left-- == 0 || !patience_renew(scan->patience))
		return 1;
	if (probe->tier != TIER_CACHE ||
	    !read_cache_find(scan->matches->layers->cache->read_cache, hint.ptr.addr, false, &hint.sum))
		return 0;
	index = matches_find(scan->matches, hint.sum);
	rc = index == NO_BLOCK ? 0 : key_check_block(&scan->keys, &hint.ptr, err);
	if (rc > 0)
		matches_set(scan->matches, index, scan->donor, &hint);
	return MIN(rc, 0);
}

void search_read_cache(struct matches *matches, struct patience *patience)
{
	const struct layer *target = last_target(matches);
	AUTO_FREE struct scan *scan = NEW(struct scan);
	struct err err;

	scan->matches = matches;
	scan->patience = patience;
	scan->keys.layers = matches->layers;
	scan->keys.key_id = target->key_id;
	for (size_t i = 0; i < target->sharing.donors.len && patience_renew(patience); i++) {
		scan->donor = add_donor(matches, target->sharing.donors.items[i]);
		scan->blocks_left = SCAN_FACTOR * matches->blocks.len;
		if (scan->donor != NO_DONOR)
			patience_note(patience,
				      layer_walk(matches->layers, matches->donors[scan->donor], 0,
						 VOLUME_BYTES_MAX / BLOCK_BYTES, scan_block, scan, &err));
	}
}
