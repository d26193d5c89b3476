/* The guest's side of one split virtqueue that carries block requests. One thread uses it at a time. */
#pragma once

#include "vhost/protocol.h"

enum {
	/* With the header and the status, this makes a chain of 128 descriptors. */
	DRIVER_SEGMENTS_MAX = 126
};

/* One block request. The caller keeps it alive until it is reaped. */
struct vhost_request {
	uint32_t type; /* VIRTIO_BLK_T_IN and so on */
	uint64_t offset_bytes;
	uint64_t len_bytes;
	void *data; /* within the driver's buffer; unused by FLUSH, DISCARD and WRITE_ZEROES */
	void *user;
	int res; /* once reaped: 0, -EIO, -EOPNOTSUPP, or -EPROTO for an unknown status */
	uint32_t used_bytes;
};

struct driver_ring {
	struct vring vring;
	struct driver_slot *slots; /* in guest memory, one for each head descriptor */
	struct driver_head *heads; /* outside guest memory, where a back end cannot corrupt them */
	uint64_t guest_minus_host; /* turns a pointer into a guest address */
	uint16_t free_head, next_avail, kicked_avail, next_used;
	unsigned free_count, inflight_count;
	int kick_fd, call_fd;
};

/* How a request is laid out in descriptors. */
struct driver_shape {
	bool indirect;
	uint32_t segment_bytes; /* 0 for one segment */
	uint32_t segments_max;
};

/* The guest memory that a ring needs, in whole pages. */
size_t driver_ring_bytes(uint16_t size);
/* memory must be zeroed. Release the ring even if this fails. */
int driver_ring_init(struct driver_ring *ring, uint8_t *memory, uint64_t guest_address, uint16_t size,
		     uint16_t first_index, struct err *err);
void driver_ring_release(struct driver_ring *ring);
int driver_ring_add(struct driver_ring *ring, struct vhost_request *request, struct driver_shape shape);
/* Shows the added requests to the back end. Returns whether it wants a kick. */
bool driver_ring_publish(struct driver_ring *ring, bool event_index);
int driver_ring_take(struct driver_ring *ring, struct vhost_request **out);
/* Asks for an interrupt at the next completion. Returns whether a request has finished already. */
bool driver_ring_arm(struct driver_ring *ring);
