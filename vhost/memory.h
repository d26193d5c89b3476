/* Files that a front end shares with the back end: guest memory and the dirty log. For the loop's thread. */
#pragma once

#include "base/busguard.h"
#include "base/loop.h"
#include "vhost/protocol.h"

enum {
	MEMORY_REGIONS_MAX = 256
};

/* What one disk's front ends have mapped, counting what only unfinished requests still hold. */
struct mapping_account {
	struct loop *loop;
	struct task *on_empty; /* or NULL; deferred when the last mapping has gone */
	uint64_t bytes;
	unsigned count;
	bool retains_fds;
};

/* Part of a file. If the file shrinks it reads as zeroes, and guard.tripped is set. */
struct mapping {
	uint8_t *data;
	uint64_t size_bytes;
	uint64_t file_offset;
	int fd; /* -1 unless the account keeps files */
	unsigned refcount;
	struct mapping_account *account;
	struct busguard guard;
	struct work unmapping;
};

/* fd stays the caller's. */
int mapping_open(struct mapping_account *account, int fd, uint64_t file_offset, uint64_t size_bytes,
		 struct mapping **out, struct err *err);
/* Takes NULL. A worker unmaps it, and the account is charged until then. */
void mapping_decref(struct mapping *mapping);

static inline bool mapping_is_lost(const struct mapping *mapping)
{
	return mapping && mapping->guard.tripped;
}

struct memory_region {
	struct vhost_region place;
	uint8_t *data;
	struct mapping *mapping;
};

/* The guest's memory at one time. A change makes a new one, so a request keeps what it began with. */
struct memory {
	unsigned refcount;
	size_t count;
	struct memory_region regions[]; /* by guest address; none overlap */
};

struct memory *memory_new(void);
/* These two replace *memory, and release the old one, if they succeed. */
int memory_add(struct memory **memory, struct mapping_account *account, const struct vhost_region *place,
	       int fd, struct err *err);
int memory_remove(struct memory **memory, const struct vhost_region *place, struct err *err);
void memory_free(struct memory *memory);
bool memory_is_lost(const struct memory *memory);
/* NULL unless one region has the whole range. */
void *memory_at_front_address(const struct memory *memory, uint64_t address, uint64_t len);
/* Returns whether all of the range is guest memory. */
bool memory_read(const struct memory *memory, uint64_t guest_address, void *out, size_t len);

static inline struct memory *memory_incref(struct memory *memory)
{
	memory->refcount++;
	return memory;
}

/* Takes NULL. */
static inline void memory_decref(struct memory *memory)
{
	if (memory && --memory->refcount == 0)
		memory_free(memory);
}

/* Returns NULL, or the byte at a guest address, with *len cut down to what is contiguous there. */
static inline uint8_t *memory_at(const struct memory *memory, uint64_t guest_address, uint64_t *len)
{
	const struct memory_region *region = memory->regions;
	uint64_t within;

	if (!memory->count)
		return NULL;
	for (size_t left = memory->count; left > 1; left -= left / 2) {
		if (region[left / 2].place.guest_address <= guest_address)
			region += left / 2;
	}
	within = guest_address - region->place.guest_address;
	if (within >= region->place.size_bytes)
		return NULL;
	*len = MIN(*len, region->place.size_bytes - within);
	return region->data + within;
}

/* Call these after the write. Pages beyond the log's end are left out. */
void dirty_log_set(struct mapping *log, uint64_t guest_address, uint64_t len);
void dirty_log_set_buffer(struct mapping *log, const struct memory *memory, const void *data, size_t len);
