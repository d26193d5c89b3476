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

#define SNAPSHOT_SOCKET_SUFFIX ".snap"

enum {
	KEEP_MAX = 1000
};

struct snapshot_params {
	char name[NAME_SIZE];
	bool disks_only;
	uint64_t keep; /* 0 for a single snapshot, else the length of a series */
};

/* Memory that the monitor writes and the warden reads. */
struct monitor_progress {
	atomic_bool guest_has_run;
	struct fault_log faults;
};

struct snapshot_service {
	/* Set by whoever makes it. */
	const struct vm_spec *spec;
	struct volume_set *volumes;
	struct forks forks;
	char memory_socket[UNIX_PATH_BYTES]; /* of forks.memory */

	char path[UNIX_PATH_BYTES];
	int listen_fd;		/* -1 if the machine has no API */
	int own_fd, monitor_fd; /* the two ends of the link */
	struct monitor_progress *progress;

	/* The rest is used in the warden. */
	pthread_mutex_t lock; /* for the memory volume's name and socket, and the daemon's */
	char memory[NAME_SIZE];
	const char *own_daemon;
	char clients_daemon[UNIX_PATH_BYTES];
	bool memory_is_new; /* the monitor has yet to hear of it */
	int keepalive_fd;   /* a connection that keeps it from expiring */
	atomic_bool has_saved_hot_sets;
	uint64_t hot_sets_due_ns;
	struct snapshot_params periodic;
	uint64_t every_ns, periodic_due_ns;
};

/* Its descriptors begin as -1. Before the warden starts. api_path may be NULL. After a failure, too, call
 * snapshot_service_close. */
int snapshot_service_open(struct snapshot_service *service, const char *api_path, struct err *err);
/* In the monitor, once the warden has its copies of the sockets. */
void snapshot_service_close_own_fds(struct snapshot_service *service);
/* Undoes snapshot_service_open, after a boot that failed. */
void snapshot_service_close(struct snapshot_service *service);

/* These are for the warden's main thread. */
void snapshot_service_start(struct snapshot_service *service);
int snapshot_service_dial_memory(struct snapshot_service *service);
/* Removes the socket and what is temporary, and the disks of a restore that failed. Also with no warden. */
void snapshot_service_clean_up(struct snapshot_service *service);
/* After the monitor was killed. The daemon removes what is temporary. */
void snapshot_service_clean_up_after_kill(struct snapshot_service *service);

/* take.c, for the keeper's thread. The result is the reply for the client. */
int snapshot_service_take(struct snapshot_service *service, const struct snapshot_params *params,
			  json_t **result, struct err *err);
