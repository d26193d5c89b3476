/* The sides that the benchmarks of guest I/O compare. Each has a full disk, and runs one load at a time. */
#pragma once

#include "tests/rig/node.h"

enum side_kind {
	SIDE_BLKD,
	SIDE_QSD,    /* qemu-storage-daemon on a raw file */
	SIDE_FIO,    /* on a raw file, with no vhost-user in between */
	SIDE_SOCKET, /* any vhost-user-blk server that the user has started */
};

enum metric {
	METRIC_RATE, /* IOPS; for requests of 1 MiB that is MiB/s too */
	METRIC_P50,  /* these four in microseconds, and not for fio */
	METRIC_P99,
	METRIC_P999,
	METRIC_LONGEST,
	METRIC_CPU,	  /* the server's CPU time for each request, in microseconds, during the run */
	METRIC_CPU_MAIN,  /* the part of that on its main thread */
	METRIC_CPU_LOAD,  /* that of blkbench or fio */
	METRIC_CPU_AFTER, /* the server's again, to finish the checkpoint, after the run */
	METRIC_UPLOADED,  /* MiB that blkd sent to the store during the run */
	METRICS,
};

struct disk_load {
	const char *name, *pattern, *block_size, *depth;
	enum {
		SHAPE_PLAIN,
		SHAPE_FLUSH_EACH,
		SHAPE_FIRECRACKER,
		SHAPE_FRAGMENTED, /* on a disk that has had random 4 KiB writes of twice its size */
		SHAPE_NEW_DATA,	  /* on a new, empty disk, and then a flush */
	} shape;
};

enum {
	SIDE_DISKS_MAX = 4
};

struct side {
	/* The caller sets these. */
	enum side_kind kind;
	const char *name;
	bool direct;
	uint64_t size_bytes;
	uint64_t cache_bytes;	    /* blkd's; 0 for 4 times the size of its disks */
	const char *const *options; /* blkd's */
	const char *bin_dir;	    /* as in struct node_spec */
	unsigned forks; /* blkd's; if not 0, the loads run on this many forks of its volume at once */
	const char *sockets[SIDE_DISKS_MAX + 1]; /* the first, for SIDE_SOCKET; else side_start sets them */
	bool must_not_write;			 /* only for SIDE_SOCKET */

	bool started;
	struct node *node;
	struct process *server; /* NULL for fio and for SIDE_SOCKET */
	const char *image;
	const char
		*volumes[SIDE_DISKS_MAX + 1]; /* blkd's that are under load; ends in NULL, as sockets does */
	uint64_t scattered_bytes;	      /* written at random so far */
	uint64_t collected_bytes;	      /* what blkd had uploaded at the last gc */
};

struct sample {
	double values[METRICS];
	double stolen;	/* the share of CPU time that a hypervisor took away meanwhile */
	bool cut_short; /* new data filled its disk before the time was up */
};

/* The volume that blkd starts with. */
#define SIDE_VOLUME "bench"

/*
 * With this in its options, blkd is idle while another side runs. side_measure then starts the checkpoints of
 * a write load itself, as often as the default interval would.
 */
#define SIDE_CHECKPOINTS_ON_DEMAND "--checkpoint-interval", "0"

bool load_writes(const struct disk_load *load);

/* Starts the server, and writes its disk in order. */
void side_start(struct side *side);
/* Waits until the server has finished its background work. */
void side_settle(struct side *side);
void side_stop(struct side *side);
bool side_can_run(const struct side *side, const struct disk_load *load);
/* Brings the side into the state that a long time of this load would leave. Call it before the first run. */
void side_prepare(struct side *side, const struct disk_load *load, uint64_t run_ns);
/* Warms the side first, and leaves it idle. */
struct sample side_measure(struct side *side, const struct disk_load *load, uint64_t run_ns, unsigned seed);
