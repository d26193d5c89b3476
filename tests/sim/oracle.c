/*
 * A sector's first word has its number and its pattern's, and the rest follows from that word. So a sector's
 * bytes tell which write they came from, and whether they are whole and in the right place.
 */
#include "tests/sim/oracle.h"

#include <string.h>

#include "base/table.h"
#include "tests/sim/world.h"

enum {
	WORDS = SECTOR_BYTES / sizeof(uint64_t)
};
#define FIRST_CHOICE (UINT32_C(1) << 31)

/* What pattern_either has made, numbered from FIRST_CHOICE. */
struct choice {
	uint32_t a, b;
};

static uint64_t run_starts[RUNS]; /* in blocks */
static uint32_t last_pattern;
static VEC(struct choice) choices;

void layout_choose(void)
{
	static const uint64_t borders[] = { 512, 4096, 1 << 18, 1 << 28 };

	run_starts[1] = 256 - chance_below(RUN_CELLS);
	run_starts[2] = borders[chance_below(ARRAY_LEN(borders))] - chance_below(RUN_CELLS);
}

uint64_t layout_size_bytes(void)
{
	return (run_starts[RUNS - 1] + RUN_CELLS) * BLOCK_BYTES;
}

uint64_t sector_offset(size_t sector)
{
	return run_starts[sector / RUN_SECTORS] * BLOCK_BYTES + sector % RUN_SECTORS * SECTOR_BYTES;
}

size_t sector_at(uint64_t offset)
{
	for (size_t run = 0; run < RUNS; run++) {
		uint64_t sector = offset / SECTOR_BYTES - run_starts[run] * BLOCK_SECTORS;

		if (sector < RUN_SECTORS)
			return run * RUN_SECTORS + sector;
	}
	violation("there is data at byte %llu, where nothing was written", (unsigned long long)offset);
}

uint32_t pattern_new(void)
{
	return ++last_pattern;
}

uint32_t pattern_either(uint32_t a, uint32_t b)
{
	const struct choice *last = vec_last(&choices);

	if (!last || last->a != a || last->b != b)
		vec_push(&choices, (struct choice){ a, b });
	return FIRST_CHOICE + (uint32_t)choices.len - 1;
}

static bool is_choice(uint32_t pattern)
{
	return pattern >= FIRST_CHOICE && pattern != PATTERN_UNREADABLE;
}

bool image_is_undecided(const struct image *image, size_t sector, size_t count)
{
	while (count && !is_choice(image->patterns[sector + count - 1]))
		count--;
	return count > 0;
}

/* Two patterns in three make data that does not compress, so that packs are not all tiny. */
__attribute__((no_sanitize("address", "undefined"))) static void sector_render(uint32_t pattern,
									       size_t sector, uint8_t *out)
{
	uint64_t word = pattern ? (uint64_t)sector << 32 | pattern : 0;
	uint64_t factor = pattern % 3 ? UINT64_C(0x9e3779b97f4a7c15) : 1;

	for (size_t i = 0; i < WORDS; i++, word *= factor)
		__builtin_memcpy(out + i * sizeof(word), &word, sizeof(word));
}

void pattern_render(uint32_t pattern, size_t sector, size_t count, uint8_t *out)
{
	for (size_t i = 0; i < count; i++)
		sector_render(pattern, sector + i, out + i * SECTOR_BYTES);
}

void image_render(const struct image *image, size_t sector, size_t count, uint8_t *out)
{
	for (size_t i = 0; i < count; i++)
		sector_render(image->patterns[sector + i], sector + i, out + i * SECTOR_BYTES);
}

void image_parse(struct image *image, size_t sector, size_t count, const uint8_t *data)
{
	for (size_t i = 0; i < count; i++) {
		uint32_t *pattern = &image->patterns[sector + i];
		uint8_t expected[SECTOR_BYTES];

		*pattern = PATTERN_UNREADABLE;
		if (!data)
			continue;
		memcpy(pattern, data + i * SECTOR_BYTES, sizeof(*pattern));
		sector_render(*pattern, sector + i, expected);
		if (memcmp(expected, data + i * SECTOR_BYTES, SECTOR_BYTES) != 0)
			violation("sector %zu has bytes that were never written there", sector + i);
	}
}

size_t block_parse(const uint8_t *data, uint32_t patterns[BLOCK_SECTORS])
{
	size_t cell = CELLS;
	struct image image;

	for (size_t i = 0; i < BLOCK_SECTORS; i++) {
		uint64_t word;

		memcpy(&word, data + i * SECTOR_BYTES, sizeof(word));
		if (word)
			cell = (word >> 32) / BLOCK_SECTORS % CELLS;
	}
	image_parse(&image, cell % CELLS * BLOCK_SECTORS, BLOCK_SECTORS, data);
	memcpy(patterns, &image.patterns[cell % CELLS * BLOCK_SECTORS], BLOCK_SECTORS * sizeof(*patterns));
	return cell;
}

bool patterns_agree(uint32_t expected, uint32_t found)
{
	if (expected == found || expected == PATTERN_UNREADABLE || found == PATTERN_UNREADABLE)
		return true;
	return is_choice(expected) && (choices.items[expected - FIRST_CHOICE].b == found ||
				       patterns_agree(choices.items[expected - FIRST_CHOICE].a, found));
}

void track_reset(struct track *track, const struct image *image)
{
	struct image copy = *image;

	track->images.len = 0;
	memset(track->oldest, 0, sizeof(track->oldest));
	vec_push(&track->images, copy);
}

void track_branch(struct track *out, const struct track *from, enum guarantee guarantee)
{
	*out = (struct track){ 0 };
	for (size_t i = from->oldest[guarantee]; i < from->images.len; i++)
		vec_push(&out->images, from->images.items[i]);
}

struct image *track_extend(struct track *track)
{
	struct image copy = *track_latest(track);

	vec_push(&track->images, copy);
	return track_latest(track);
}

void track_raise(struct track *track, enum guarantee guarantee, size_t index)
{
	for (size_t i = 0; i <= guarantee; i++)
		track->oldest[i] = MAX(track->oldest[i], index);
}

/* Returns the first sector that fits neither image, or SECTORS. */
static size_t first_misfit(const struct image *before, const struct image *after, const struct image *found)
{
	size_t sector = 0;

	while (sector < SECTORS && (patterns_agree(before->patterns[sector], found->patterns[sector]) ||
				    patterns_agree(after->patterns[sector], found->patterns[sector])))
		sector++;
	return sector;
}

/* Returns the latest of the images that fit, since the store may hold any image up to the true one. */
static size_t latest_fit(const struct track *track, enum guarantee guarantee, const struct image *found,
			 const char *name)
{
	const struct image *images = track->images.items;
	size_t last = track->images.len - 1, misfit;

	for (size_t index = last + 1; index-- > track->oldest[guarantee];) {
		if (first_misfit(&images[index], &images[MIN(index + 1, last)], found) == SECTORS)
			return index;
	}
	misfit = first_misfit(&images[track->oldest[guarantee]], &images[last], found);
	violation("%s fits none of images %zu to %zu: sector %zu has pattern %u, and the latest is %u", name,
		  track->oldest[guarantee], last, misfit, found->patterns[misfit % SECTORS],
		  images[last].patterns[misfit % SECTORS]);
}

void track_check(const struct track *track, enum guarantee guarantee, const struct image *found,
		 const char *name)
{
	latest_fit(track, guarantee, found, name);
}

void track_settle(struct track *track, enum guarantee guarantee, const struct image *found, const char *name)
{
	size_t last = track->images.len - 1, index = latest_fit(track, guarantee, found, name);
	const struct image *after = &track->images.items[MIN(index + 1, last)];
	struct image settled = *found, undecided = *found;

	for (size_t sector = 0; sector < SECTORS; sector++) {
		if (found->patterns[sector] == PATTERN_UNREADABLE && track->oldest[guarantee] == last)
			settled.patterns[sector] = after->patterns[sector];
		undecided.patterns[sector] = is_choice(after->patterns[sector]) ? after->patterns[sector]
										: settled.patterns[sector];
	}
	if (!track->has_copy)
		track->images.len = index + 1;
	/* The store may have a layer that was frozen between two writes that overlapped. */
	if (image_is_undecided(&undecided, 0, SECTORS))
		vec_push(&track->images, undecided);
	vec_push(&track->images, settled);
	for (size_t i = 0; i < GUARANTEES; i++)
		track->oldest[i] = i <= guarantee ? track->images.len - 1 : MIN(track->oldest[i], index);
}
