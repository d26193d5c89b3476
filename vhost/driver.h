/*
 * A virtio-blk driver in user space, for tests and benchmarks: it plays guest and VMM for any vhost-user-blk
 * socket. One thread uses a driver at a time, except that submit, kick and reap on different queues may
 * run in parallel. Calls return 0 or a negative errno.
 */
#pragma once

#include "vhost/driver_ring.h"
#include "vhost/front.h"

/*
 * Which VMM to imitate when reconnecting. After the back end has crashed, each gives the new back end a
 * different ring position, and both are wrong if requests were in flight.
 */
enum vhost_reconnect {
	VHOST_RECONNECT_NEVER,
	VHOST_RECONNECT_LIKE_QEMU,	       /* resumes at used.idx */
	VHOST_RECONNECT_LIKE_CLOUD_HYPERVISOR, /* resumes at avail.idx */
};

/* The features that Firecracker hides from its guests by default. */
#define VHOST_FIRECRACKER_LACKS                                                                           \
	(VHOST_BIT(VIRTIO_BLK_F_FLUSH) | VHOST_BIT(VIRTIO_RING_F_INDIRECT_DESC) |                         \
	 VHOST_BIT(VIRTIO_BLK_F_SEG_MAX) | VHOST_BIT(VIRTIO_BLK_F_MQ) | VHOST_BIT(VIRTIO_BLK_F_DISCARD) | \
	 VHOST_BIT(VIRTIO_BLK_F_WRITE_ZEROES))

/* The blocking calls copy data through a buffer of this size. A larger one would mean fewer requests. */
#define VHOST_DRIVER_BOUNCE_BYTES MIB

/* A field that is left zero gets its default. */
struct vhost_driver_options {
	uint16_t queue_count;	   /* default 1 */
	uint16_t queue_size;	   /* a power of two; default 256 */
	uint16_t first_index;	   /* the first value of the rings' indexes */
	size_t buffer_bytes;	   /* room for the data of vhost_driver_submit */
	uint32_t segment_bytes;	   /* splits data into descriptors of this size, up to SEG_MAX of them */
	uint64_t without_features; /* such as VHOST_BIT(VIRTIO_BLK_F_FLUSH) */
	uint64_t without_protocol;
	enum vhost_reconnect reconnect; /* if set, a wait that finds the back end gone reconnects */
	uint64_t timeout_ns;		/* for a message, a blocking call or a reconnect; default 60 s */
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
	struct vhost_front_region memory; /* all guest memory: the rings, bounce and buffer */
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
/* Hangs up without stopping the rings, as a killed VMM does. driver may be NULL. */
void vhost_driver_close(struct vhost_driver *driver);
/* Hangs up, connects again, with retries until the timeout, and carries on with the same rings. */
int vhost_driver_reconnect(struct vhost_driver *driver, enum vhost_reconnect way, struct err *err);
/* Does the same, but tries only once. */
int vhost_driver_try_reconnect(struct vhost_driver *driver, enum vhost_reconnect way, struct err *err);
/* Reads config and size_bytes again. */
int vhost_driver_read_config(struct vhost_driver *driver, struct err *err);

/* Makes the memory and the rings but does not connect, for a caller that sends the messages itself. */
int vhost_driver_new(const char *path, const struct vhost_driver_options *options, struct vhost_driver **out,
		     struct err *err);
/* Describes a queue for vhost_front_start_ring, with used.idx as its base. */
struct vhost_front_ring vhost_driver_describe_ring(const struct vhost_driver *driver, unsigned queue);

/* Adds a request, which the back end sees at the next kick. Returns -EAGAIN if the ring is full. */
int vhost_driver_submit(struct vhost_driver *driver, unsigned queue, struct vhost_request *request);
void vhost_driver_kick(struct vhost_driver *driver, unsigned queue);
/*
 * Takes a finished request without blocking. Returns 1 with the request, 0 if there is none, or -EPROTO if
 * the back end completed a request that was not in flight.
 */
int vhost_driver_reap(struct vhost_driver *driver, unsigned queue, struct vhost_request **out);
/* Sleeps until any of the drivers has a request to reap. Fails with -ETIMEDOUT or -ECONNRESET. */
int vhost_driver_wait_any(struct vhost_driver *const *drivers, size_t count, uint64_t timeout_ns,
			  struct err *err);

static inline int vhost_driver_wait(struct vhost_driver *driver, uint64_t timeout_ns, struct err *err)
{
	return vhost_driver_wait_any(&driver, 1, timeout_ns, err);
}

/*
 * Blocking calls on queue 0, which must be idle. Except for vhost_driver_run, they take data in any memory,
 * and any number of whole sectors. The status IOERR gives -EIO, and UNSUPP gives -EOPNOTSUPP. After any other
 * failure, close the driver.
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
