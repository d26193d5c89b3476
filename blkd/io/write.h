/*
 * Writes, zeroes and flushes on a volume. A write waits for room in the log, and never for data from the
 * store.
 */
#pragma once

#include "blkd/io/io.h"
#include "blkd/io/stats.h"
#include "blkd/volume/change.h"

enum write_stage {
	WRITE_APPENDING,
	WRITE_LANDING, /* all of it is appended, and it waits for the device */
	WRITE_STORING,
};

struct write {
	struct io *io;
	struct volume *volume;
	uint64_t offset, len;	/* whole sectors; a flush has no length */
	struct iov_cursor from; /* without buffers, it writes zeroes */
	bool durable;		/* it is done only once it is as durable as the volume's setting asks */
	bool alone;		/* see struct log_waiter */
	struct staged *staged;	/* a copy of `from` that is used in its place, or NULL */
	struct wait_clock *room_clock; /* runs while the write waits for room in the log; may be NULL */
	/* If not 0, it is done once it is appended and the log is written up to this earlier position. */
	uint64_t awaited_lsn;
	/* Called once, perhaps before write_start returns. */
	void (*done)(struct write *write, int res);

	/* The rest is private, and must be zero at the start. */
	enum write_stage stage;
	uint64_t done_len;
	bool has_slice, waits_for_room;
	struct log_waiter waiter;
	struct store_flush flush;
};

void writes_init(struct io *io);
void write_start(struct write *write);
/* Fails the write at once, wherever it waits. What it has appended stays in the log. */
void write_abort(struct write *write);
/*
 * Writes from a fiber, and waits at most until its deadline. With data NULL it writes zeroes.
 * awaited_lsn is as in struct write.
 */
int write_and_wait(struct io *io, struct volume *volume, uint64_t offset, const void *data, size_t len,
		   uint64_t awaited_lsn, struct err *err);
