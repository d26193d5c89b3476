/*
 * Sets up the three sides that bench_disk compares, each on a full disk, and measures one load on one side.
 */
#pragma once

#include "tests/rig/node.h"

enum side {
	SIDE_BLKD,
	SIDE_QSD, /* qemu-storage-daemon on a raw file */
	SIDE_FIO, /* on that file, with no vhost-user in between */
	SIDES,
};

enum metric {
	METRIC_RATE, /* IOPS; for requests of 1 MiB that is MiB/s too */
	METRIC_P50,  /* this and the rest in microseconds, and not for fio */
	METRIC_P99,
	METRIC_P999,
	METRIC_CPU,	  /* the server's CPU time for each request, during the run */
	METRIC_CPU_AFTER, /* the same, during the checkpoint that follows */
	METRICS,
};

struct disk_load {
	const char *name, *pattern, *block_size, *depth;
	enum {
		SHAPE_TIMED,
		SHAPE_FLUSH_EACH,
		SHAPE_ONE_PASS, /* over the whole disk, and then a flush */
		SHAPE_FIRECRACKER,
	} shape;
};

struct sides {
	bool direct;
	uint64_t size_bytes, run_ns;
	uint64_t cache_bytes; /* 0 for 4 times the size */
	struct node *node;
	struct process *qsd;
	const char *sockets[SIDE_FIO], *image;
	bool has_uring;
};

struct sample {
	double values[METRICS];
	double stolen; /* the share of CPU time that a hypervisor took away meanwhile */
};

/* The caller sets the first four fields. */
void sides_start(struct sides *sides);
/* Waits until both servers have finished their background work. */
void sides_settle(struct sides *sides);
void sides_stop(struct sides *sides);
/* Warms the side first, and afterwards waits for its background work. */
struct sample sides_measure(struct sides *sides, enum side side, const struct disk_load *load, unsigned seed);
