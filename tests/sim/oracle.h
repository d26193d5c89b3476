/*
 * What each sector may hold. Guests use only a few runs of blocks, the cells, which straddle the borders
 * of map pages. Each write fills its sectors with a stamp of its own, so an image is an array of stamps.
 * A track is the images that a disk has been through, one after each burst of writes.
 */
#pragma once

#include "base/mem.h"
#include "cache/disk.h"

enum {
	RUNS = 3,
	RUN_CELLS = 12,
	RUN_SECTORS = RUN_CELLS * BLOCK_SECTORS,
	CELLS = RUNS * RUN_CELLS,
	SECTORS = CELLS * BLOCK_SECTORS
};
#define PATTERN_UNREADABLE UINT32_MAX

/* Sectors are numbered across the cells. */
void layout_choose(void);
uint64_t layout_size_bytes(void);
uint64_t sector_offset(size_t sector);
size_t sector_at(uint64_t offset);

struct image {
	uint32_t patterns[SECTORS]; /* 0 for zeroes */
};

uint32_t pattern_new(void);
/* Stands in an image for either of two stamps, where writes overlap and nobody has looked which one won. */
uint32_t pattern_either(uint32_t a, uint32_t b);
bool image_is_undecided(const struct image *image, size_t sector, size_t count);
void pattern_render(uint32_t pattern, size_t sector, size_t count, uint8_t *out);
void image_render(const struct image *image, size_t sector, size_t count, uint8_t *out);
/* Bytes that no write of that sector ever had are a violation. NULL data is unreadable. */
void image_parse(struct image *image, size_t sector, size_t count, const uint8_t *data);
/* Likewise for a block from anywhere. Returns the cell that it was written to, or CELLS if it is zeroes. */
size_t block_parse(const uint8_t *data, uint32_t patterns[BLOCK_SECTORS]);
bool patterns_agree(uint32_t expected, uint32_t found);

/* The oldest image that may be found after each kind of event. */
enum guarantee {
	GUARANTEE_ACKED,
	GUARANTEE_FLUSHED,
	GUARANTEE_STORED,
	GUARANTEES
};

struct track {
	VEC(struct image) images;
	size_t oldest[GUARANTEES];
	bool has_copy; /* of a data directory, which may yet commit images that a power cut took from the
			  original */
};

void track_reset(struct track *track, const struct image *image);
/* A copy that may turn out to be any image from that floor on. */
void track_branch(struct track *out, const struct track *from, enum guarantee guarantee);
/* Returns the new latest image, a copy of the one before. */
struct image *track_extend(struct track *track);

static inline struct image *track_latest(const struct track *track)
{
	return &track->images.items[track->images.len - 1];
}

/* Raises this floor, and the weaker ones, to the image with this index. */
void track_raise(struct track *track, enum guarantee guarantee, size_t index);
/*
 * Demands that found has all of some burst from the floor on and of those before it, any part of the
 * next, and nothing else. The track then goes on from found.
 */
void track_settle(struct track *track, enum guarantee guarantee, const struct image *found, const char *name);
/* Demands the same of found, but leaves the track as it is. */
void track_check(const struct track *track, enum guarantee guarantee, const struct image *found,
		 const char *name);
