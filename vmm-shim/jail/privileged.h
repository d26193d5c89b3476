/*
 * The warden: a child process that keeps the user's rights after the monitor has given them up. It
 * connects to the few paths that were named before the guest started, and tidies the host when the
 * monitor ends, even by SIGKILL. It never maps guest memory, and takes only numbers from the monitor.
 */
#pragma once

#include <pthread.h>

#include "vmm-shim/vm/spec.h"

/* Called in the warden, on its copy of the monitor's memory as it was at privileged_start. */
struct privileged_hooks {
	void *owner;
	/* The monitor waits for this one, which is left out if it dies unannounced. */
	void (*before_exit)(void *owner);
	void (*after_exit)(void *owner, bool announced);
	/* Optional: a task that runs beside it, with its descriptors, and the memory volume that that knows
	 * of. */
	void (*start)(void *owner);
	int kept_fds[2];
	int (*dial_memory)(void *owner);
};

struct privileged {
	const struct vm_spec *spec;
	pid_t pid; /* 0 while there is none */
	int fd;
	pthread_mutex_t lock;
};

/* Call it before any thread or guest memory exists. */
int privileged_start(struct privileged *privileged, const struct vm_spec *spec,
		     const struct privileged_hooks *hooks, struct err *err);
/* Ends it with none of its duties done. Only before the monitor is confined. */
void privileged_kill(struct privileged *privileged);
/* Returns when before_exit has run. */
void privileged_announce_exit(struct privileged *privileged);

/* From any thread. They return a connected socket or a negative errno. */
int privileged_dial_disk(void *privileged, const char *path);
int privileged_dial_vsock(void *privileged, uint32_t port);
int privileged_dial_memory(void *privileged);
