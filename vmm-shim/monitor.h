/*
 * The monitor is the process that runs one machine. It gathers a spec, builds the machine, confines itself,
 * runs the loop, cleans up and exits. The struct is owned by the main thread. A boot that returns an error
 * leaves the monitor as it was, so that it can be tried again.
 */
#pragma once

#include <signal.h>

#include "vmm-shim/jail/cgroup.h"
#include "vmm-shim/jail/confine.h"
#include "vmm-shim/jail/privileged.h"
#include "vmm-shim/snapshot/service.h"
#include "vmm-shim/vm/console.h"
#include "vmm-shim/volumes.h"

struct monitor {
	/* The caller sets these, after monitor_init. */
	struct vm_spec spec;
	const char *id;
	struct identity identity;
	struct cgroup_limits limits;
	const char *root_volume;   /* for `blkvm list`; NULL unless the first disk was given by its name */
	struct volume_set volumes; /* to be detached at exit */
	struct snapshot_service snapshots;
	struct resume *resume; /* the restore to carry out, or NULL to boot the spec's kernel */
	/* Optional. The last step before the process is confined; if it fails, the guest never runs. */
	int (*before_start)(struct monitor *monitor, struct err *err);

	const char *api_path;	 /* NULL while there is no API socket */
	struct machine *machine; /* NULL until it has booted */

	/* Optional. Runs when the machine has ended and the host is cleaned up, just before the exit. */
	void (*_Atomic last_words)(const struct monitor *monitor, int exit_status);

	struct loop *loop;
	struct privileged privileged;
	struct capture capture;
	struct console console;
	struct cgroup cgroup;
	struct watch signal_watch;
	int passt_pid_fd; /* only the privileged process has it */
	int vsock_fd;
	int shutdown_fd;
	int listing_fd;
};

void monitor_init(struct monitor *monitor);
/* Until the machine starts, a signal ends the process, even if that is the first one of a container. */
void monitor_exit_on_early_signals(void);
/* Returns the API's listening socket. Unless the vsock has a path, it gets the API's with ".vsock" added. */
int monitor_listen(struct monitor *monitor, const char *api_path, struct err *err);
/* The process must have only one thread. On success it is confined, and the guest is running. */
int monitor_boot(struct monitor *monitor, struct err *err);
/* Runs the loop until the machine ends, and exits. */
_Noreturn void monitor_run(struct monitor *monitor);
_Noreturn void monitor_exit(struct monitor *monitor, int status);
/* Blocks SIGINT, SIGTERM and SIGHUP, except any that we inherited as ignored, and puts them in `set`. */
void monitor_block_ending_signals(sigset_t *set);
/*
 * For use before the guest runs: cleans up and exits if one of those signals is pending. It leaves them
 * blocked, so later ones wait for the next call or for the loop.
 */
void monitor_exit_if_signalled(struct monitor *monitor);
/* Asks the guest's agent to shut the guest down, and fails if there is no agent. May wait for a second. */
int monitor_request_shutdown(struct monitor *monitor, struct err *err);
