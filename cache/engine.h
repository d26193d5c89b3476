/* What disk.c needs of io_uring or libaio: reads and writes that run in the background. */
#pragma once

#include "cache/disk.h"

enum {
	ENGINE_DEPTH = 256
};

struct engine {
	const char *name;
	int ready_fd;	      /* readable when something has completed */
	bool async_if_cached; /* it does not block on a file that goes through the page cache */
	/* Never more than ENGINE_DEPTH ops are queued or running. It may move an op to a list of its own. */
	void (*queue)(struct engine *engine, struct disk_op *op);
	/* Starts what is queued. Returns false if it has to be called again. */
	bool (*start)(struct engine *engine);
	/* A completed op, with the bytes moved or a negative errno in its result; or NULL. */
	struct disk_op *(*reap)(struct engine *engine);
	void (*close)(struct engine *engine);
};

int engine_open_uring(int fd, struct engine **out, struct err *err);
int engine_open_aio(int fd, struct engine **out, struct err *err);
