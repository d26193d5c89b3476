/*
 * The snapshot service: a thread of the privileged process that takes snapshots. It makes all the calls to
 * the daemon's API, which the confined monitor must never reach, and commands the monitor to do the rest
 * (capture.h). `blkvm snapshot` only sends it a request, on a socket beside the API's, so a client that dies
 * leaves no disk held and no filesystem frozen.
 *
 * A client sends JSON in a DATA frame, and gets JSON in a DONE frame or a message in a FAILED frame.
 *
 * The monitor's main thread sets the struct up. The privileged process then works on its own copy, which the
 * service's thread owns apart from the fields that `lock` guards.
 */
#pragma once

#include <stdatomic.h>

#include "vmm-shim/jail/cgroup.h"
#include "vmm-shim/snapshot/forks.h"

#define SNAPSHOT_SOCKET_SUFFIX ".snap"

enum {
	/* The daemon's limit, checked here so that the error comes before the guest is paused. */
	KEEP_MAX = 1000
};

struct snapshot_params {
	char name[NAME_SIZE];
	bool disks_only;
	uint64_t keep;	   /* 0 for a single snapshot, else how many snapshots the series keeps */
	uint64_t every_ns; /* the interval at which the machine adds to this series, or 0 */
};

/* Shared memory that the monitor writes and the privileged process reads. */
struct monitor_progress {
	atomic_bool guest_has_run;
	struct fault_log faults;
};

struct snapshot_service {
	/* The caller sets these, and sets the descriptors below to -1. */
	const struct vm_spec *spec;
	struct volume_set *volumes;
	const struct cgroup_limits *limits;
	struct forks forks;
	/* A restore may set these two, to go on with a series. */
	struct snapshot_params periodic; /* every_ns is 0 while there are no periodic snapshots */
	uint64_t expected_number;	 /* unless 0, they stop once the series' latest number is another */
	char memory_socket[UNIX_PATH_BYTES]; /* the socket of the memory volume */

	char path[UNIX_PATH_BYTES];
	int listen_fd;		/* -1 if the machine has no API */
	int own_fd, monitor_fd; /* the two ends of the socket pair between service and monitor */
	struct monitor_progress *progress;

	/* The rest is used only in the privileged process. */
	pthread_mutex_t lock;		      /* guards `memory`, memory_socket and volumes->daemon_socket */
	char memory[NAME_SIZE];		      /* the memory volume's name, or empty while there is none */
	const char *own_daemon;		      /* the daemon's socket as the machine was started with it */
	char clients_daemon[UNIX_PATH_BYTES]; /* and as a client named it; see choose_daemon */
	bool memory_is_new;		      /* the monitor has not yet been told to save all pages to it */
	int keepalive_fd;		      /* a connection that keeps the memory volume from expiring */
	atomic_bool has_saved_hot_sets;
	uint64_t hot_sets_due_ns;
	uint64_t periodic_due_ns;
};

/*
 * Makes the sockets, before the privileged process starts. api_path may be NULL. Call snapshot_service_close
 * even after a failure.
 */
int snapshot_service_open(struct snapshot_service *service, const char *api_path, struct err *err);
/* Closes the monitor's copies of the service's sockets, once the privileged process has inherited them. */
void snapshot_service_close_own_fds(struct snapshot_service *service);
/* Undoes snapshot_service_open, after a boot that failed. */
void snapshot_service_close(struct snapshot_service *service);

/* The main thread of the privileged process calls the next four. */
void snapshot_service_start(struct snapshot_service *service);
int snapshot_service_dial_memory(struct snapshot_service *service);
/*
 * Removes the socket, the temporary volumes, and the disks of a restore whose guest never ran. The monitor
 * calls it itself if there is no privileged process.
 */
void snapshot_service_clean_up(struct snapshot_service *service);
/* Removes only the socket, after the monitor was killed. The daemon expires the temporary volumes. */
void snapshot_service_clean_up_after_kill(struct snapshot_service *service);

/* Takes one snapshot, on the service's thread (take.c). `result` gets the reply for the client. */
int snapshot_service_take(struct snapshot_service *service, const struct snapshot_params *params,
			  json_t **result, struct err *err);
