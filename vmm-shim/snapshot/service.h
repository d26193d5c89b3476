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
	KEEP_MAX = 1000,
	/* The latest, and two to go back to. Each further one keeps its changed memory in the store. */
	KEEP_DEFAULT = 3
};

struct snapshot_params {
	char name[NAME_SIZE];
	bool disks_only;
	uint64_t keep;	       /* 0 for a single snapshot, else how many snapshots the series keeps */
	uint64_t every_ns;     /* the interval at which the machine adds to this series, or 0 */
	const char *if_latest; /* the id that the series' latest snapshot must have, or NULL */
	/* For the series of a sandbox with a lasting name. */
	const char *state, *to; /* of its writer, or NULL; see createSandboxSnapshot in docs/openapi.yaml */
	bool waits;		/* until the store has the snapshot */
	bool stays_paused;	/* the guest does not run on, even after a failure, until CAPTURE_RUN_ON */
};

/* Memory that the monitor shares with the privileged process, which does not trust it. */
struct monitor_progress {
	atomic_bool guest_has_run;
	struct fault_log faults;
	atomic_bool wants_to_stop; /* a signal has come, and the service is to save and end the machine */
	atomic_bool is_ended_by_service;
	atomic_int
		exit_status; /* as the monitor or the service has chosen it; the service may yet change it */
};

struct snapshot_service {
	/* The caller sets these, and sets the descriptors below to -1. */
	const struct vm_spec *spec;
	struct volume_set *volumes;
	const struct cgroup_limits *limits;
	struct forks forks;
	/* A restore may set these two, to go on with a series. */
	struct snapshot_params periodic; /* every_ns is 0 while there are no periodic snapshots */
	char expected_id[ID_TEXT_SIZE]; /* unless empty, they stop once the series' latest snapshot is another
					 */
	/* `blkvm resume` sets these three. */
	struct writer writer;
	bool is_incoming;
	bool may_be_writer;		     /* it has claimed the series, or is about to claim an offer */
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
	uint64_t check_due_ns;	 /* when to ask whether a later copy has started */
	bool has_sent_snapshot;	 /* set when the daemon is asked for one, whatever comes of that */
	atomic_bool is_offering; /* the series may have an offer, which is to outlast a kill */
	atomic_bool is_ending;	 /* a thread has begun to end this copy, and the other leaves that to it */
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

/*
 * For the monitor, on any thread. Returns true if the service will save the sandbox and then end the machine,
 * and false if the signal is to end it at once.
 */
bool snapshot_service_defer_signal(struct snapshot_service *service, int signal);

/* The main thread of the privileged process calls the next four. */
void snapshot_service_start(struct snapshot_service *service);
int snapshot_service_dial_memory(struct snapshot_service *service);
/*
 * Removes the socket, the temporary volumes, and the disks of a restore whose guest never ran. The monitor
 * calls it itself if there is no privileged process.
 */
void snapshot_service_clean_up(struct snapshot_service *service);
/*
 * Removes the socket, after the monitor was killed. Unless the sandbox has a lasting name, it leaves the
 * temporary volumes for the daemon to expire.
 */
void snapshot_service_clean_up_after_kill(struct snapshot_service *service);

/* Takes one snapshot, on the service's thread (take.c). `result` gets the reply for the client. */
int snapshot_service_take(struct snapshot_service *service, const struct snapshot_params *params,
			  json_t **result, struct err *err);
/* Only the daemon's step of that, which saves the parts as they are. */
int snapshot_service_create(struct snapshot_service *service, const struct snapshot_params *params,
			    json_t **result, struct err *err);
/* Has the monitor carry out a command, whose answer has `len` bytes. */
int snapshot_service_command(const struct snapshot_service *service, enum capture_command command,
			     void *answer, size_t len, struct err *err);
