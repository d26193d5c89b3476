/*
 * Access to the one local file that holds the log and the read cache. disk.c is the real disk, and the
 * simulator links a fake in its place. A disk belongs to its loop's thread, and each other thread that reads
 * the file has a handle of its own.
 *
 * Buffers, offsets and lengths are multiples of 4 KiB. Each op completes exactly once, after disk_submit has
 * returned, with 0 or a negative errno. Ops may complete in any order.
 */
#pragma once

#include <sys/uio.h>

#include "base/err.h"
#include "base/loop.h"

enum {
	BLOCK_BYTES = 4096,
	SECTOR_BYTES = 512,
	BLOCK_SECTORS = BLOCK_BYTES / SECTOR_BYTES
};

struct disk;

enum disk_verb {
	DISK_READ,
	DISK_WRITE,
	DISK_FILL, /* a write of data that a power cut may take, so no sync has to cover it */
	DISK_SYNC, /* covers each DISK_WRITE that had completed when it was submitted */
};

struct disk_op {
	enum disk_verb verb;
	bool awaited;	/* a hint: a guest waits for this sync, and nobody else is being served */
	bool unhurried; /* a hint: no guest waits for it */
	void *data;
	const struct iovec *iov; /* if not NULL, a write takes its bytes from these buffers instead */
	unsigned iov_count;
	size_t len;
	uint64_t offset;
	void (*done)(struct disk_op *op, int res);

	/* Private to the disk. */
	struct disk *disk;
	struct sync_plan *plan;
	int result;
	struct work work;
};

enum disk_engine {
	DISK_ENGINE_AUTO,
	DISK_ENGINE_URING,
	DISK_ENGINE_AIO,
};

struct disk_config {
	const char *path;
	uint64_t size_bytes; /* the file is made, or grown, to this */
	enum disk_engine engine;
	bool direct;
	bool spares_loop; /* queue threads depend on the loop, so it leaves copying to others and never polls
			   */
};

/* Opens and locks the file, and logs a warning for each of the two checks below that fails. */
int disk_open(struct loop *loop, const struct disk_config *config, struct disk **out, struct err *err);
/*
 * Like disk_open for a file that is already open, with no lock or warning. It takes over fd even if it fails.
 */
int disk_adopt(struct loop *loop, int fd, const struct disk_config *config, struct disk **out,
	       struct err *err);
/*
 * Opens an existing block device or file at its own size, and keeps other daemons from it. With `only_looks`
 * it does not, and the disk can only be read.
 */
int disk_open_device(struct loop *loop, struct disk_config config, bool only_looks, struct disk **out,
		     struct err *err);
/*
 * Returns a handle by which another loop reads and peeks at the disk's file, with an engine of its own. Close
 * it before the disk.
 */
int disk_open_handle(const struct disk *disk, struct loop *loop, struct disk **out, struct err *err);
/* These fail if the filesystem has a drawback; the disk works regardless. path is only for the message. */
int disk_check_fast_reads(const struct disk *disk, const char *path, struct err *err);
int disk_check_overwrites(const struct disk *disk, const char *path, struct err *err);
/*
 * For a process that is about to end: waits until the kernel has finished every op that it was given. Ops
 * that have not started yet never start, and never complete.
 */
void disk_stop(struct disk *disk);
/* Call it only when no op is pending. */
void disk_close(struct disk *disk);
const char *disk_engine_name(const struct disk *disk);
uint64_t disk_size_bytes(const struct disk *disk);
/* Truncates the file. It blocks the thread, so it is only for start-up. */
int disk_shrink(struct disk *disk, uint64_t size_bytes, struct err *err);

void disk_submit(struct disk *disk, struct disk_op *op);

/*
 * Returns the block at offset if that needs no wait for the device, and otherwise NULL. It can be read until
 * the next call on the disk, but may change at any time, or turn to zeroes if the device fails. So copy it
 * first, and verify the copy.
 */
const void *disk_peek(struct disk *disk, uint64_t offset);
/* Where disk_peek will probably find the block, or NULL. The address is only for prefetching. */
const void *disk_peek_hint(const struct disk *disk, uint64_t offset);
/* Whether the page cache is in use. If so, disk_peek can succeed, and writes need no aligned buffers. */
bool disk_can_peek(const struct disk *disk);
/* A hint that this range will be synced, so that writing it back may start now. */
void disk_expect_sync(struct disk *disk, uint64_t offset, size_t len);

struct disk_range {
	void *data;
	size_t len;
	uint64_t offset;
};

/*
 * For a worker thread, and only if disk_can_peek: reads the ranges, and blocks until that is done. It reports
 * no failure, so the caller must verify what it gets.
 */
void disk_read_blocking(const struct disk *disk, const struct disk_range *ranges, size_t count);

/* Submits one op and waits for its result. */
int disk_call(struct disk *disk, enum disk_verb verb, void *data, size_t len, uint64_t offset);
/* Like disk_call for a DISK_FILL of len bytes, which start `from` bytes into a list of buffers. */
int disk_fill_from(struct disk *disk, const struct iovec *buffers, size_t from, size_t len, uint64_t offset);
