/*
 * The keeper: a thread of the warden that takes snapshots. It does all that needs the daemon's API, which
 * the monitor must never reach, and orders the monitor to do the rest (capture.h). Its own orders come from
 * `blkvm snapshot`, on a socket beside the API's, so a client that dies leaves nothing held or frozen.
 *
 * A client sends a DATA frame with JSON, and is answered with JSON in a DONE frame, or with FAILED.
 */
#pragma once

#include <stdatomic.h>

#include "vmm-shim/snapshot/forks.h"

#define KEEPER_SOCKET_SUFFIX ".snap"

enum {
	KEEP_MAX = 1000
};

struct snapshot_order {
	char name[NAME_SIZE];
	bool disks_only;
	uint64_t keep; /* 0 for a single snapshot, else the length of a series */
};

/* Memory that the monitor writes and the warden reads. */
struct keeper_news {
	atomic_bool guest_has_run;
	struct fault_log faults;
};

struct keeper {
	/* Set by whoever makes it. */
	const struct vm_spec *spec;
	struct volume_set *volumes;
	struct forks forks;
	char memory_socket[UNIX_PATH_BYTES]; /* of forks.memory */

	char path[UNIX_PATH_BYTES];
	int listen_fd;		/* -1 if the machine has no API */
	int own_fd, monitor_fd; /* the two ends of the link */
	struct keeper_news *news;

	/* The rest is used in the warden. */
	pthread_mutex_t lock; /* for the memory volume's name and socket, and the daemon's */
	char memory[NAME_SIZE];
	const char *own_daemon;
	char clients_daemon[UNIX_PATH_BYTES];
	bool memory_is_new; /* the monitor has yet to hear of it */
	int hold_fd;	    /* a connection that keeps it from expiring */
	atomic_bool has_taught;
	uint64_t teach_due_ns;
	struct snapshot_order periodic;
	uint64_t every_ns, periodic_due_ns;
};

/* Its descriptors begin as -1. Before the warden starts. api_path may be NULL. After a failure, too, call
 * keeper_close. */
int keeper_open(struct keeper *keeper, const char *api_path, struct err *err);
/* In the monitor, once the warden has its copies of the sockets. */
void keeper_hand_over(struct keeper *keeper);
/* Undoes keeper_open, after a boot that failed. */
void keeper_close(struct keeper *keeper);

/* These are for the warden's main thread. */
void keeper_start(struct keeper *keeper);
int keeper_dial_memory(struct keeper *keeper);
/* Removes the socket and what is temporary, and the disks of a restore that failed. Also with no warden. */
void keeper_leave(struct keeper *keeper);
/* After the monitor was killed. The daemon removes what is temporary. */
void keeper_sweep_up(struct keeper *keeper);

/* take.c, for the keeper's thread. The result is the reply for the client. */
int keeper_take(struct keeper *keeper, const struct snapshot_order *order, json_t **result, struct err *err);
