/* The table is open-addressed, at most half full, and never loses an entry. */
#include "blkd/layer/matches.h"

#include "base/check.h"

enum {
	STEPS_PER_TURN = 1024 /* between yields; a step is at most one miss of the CPU's cache */
};

static void take_turns(size_t index)
{
	if ((index + 1) % STEPS_PER_TURN == 0)
		fiber_yield();
}

static uint32_t *place_of(const struct matches *matches, uint64_t hash)
{
	size_t at = hash & matches->mask;

	while (matches->firsts[at] &&
	       hints_hash(matches->scope, matches->blocks.items[matches->firsts[at] - 1].sum) != hash)
		at = (at + 1) & matches->mask;
	return &matches->firsts[at];
}

static size_t first_with(const struct matches *matches, uint64_t hash)
{
	uint32_t entry = *place_of(matches, hash);

	return entry ? entry - 1 : NO_BLOCK;
}

void matches_index(struct matches *matches, struct samples *samples)
{
	const struct hints *hints = &matches->layers->sharing.hints;

	for (matches->mask = 1; matches->mask < 2 * matches->blocks.len;)
		matches->mask = 2 * matches->mask + 1;
	matches->firsts = mem_zalloc(matches->mask + 1, sizeof(*matches->firsts));
	for (size_t i = 0; i < matches->blocks.len; take_turns(i++)) {
		uint64_t sum = matches->blocks.items[i].sum, hash = hints_hash(matches->scope, sum);
		uint32_t *place = place_of(matches, hash);

		matches->has_repeats |= *place != 0;
		if (!sum || *place)
			continue;
		*place = (uint32_t)i + 1;
		if (hints_is_sample(hints, hash))
			vec_push(&samples->list, (struct sample){ hash });
	}
}

bool matches_lack(const struct matches *matches, uint64_t hash)
{
	size_t first = first_with(matches, hash);

	return first != NO_BLOCK && matches->blocks.items[first].donor == MATCH_NONE;
}

static bool are_near(uint64_t a, uint64_t b)
{
	return MAX(a, b) - MIN(a, b) <= FRAME_BLOCKS_MAX;
}

/* Whether what two blocks match lies in the same frame, or in frames that one request fetches. */
static bool are_neighbours(const struct matches *matches, const struct match *a, const struct match *b)
{
	struct block_addr x = match_change(matches, a)->ptr.addr, y = match_change(matches, b)->ptr.addr;

	if (a->donor == MATCH_REPEAT || b->donor == MATCH_REPEAT)
		return a->donor == b->donor && are_near(a->from, b->from);
	return x.node == y.node && are_near(x.number, y.number);
}

size_t matches_find(const struct matches *matches, uint64_t sum)
{
	const struct match *next = matches->blocks.items + matches->next;
	uint64_t hash = hints_hash(matches->scope, sum);

	if (sum && matches->next && matches->next < matches->blocks.len && next->sum == sum &&
	    (next->donor == MATCH_NONE || !are_neighbours(matches, next - 1, next)))
		return matches->next;
	return matches_lack(matches, hash) ? first_with(matches, hash) : NO_BLOCK;
}

void matches_set(struct matches *matches, size_t index, size_t donor, const struct hint *hint)
{
	struct match *match = &matches->blocks.items[index];

	ASSERT(donor < matches->donor_count && match->sum == hint->sum);
	match->donor = (uint8_t)donor;
	match->from = hint->block & MATCH_FROM_MAX;
	match_change(matches, match)->ptr = hint->ptr;
	matches->next = index + 1;
}

void matches_clear(struct matches *matches, size_t index)
{
	struct match *match = &matches->blocks.items[index];

	match->donor = MATCH_NONE;
	match_change(matches, match)->ptr = PTR_HOLE;
}

void matches_add_repeats(struct matches *matches)
{
	struct match *blocks = matches->blocks.items;

	for (size_t i = 1; matches->has_repeats && i < matches->blocks.len; take_turns(i++)) {
		size_t from = blocks[i - 1].donor == MATCH_REPEAT ? (size_t)blocks[i - 1].from + 1 : i;

		if (!blocks[i].sum || blocks[i].donor != MATCH_NONE)
			continue;
		if (from == i || blocks[from].sum != blocks[i].sum || blocks[from].donor == MATCH_REPEAT)
			from = first_with(matches, hints_hash(matches->scope, blocks[i].sum));
		if (from < i) {
			blocks[i].donor = MATCH_REPEAT;
			blocks[i].from = from & MATCH_FROM_MAX;
		}
	}
	free(matches->firsts);
	matches->firsts = NULL;
}

/* A run may have gaps of up to a frame, such as for the blocks of a directory between those of its files. */
void matches_drop_short_runs(struct matches *matches)
{
	const struct match *blocks = matches->blocks.items;
	size_t run_min = div_round_up(matches->layers->packs.frame_blocks, 2), first = 0, last = 0, count = 0;

	for (size_t i = 0; i <= matches->blocks.len; take_turns(i++)) {
		bool is_end = i == matches->blocks.len;

		if (!is_end && blocks[i].donor == MATCH_NONE)
			continue;
		if (is_end || !count || !are_near(last, i) ||
		    !are_neighbours(matches, &blocks[last], &blocks[i])) {
			for (size_t j = first; count && count < run_min && j <= last; j++)
				matches_clear(matches, j);
			first = i;
			count = 0;
		}
		last = i;
		count++;
	}
}
