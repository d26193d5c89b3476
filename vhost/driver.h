/*
 * A virtio-blk driver in user space, for tests and benchmarks: it plays guest and VMM for any vhost-user-blk
 * socket. One thread uses a driver at a time, except that submit, kick and reap on different queues may
 * run in parallel. Calls return 0 or a negative errno.
 */
#pragma once

#include "vhost/driver_ring.h"
#include "vhost/front.h"

/* After a crash the two tell the new back end different ring positions, and both are wrong. */
enum vhost_reconnect {
	VHOST_RECONNECT_NEVER,
	VHOST_RECONNECT_LIKE_QEMU,	       /* used.idx */
	VHOST_RECONNECT_LIKE_CLOUD_HYPERVISOR, /* avail.idx */
};

/* What Firecracker hides from its guests by default. */
#define VHOST_FIRECRACKER_LACKS                                                                           \
	(VHOST_BIT(VIRTIO_BLK_F_FLUSH) | VHOST_BIT(VIRTIO_RING_F_INDIRECT_DESC) |                         \
	 VHOST_BIT(VIRTIO_BLK_F_SEG_MAX) | VHOST_BIT(VIRTIO_BLK_F_MQ) | VHOST_BIT(VIRTIO_BLK_F_DISCARD) | \
	 VHOST_BIT(VIRTIO_BLK_F_WRITE_ZEROES))

#define VHOST_DRIVER_BOUNCE_BYTES MIB

/* Zero gives the defaults. */
struct vhost_driver_options {
	uint16_t queue_count;	   /* 1 */
	uint16_t queue_size;	   /* 256; a power of two */
	uint16_t first_index;	   /* where the rings' counters begin */
	size_t buffer_bytes;	   /* room for the data of vhost_driver_submit */
	uint32_t segment_bytes;	   /* cuts data into descriptors of this size, as far as SEG_MAX allows */
	uint64_t without_features; /* such as VHOST_BIT(VIRTIO_BLK_F_FLUSH) */
	uint64_t without_protocol;
	enum vhost_reconnect reconnect; /* if set, a wait that finds the back end gone reconnects */
	uint64_t timeout_ns;		/* for a message, a blocking call or a reconnect; 60 s */
	/* For a process that may not connect by itself: returns a connected socket, or a negative errno. */
	int (*dial)(void *owner);
	void *owner;
};

/* Callers may read the fields, and send messages of their own through front. */
struct vhost_driver {
	struct vhost_driver_options options;
	char *path;
	struct vhost_front front;
	struct vhost_inflight inflight;
	struct vhost_front_region memory; /* all of it: rings, then buffer */
	uint64_t features;
	struct virtio_blk_config config;
	uint64_t size_bytes;
	uint8_t *buffer; /* options.buffer_bytes of guest memory, page-aligned */
	uint8_t *bounce; /* VHOST_DRIVER_BOUNCE_BYTES for the blocking calls */
	uint8_t *mapping;
	struct driver_ring *rings;
	unsigned reconnects;
};

/* Connects and starts every queue. options may be NULL. */
int vhost_driver_open(const char *path, const struct vhost_driver_options *options, struct vhost_driver **out,
		      struct err *err);
/* Hangs up without stopping the rings, as a killed VMM does. Takes NULL. */
void vhost_driver_close(struct vhost_driver *driver);
/* Hangs up, connects again, with retries until the timeout, and carries on with the same rings. */
int vhost_driver_reconnect(struct vhost_driver *driver, enum vhost_reconnect way, struct err *err);
/* One such attempt. */
int vhost_driver_try_reconnect(struct vhost_driver *driver, enum vhost_reconnect way, struct err *err);
/* Reads config and size_bytes again. */
int vhost_driver_read_config(struct vhost_driver *driver, struct err *err);

/* For a caller that sends the start-up messages itself: memory and rings, but no connection. */
int vhost_driver_new(const char *path, const struct vhost_driver_options *options, struct vhost_driver **out,
		     struct err *err);
/* Its base is used.idx. */
struct vhost_front_ring vhost_driver_describe_ring(const struct vhost_driver *driver, unsigned queue);

/* Adds a request, which the back end sees at the next kick. -EAGAIN when the ring is full. */
int vhost_driver_submit(struct vhost_driver *driver, unsigned queue, struct vhost_request *request);
void vhost_driver_kick(struct vhost_driver *driver, unsigned queue);
/* Never blocks. Returns 1 and a finished request, 0, or -EPROTO if one was finished that is not in flight. */
int vhost_driver_reap(struct vhost_driver *driver, unsigned queue, struct vhost_request **out);
/* Sleeps until some queue of some driver has a request to reap. -ETIMEDOUT, or -ECONNRESET. */
int vhost_driver_wait_any(struct vhost_driver *const *drivers, size_t count, uint64_t timeout_ns,
			  struct err *err);

static inline int vhost_driver_wait(struct vhost_driver *driver, uint64_t timeout_ns, struct err *err)
{
	return vhost_driver_wait_any(&driver, 1, timeout_ns, err);
}

/*
 * Blocking calls on queue 0, for when nothing else is in flight. They take any memory and any number of
 * whole sectors. The disk's IOERR is -EIO and its UNSUPP is -EOPNOTSUPP. After any other failure, close.
 */
int vhost_driver_run(struct vhost_driver *driver, struct vhost_request *request, struct err *err);
int vhost_driver_read(struct vhost_driver *driver, uint64_t offset_bytes, void *out, size_t len,
		      struct err *err);
int vhost_driver_write(struct vhost_driver *driver, uint64_t offset_bytes, const void *data, size_t len,
		       struct err *err);
int vhost_driver_flush(struct vhost_driver *driver, struct err *err);
int vhost_driver_discard(struct vhost_driver *driver, uint64_t offset_bytes, uint64_t len, struct err *err);
int vhost_driver_zero(struct vhost_driver *driver, uint64_t offset_bytes, uint64_t len, struct err *err);
int vhost_driver_get_id(struct vhost_driver *driver, char id[VIRTIO_BLK_ID_BYTES + 1], struct err *err);
