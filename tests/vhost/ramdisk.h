/* The real back end over a sparse file in memory, on a thread of the test or in a process of its own. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/poll.h"
#include "vhost/server.h"

/* Shared between the test and whatever serves the disk. */
struct ramdisk_state {
	_Atomic uint64_t stall_below_bytes; /* reads and writes that begin below this wait until it falls */
	_Atomic uint64_t stall_from_bytes;  /* unless 0, those that begin here or beyond wait too */
	atomic_bool slow_reads;		    /* reads finish a little later, in reverse order */
	atomic_bool failing;
	atomic_uint starts, stalled, submitted, flushes, durable_writes;
	_Alignas(4096) uint8_t data[];
};

struct ramdisk_host {
	struct loop *loop;
	pthread_t thread;
};

struct ramdisk {
	struct ramdisk_host *host;
	struct vhost_server_config config;
	struct vhost_server *server;
	struct ramdisk_state *state;
	uint64_t file_bytes;
	int fd;
	struct list waiting;
	struct timer retry;
	atomic_bool stopped;
	void *_Atomic thread; /* of its latest io */
};

/* Every field may be left out. */
struct ramdisk_spec {
	uint64_t size_bytes; /* default 16 MiB */
	bool read_only;
	const char *path;
	const char *file; /* for a disk that outlives its server */
};

/* Makes the disk without serving it, so no host is needed yet. */
struct ramdisk *ramdisk_new(struct ramdisk_spec spec);
void ramdisk_free(struct ramdisk *disk);
/* These two are for the loop's thread. */
int ramdisk_serve(struct ramdisk *disk, struct ramdisk_host *host, struct err *err);
void ramdisk_begin_stop(struct ramdisk *disk);
