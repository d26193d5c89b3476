/*
 * Maps the files that a front end shares with the back end: guest memory, the dirty log and the in-flight
 * region. These objects belong to the loop's thread. Only the unmapping runs on a worker.
 */
#pragma once

#include "base/busguard.h"
#include "base/loop.h"
#include "vhost/protocol.h"

enum {
	/* Each region of hot-plugged memory takes one. Each change copies the table, so it stays small. */
	MEMORY_REGIONS_MAX = 256
};

/* Counts one disk's mappings, including replaced ones that unfinished requests still refer to. */
struct mapping_account {
	struct loop *loop;
	struct task *on_empty; /* if not NULL, is deferred when the last mapping has gone */
	uint64_t bytes;
	unsigned count;
	unsigned unmapping_count; /* of those, the ones that a worker has */
	bool retains_fds;	  /* each mapping keeps its file open, so that the connection can be saved */
};

/* A mapped part of a file. If the file shrinks, the mapping reads as zeroes and guard.tripped is set. */
struct mapping {
	uint8_t *data;
	uint64_t size_bytes;
	uint64_t file_offset;
	int fd; /* -1 unless the account retains descriptors */
	unsigned refcount;
	struct mapping_account *account;
	struct busguard guard;
	struct work unmapping;
};

/* Maps part of a file, and returns the mapping with one reference. fd stays the caller's. */
int mapping_open(struct mapping_account *account, int fd, uint64_t file_offset, uint64_t size_bytes,
		 struct mapping **out, struct err *err);
/* After the last reference a worker unmaps it, and only then is the account refunded. mapping may be NULL. */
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

/*
 * The table of guest memory. It is immutable: a change makes a new table, so the buffers of a request stay
 * mapped for as long as it has a reference to the old one.
 */
struct memory {
	unsigned refcount;
	size_t count;
	struct memory_region regions[]; /* sorted by guest address; none overlap */
};

struct memory *memory_new(void);
/* On success these two put a new table in *memory, and drop a reference to the old one. */
int memory_add(struct memory **memory, struct mapping_account *account, const struct vhost_region *place,
	       int fd, struct err *err);
int memory_remove(struct memory **memory, const struct vhost_region *place, struct err *err);
void memory_free(struct memory *memory);
bool memory_is_lost(const struct memory *memory);
/* Translates an address in the front end's process. Returns NULL unless one region has the whole range. */
void *memory_at_front_address(const struct memory *memory, uint64_t address, uint64_t len);
/* Copies from guest memory, across regions. Returns false if part of the range is not guest memory. */
bool memory_read(const struct memory *memory, uint64_t guest_address, void *out, size_t len);

static inline struct memory *memory_incref(struct memory *memory)
{
	memory->refcount++;
	return memory;
}

/* memory may be NULL. */
static inline void memory_decref(struct memory *memory)
{
	if (memory && --memory->refcount == 0)
		memory_free(memory);
}

/* Translates a guest address, and shortens *len to fit in its region. Returns NULL if no region has it. */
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

/*
 * These record in the dirty log, which a live migration reads, that guest pages have changed. Call them after
 * the write. Pages beyond the log's end are left out.
 */
void dirty_log_set(struct mapping *log, uint64_t guest_address, uint64_t len);
void dirty_log_set_buffer(struct mapping *log, const struct memory *memory, const void *data, size_t len);
