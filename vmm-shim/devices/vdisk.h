/*
 * The virtio-blk device, served by a vhost-user back end. blkvm only sets it up: kicks and interrupts pass
 * directly between KVM and the back end. It is owned by the loop's thread, and talks to the back end on a
 * worker thread. If the back end goes away, the guest's requests wait, and we keep trying to reconnect.
 */
#pragma once

#include "vmm-shim/devices/virtio.h"

struct vdisk_config {
	const char *path; /* must outlive the device */
	unsigned queues_max;
	void *owner;
	/* Returns a socket connected to `path`, or a negative errno. It may be called on any thread. */
	int (*dial)(void *owner, const char *path);
};

/* Connects, and blocks until the back end has described the disk. */
int vdisk_new(struct loop *loop, const struct ram *ram, const struct vdisk_config *config,
	      struct virtio **out, struct err *err);
bool vdisk_is_read_only(const struct virtio *device);
/* Asks for the disk's size again, for back ends that do not announce a change. */
void vdisk_refresh(struct virtio *device);

/* Has the back end record its writes to guest memory in the dirty log, from the next start of its rings. */
int vdisk_log_writes(struct virtio *device, struct err *err);
/*
 * Holds or releases the disk. While it is held, the back end finishes the requests that it has taken and
 * takes no more, not even from another front end. The back end must be blkd.
 */
void vdisk_hold(struct virtio *device, bool held);
/* Waits up to max_ns for a held disk's requests to finish. Returns whether they have. */
bool vdisk_await_drained(struct virtio *device, uint64_t max_ns);
/* Call it when a restore has loaded all memory, so that the disk stops using shadow rings (shadow.h). */
void vdisk_memory_loaded(struct virtio *device);
