/*
 * Starts passt, which turns a guest's frames into ordinary sockets of the host and so needs no privilege. It
 * confines itself, and exits when its socket to us closes. Calls block.
 */
#pragma once

#include <sys/types.h>

#include "vmm-shim/net/publish.h"

/* A user network, as plain data. The options fill in the rules and ports, and these calls do the rest. */
struct user_net {
	struct net_policy policy;
	struct published published;
	pid_t passt_pid;
};

struct passt_host {
	uid_t uid; /* the user that passt becomes once it has its ports */
	gid_t gid;
	/* Optional. Runs in passt's process, before the program does. */
	int (*prepare)(void *owner, struct err *err);
	void *owner;
	unsigned port_wait_s; /* how long to wait for a port that is in use */
};

/* Checks that passt is installed, and notes its age in the policy. Call it before passt_start. */
int passt_check(struct user_net *net, struct err *err);
/*
 * Returns the socket for nic_new once passt listens on the published ports, or a negative errno. Call it
 * while the process has only one thread.
 */
int passt_start(struct user_net *net, const struct passt_host *host, struct err *err);

/*
 * A guest can make passt hang, and then it does not notice its socket closing. So a process that outlives the
 * machine takes a pidfd, or -1, right after passt_start, and kills passt at the end. That waits until it has
 * gone.
 */
int passt_hold(const struct user_net *net);
void passt_kill(int pid_fd);
