/*
 * The warden: a child process that keeps the user's rights after the monitor has given them up. It
 * connects to the few paths that were named before the guest started, and tidies the host when the
 * monitor ends, even by SIGKILL. It never maps guest memory, and takes only numbers from the monitor.
 */
#pragma once

#include <pthread.h>

#include "vmm-shim/vm/spec.h"

/* Called in the warden, on its copy of the monitor's memory as it was at warden_start. */
struct warden_duties {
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

struct warden {
	const struct vm_spec *spec;
	pid_t pid; /* 0 while there is none */
	int fd;
	pthread_mutex_t lock;
};

/* Call it before any thread or guest memory exists. */
int warden_start(struct warden *warden, const struct vm_spec *spec, const struct warden_duties *duties,
		 struct err *err);
/* Ends it with none of its duties done. Only before the monitor is confined. */
void warden_dismiss(struct warden *warden);
/* Returns when before_exit has run. */
void warden_announce_exit(struct warden *warden);

/* From any thread. They return a connected socket or a negative errno. */
int warden_dial_disk(void *warden, const char *path);
int warden_dial_vsock(void *warden, uint32_t port);
int warden_dial_memory(void *warden);
