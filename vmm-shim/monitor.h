/*
 * The life of the process that runs one machine: gather a spec, boot, confine itself, run the loop, tidy
 * up and exit. It belongs to the main thread. A boot that fails leaves it as it was, to be tried again.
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
	/* Set by whoever makes it. */
	struct vm_spec spec;
	const char *id;
	struct identity identity;
	struct cgroup_limits limits;
	struct volume_set volumes; /* to be detached at exit */
	struct snapshot_service snapshots;
	struct resume *resume; /* NULL boots the spec's kernel */

	const char *api_path;	 /* NULL while there is no API socket */
	struct machine *machine; /* NULL until it has booted */

	struct loop *loop;
	struct privileged privileged;
	struct capture capture;
	struct console console;
	struct cgroup cgroup;
	struct watch signal_watch;
	int vsock_fd;
	int shutdown_fd;
};

void monitor_init(struct monitor *monitor);
/* Returns the API's listening socket, and makes its path with ".vsock" the default for the vsock. */
int monitor_listen(struct monitor *monitor, const char *api_path, struct err *err);
/* There must be no other thread. When it succeeds, the process is confined and the guest runs. */
int monitor_boot(struct monitor *monitor, struct err *err);
/* Runs the loop until the machine ends, and exits. */
_Noreturn void monitor_run(struct monitor *monitor);
_Noreturn void monitor_exit(struct monitor *monitor, int status);
/* SIGINT, SIGTERM and SIGHUP, but not one that we were told to ignore. */
void monitor_block_ending_signals(sigset_t *set);
/*
 * Before the guest runs: tidies up and exits if one of those has come. From now on they wait for the next
 * call, or for the loop.
 */
void monitor_exit_if_signalled(struct monitor *monitor);
/* Asks the guest's agent to shut it down, and fails if the guest has none. Waits. */
int monitor_request_shutdown(struct monitor *monitor, struct err *err);
