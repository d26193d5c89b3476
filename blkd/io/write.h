/* Writes, zeroes and flushes on a volume. A write waits only for room in the log, never for the store's data.
 */
#pragma once

#include "blkd/io/io.h"
#include "blkd/volume/change.h"

enum write_stage {
	WRITE_APPENDING,
	WRITE_LANDING, /* all is appended; it waits for the device */
	WRITE_STORING,
};

struct write {
	struct io *io;
	struct volume *volume;
	uint64_t offset, len;	/* whole sectors; a flush has no length */
	struct iov_cursor from; /* without buffers, it writes zeroes */
	bool durable;		/* before it is done, as the volume's durability defines that */
	bool alone;		/* see struct log_waiter */
	/* Once, perhaps before write_start returns. */
	void (*done)(struct write *write, int res);

	/* Zero at the start. */
	enum write_stage stage;
	uint64_t done_len;
	bool has_slice;
	struct log_waiter waiter;
	struct store_flush flush;
};

void writes_init(struct io *io);
void write_start(struct write *write);
/* Fails it at once, wherever it waits. What it has appended stays. */
void write_abort(struct write *write);
/* Waits, with the fiber's patience. */
int write_and_wait(struct io *io, struct volume *volume, uint64_t offset, const void *data, size_t len,
		   struct err *err);
