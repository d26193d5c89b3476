/*
 * The cache devices, which add segments to the read cache and hold nothing else. Their places follow those of
 * the cache file, so a slot names a block on any of them. A device that cannot be used costs only its cached
 * blocks, so nothing here stops the node. All but struct cache_disks is for the loop's thread.
 */
#pragma once

#include "cache/space.h"

#define DEVICE_TOO_LARGE \
	"with %s, the cache would reach 16 TiB; give a smaller partition, or run a second daemon"
enum {
	DEVICES_MAX = 16
};

struct device_config {
	const char *path;
	struct disk *disk;  /* NULL if it cannot be used */
	struct err problem; /* why not */
};

struct device {
	const char *path;
	struct disk *disk;
	struct err problem; /* its code is 0 while the device is in use */
	uint64_t id;	    /* random, and kept in the device's label */
	bool is_new;	    /* this start gave it its id, so it holds no blocks */
	/* Its places, or none if the start left it out. The first and the last hold no blocks. */
	uint32_t first_place, end_place;
	VEC(uint32_t) free;
	unsigned errors;
	uint64_t last_error_ns;
};

/* How many of its places can hold blocks, if it is in use. */
static inline uint32_t device_places(const struct device *device)
{
	return device->end_place - device->first_place - 2;
}

struct devices {
	struct space *space;
	struct device each[DEVICES_MAX];
	size_t count, next_turn;
	uint32_t end_place; /* after the last of all places, the file's included */
	uint32_t places,
		free; /* how many can hold blocks on the devices in use, and how many of those are free */
};

/* One thread's way to the slots: its handles on the cache file and on the devices. */
struct cache_disks {
	struct disk *file;
	uint32_t file_end_slot;
	struct {
		struct disk *disk;
		uint32_t end_slot;
	} devices[DEVICES_MAX];
};

struct disk_spot {
	struct disk *disk;
	uint64_t offset;
};

/* Adjacent slots that hold blocks are always on one disk. */
static inline struct disk_spot cache_disks_locate(const struct cache_disks *disks, uint32_t slot)
{
	uint32_t first_slot = disks->file_end_slot;
	size_t i = 0;

	if (slot < first_slot)
		return (struct disk_spot){ disks->file, slot_offset(slot) };
	while (slot >= disks->devices[i].end_slot)
		first_slot = disks->devices[i++].end_slot;
	return (struct disk_spot){ disks->devices[i].disk, slot_offset(slot - first_slot) };
}

static inline const void *cache_disks_peek(const struct cache_disks *disks, uint32_t slot)
{
	struct disk_spot spot = cache_disks_locate(disks, slot);

	return disk_peek(spot.disk, spot.offset);
}

/* `handles` are another thread's, in the order of the devices; NULL stands for the loop's own. */
struct cache_disks devices_disks(const struct devices *devices, struct disk *file,
				 struct disk *const *handles);

/*
 * Fails unless the device is blank or is already this node's. It only reads, and waits for the disk.
 * `identity` and `segment_blocks` are as in the cache file's superblock, or 0 if there is none yet.
 */
int device_examine(const struct device_config *config, uint64_t identity, uint32_t segment_blocks,
		   struct err *err);
/* Labels the devices that may be used, and logs a warning for each of the others. It waits for the disks. */
void devices_open(struct devices *devices, const struct device_config *configs, size_t count,
		  struct space *space, uint64_t identity);

/* Returns NULL for a place in the cache file. */
struct device *devices_at(struct devices *devices, uint32_t place);
/* Returns a free place, from each device in turn. There must be one. */
uint32_t devices_take(struct devices *devices);
void devices_give(struct devices *devices, uint32_t place);
/* Counts a failed read or write. Returns true if that was one too many, and has put the device out of use. */
bool devices_count_error(struct devices *devices, struct device *device, int rc);
