/*
 * The virtio-vsock device, owned by the loop's thread. It bridges to unix sockets as Firecracker does. To
 * reach the guest, a host program connects, writes the line "CONNECT PORT" and reads "OK HOST_PORT". When the
 * guest connects, the device calls `dial`. An invalid packet resets its connection. The number of connections
 * and the size of their buffers are bounded.
 */
#pragma once

#include "vmm-shim/devices/virtio.h"

enum {
	VSOCK_HOST_CID = 2,
	/* With the window, this bounds the host memory that a guest can tie up in buffers to 64 MiB. */
	VSOCK_STREAMS_MAX = 256,
	/* The most that a connection buffers for a slow reader on the host. */
	VSOCK_WINDOW_BYTES = 256 * 1024,
};

struct vsock_config {
	uint32_t guest_cid;
	int listen_fd; /* non-blocking, and owned by the caller; may be -1 */
	void *owner;
	/* Returns a socket connected to whatever serves the host's port, or a negative errno. */
	int (*dial)(void *owner, uint32_t port);
};

int vsock_new(struct loop *loop, const struct ram *ram, const struct vsock_config *config,
	      struct virtio **out, struct err *err);
/* Takes ownership of fd, as if it had been accepted on listen_fd. */
void vsock_adopt(struct virtio *device, int fd);
/*
 * Makes new connections to this port of the guest wait until vsock_admit_deferred. Connections that come from
 * vsock_adopt_undeferred do not wait.
 */
void vsock_defer_port(struct virtio *device, uint32_t port);
void vsock_admit_deferred(struct virtio *device);
void vsock_adopt_undeferred(struct virtio *device, int fd);
