/*
 * virtio-vsock, joined to unix sockets as Firecracker does it, on the loop's thread. A host program
 * connects, writes "CONNECT PORT\n" and reads "OK HOST_PORT\n"; a connection from the guest is dialled.
 * A packet that makes no sense resets its connection. Connections and their buffers are bounded.
 */
#pragma once

#include "vmm-shim/devices/virtio.h"

enum {
	VSOCK_HOST_CID = 2,
	VSOCK_STREAMS_MAX = 256,
	VSOCK_WINDOW_BYTES = 256 * 1024, /* the most that is held for a slow reader on the host */
};

struct vsock_config {
	uint32_t guest_cid;
	int listen_fd; /* non-blocking; stays the caller's; may be -1 */
	void *owner;
	/* Returns a socket connected to whatever serves the host's port, or a negative errno. */
	int (*dial)(void *owner, uint32_t port);
};

int vsock_new(struct loop *loop, const struct ram *ram, const struct vsock_config *config,
	      struct virtio **out, struct err *err);
/* Takes over fd as if it had been accepted. */
void vsock_adopt(struct virtio *device, int fd);
/* Calls to this port of the guest wait until vsock_admit_deferred, but for those of vsock_adopt_undeferred.
 */
void vsock_defer_port(struct virtio *device, uint32_t port);
void vsock_admit_deferred(struct virtio *device);
void vsock_adopt_undeferred(struct virtio *device, int fd);
