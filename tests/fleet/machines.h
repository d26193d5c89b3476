/*
 * Three nodes of a Kubernetes cluster, in one guest that has KVM. Each is a cgroup with a daemon under the
 * shipped settings, a stand-in for the kubelet, and its pods. The control plane, the extender and MinIO would
 * crawl under emulation, so they run on this machine. The guest can reach only the API server and MinIO.
 */
#pragma once

#include "tests/rig/node.h"

enum {
	MACHINES = 3
};

extern struct machine {
	const char *name; /* node-0 and so on */
	const char *dir;  /* the stand-in's folder; see stand_in.h */
	const char *cgroup;
	struct node *daemon;
	bool is_down;
} machines[MACHINES];

/*
 * Call it first in main. It starts the control plane, applies the shipped scheduler and sandbox, and scales
 * the sandbox to 0. It then runs the program again in the guest, and returns only there.
 */
void machines_enter(int argc, char **argv);
/* The nodes register some time after this returns. */
void machines_start(void);

void machine_freeze(struct machine *machine);
void machine_thaw(struct machine *machine);
/* Kills all its processes at one instant, and deletes its daemon's data. */
void machine_kill(struct machine *machine);
/* Sets a switch of stand_in.h. */
void machine_switch(const struct machine *machine, const char *name, bool is_on);
/* The daemon of a machine that is not down. */
struct node *any_daemon(void);
