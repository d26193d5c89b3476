/* blkd volumes as disks, through the daemon's API. Calls block. */
#pragma once

#include "base/names.h"
#include "vmm-shim/vm/spec.h"

/* The volumes that we attached. Those that were attached already are not ours to detach. */
struct volume_set {
	const char *daemon_socket; /* NULL finds it as blkctl does */
	struct ref_text refs[VM_DISKS_MAX];
	unsigned count;
};

/* Yields the path of the volume's vhost-user socket. */
int volume_set_attach(struct volume_set *set, const char *ref, char path[UNIX_PATH_BYTES], struct err *err);
/* Logs what it cannot detach. */
void volume_set_detach(struct volume_set *set);
