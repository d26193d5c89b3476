/*
 * What disk.c needs of io_uring or libaio: reads and writes that run in the background. An engine belongs to
 * its disk's thread.
 */
#pragma once

#include "cache/disk.h"

enum {
	/* The most ops that the kernel has at once. It sizes the ring; further ops wait in disk.c. */
	ENGINE_DEPTH = 256
};

struct engine {
	enum disk_engine kind;
	const char *name;
	int ready_fd;	      /* readable when something has completed */
	bool async_if_cached; /* it does not block on a file that goes through the page cache */
	/*
	 * Adds an op for the next start; at most ENGINE_DEPTH are queued or running. It may relink the op's
	 * task.
	 */
	void (*queue)(struct engine *engine, struct disk_op *op);
	/* Starts what is queued. Returns false if it has to be called again. */
	bool (*start)(struct engine *engine);
	/* Returns a completed op, or NULL. Its result is the number of bytes moved, or a negative errno. */
	struct disk_op *(*reap)(struct engine *engine);
	void (*close)(struct engine *engine);
};

int engine_open_uring(int fd, struct engine **out, struct err *err);
int engine_open_aio(int fd, struct engine **out, struct err *err);
