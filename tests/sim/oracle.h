/*
 * The oracle for data: what each sector may hold. Guests use only a few runs of blocks, and each of those
 * blocks is a cell. Each write fills its sectors with a numbered pattern of its own, so an image of a disk is
 * an array of pattern numbers. A track is the images that a disk has been through, one after each burst of
 * writes.
 */
#pragma once

#include "base/mem.h"
#include "cache/disk.h"

enum {
	/* One run begins the disk, and the others lie at borders between map pages. */
	RUNS = 3,
	/* Few, so that writes often meet and whole images are cheap to compare. */
	RUN_CELLS = 12,
	RUN_SECTORS = RUN_CELLS * BLOCK_SECTORS,
	CELLS = RUNS * RUN_CELLS,
	SECTORS = CELLS * BLOCK_SECTORS
};
/* Stands for a sector whose read failed after damage. It agrees with every pattern. */
#define PATTERN_UNREADABLE UINT32_MAX

/* Chooses where the runs lie. Sectors are numbered across the cells, without the holes between runs. */
void layout_choose(void);
uint64_t layout_size_bytes(void);
uint64_t sector_offset(size_t sector);
size_t sector_at(uint64_t offset);

struct image {
	uint32_t patterns[SECTORS]; /* 0 for zeroes */
};

uint32_t pattern_new(void);
/* Returns a number that stands for either pattern, where writes overlap and the winner is not yet known. */
uint32_t pattern_either(uint32_t a, uint32_t b);
bool image_is_undecided(const struct image *image, size_t sector, size_t count);
void pattern_render(uint32_t pattern, size_t sector, size_t count, uint8_t *out);
void image_render(const struct image *image, size_t sector, size_t count, uint8_t *out);
/* Finds each sector's pattern. Bytes that no write put there are a violation. NULL data is unreadable. */
void image_parse(struct image *image, size_t sector, size_t count, const uint8_t *data);
/* Likewise for a block from anywhere. Returns the cell that it was written to, or CELLS if it is zeroes. */
size_t block_parse(const uint8_t *data, uint32_t patterns[BLOCK_SECTORS]);
bool patterns_agree(uint32_t expected, uint32_t found);

/* How safe a write is, from the weakest to the strongest. */
enum guarantee {
	GUARANTEE_ACKED,   /* survives a kill */
	GUARANTEE_FLUSHED, /* survives a power cut */
	GUARANTEE_STORED,  /* survives the loss of the node */
	GUARANTEES
};

struct track {
	VEC(struct image) images;
	/* For each guarantee, the index of the oldest image that may still be found. */
	size_t oldest[GUARANTEES];
	/* A copy of the data directory may yet commit images that a power cut took from the original. */
	bool has_copy;
};

void track_reset(struct track *track, const struct image *image);
/* Starts the track of a fork or snapshot, which may turn out to be any image that meets the guarantee. */
void track_branch(struct track *out, const struct track *from, enum guarantee guarantee);
/* Returns the new latest image, a copy of the one before. */
struct image *track_extend(struct track *track);

static inline struct image *track_latest(const struct track *track)
{
	return &track->images.items[track->images.len - 1];
}

/* Records that the image with this index has the guarantee, and so the weaker ones too. */
void track_raise(struct track *track, enum guarantee guarantee, size_t index);
/*
 * Demands that found has all the writes up to some image that meets the guarantee, any part of the next
 * burst, and nothing else. The track then goes on from found.
 */
void track_settle(struct track *track, enum guarantee guarantee, const struct image *found, const char *name);
/* Demands the same of found, but leaves the track as it is. */
void track_check(const struct track *track, enum guarantee guarantee, const struct image *found,
		 const char *name);
