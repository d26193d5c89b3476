/*
 * The privileged process: a child that keeps the user's rights after the monitor has given them up
 * (confine.h). It connects to the few sockets that were named before the guest started, and cleans up the
 * host when the monitor ends, even by SIGKILL. It never maps guest memory, and the monitor's requests to it
 * hold only numbers and descriptors, so a guest that takes over the monitor cannot name a path. `ps` shows it
 * as blkvm-warden.
 */
#pragma once

#include <pthread.h>

#include "vmm-shim/vm/spec.h"

/* These run in the privileged process, on its copy of the monitor's memory as of privileged_start. */
struct privileged_hooks {
	void *owner;
	/*
	 * Runs while the monitor waits in privileged_announce_exit. It is skipped if the monitor dies without
	 * that.
	 */
	void (*before_exit)(void *owner);
	void (*after_exit)(void *owner, bool announced);
	/*
	 * Optional. `start` starts a service in the process, for which kept_fds stay open. `dial_memory`
	 * connects to the memory volume, whose socket only that service knows.
	 */
	void (*start)(void *owner);
	int kept_fds[2];
	int (*dial_memory)(void *owner);
	/* Optional. Gets the descriptor of privileged_give_client, which may be anything, and must not close
	 * it. */
	void (*take_client)(void *owner, int fd);
};

struct privileged {
	const struct vm_spec *spec;
	pid_t pid; /* 0 while there is no process */
	int fd;
	int vsock_fd; /* for privileged_dial_vsock alone; the vsock's process keeps it */
	pthread_mutex_t lock;
};

/* Call it before any thread or guest memory exists. */
int privileged_start(struct privileged *privileged, const struct vm_spec *spec,
		     const struct privileged_hooks *hooks, struct err *err);
/* Kills the process without running its hooks. This is possible only before the monitor is confined. */
void privileged_kill(struct privileged *privileged);
/* Returns when before_exit has run. */
void privileged_announce_exit(struct privileged *privileged);

/* Any thread may call these. They return a connected socket or a negative errno. */
int privileged_dial_disk(void *privileged, const char *path);
int privileged_dial_memory(void *privileged);
/* The vsock's own socket, through which the host reaches the guest. This connection blocks. */
int privileged_dial_guest(struct privileged *privileged);
/* The same, for the vsock's process. */
int privileged_dial_vsock(void *privileged, uint32_t port);

/* Passes on a connection to the API, for a request that the monitor has no right to carry out. */
int privileged_give_client(struct privileged *privileged, int fd);
