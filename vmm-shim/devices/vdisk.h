/*
 * virtio-blk, served by a vhost-user back end. Kicks and interrupts pass between KVM and the back end
 * directly; the shim only sets it up. It lives on the loop's thread and talks to the back end on a
 * worker. While the back end is away the guest's requests wait, and it is dialled again without end.
 */
#pragma once

#include "vmm-shim/devices/virtio.h"

struct vdisk_config {
	const char *path; /* outlives the device */
	unsigned queues_max;
	void *owner;
	/* Returns a socket connected to path, or a negative errno. From any thread. */
	int (*dial)(void *owner, const char *path);
};

/* Blocks until the back end has described the disk. */
int vdisk_new(struct loop *loop, const struct ram *ram, const struct vdisk_config *config,
	      struct virtio **out, struct err *err);
bool vdisk_is_read_only(const struct virtio *device);
/* Asks for the disk's size again, for back ends that do not announce a change. */
void vdisk_refresh(struct virtio *device);

/* Has the back end note in the memory's log what it writes, from when its rings next start. */
int vdisk_log_writes(struct virtio *device, struct err *err);
/*
 * A held disk comes to rest: the back end finishes the requests that it has taken, and takes no more, not
 * from another front end either. It must be blkd.
 */
void vdisk_hold(struct virtio *device, bool held);
/* Waits, as a fiber, for at most max_ns. Returns whether it is at rest. */
bool vdisk_await_drained(struct virtio *device, uint64_t max_ns);
/* Call it when memory has stopped loading. Until then, requests pass through shadow rings. */
void vdisk_memory_loaded(struct virtio *device);
