/*
 * The device's side of a split virtqueue, owned by the loop's thread. The guest controls everything in the
 * rings, so each value is checked. A bad value sets `fault`, and the queue then yields no request until it is
 * opened again.
 */
#pragma once

#include <linux/virtio_ring.h>

#include "base/iov.h"
#include "vmm-shim/kvm/ram.h"

enum {
	/* Entries in a queue. Devices also use it to bound the requests that they handle in one turn. */
	DEVQ_SIZE_MAX = 256
};

/* The part of a queue that a snapshot saves. It must contain no pointer. */
struct devq_state {
	uint32_t size;
	bool ready;
	uint64_t desc_addr, avail_addr, used_addr;
	uint16_t next_avail, next_used;
};

struct devq {
	struct devq_state state;
	const struct ram *ram;
	struct vring_desc *desc; /* NULL while closed */
	struct vring_avail *avail;
	struct vring_used *used;
	uint16_t published;
	const char *fault;
};

/* One request: buffers that the device may read, then buffers that it may write. */
struct devq_chain {
	uint16_t head;
	struct iov_cursor readable, writable;
	size_t readable_bytes, writable_bytes;
	struct iovec iov[DEVQ_SIZE_MAX];
};

/* Besides its entries, each ring has three 16-bit words: flags, an index and an event index. */
static inline size_t devq_avail_bytes(const struct devq *queue)
{
	return (3 + (size_t)queue->state.size) * sizeof(uint16_t);
}

static inline size_t devq_used_bytes(const struct devq *queue)
{
	return 3 * sizeof(uint16_t) + queue->state.size * sizeof(struct vring_used_elem);
}

/* Checks the size and addresses in `state`. If they are bad, sets `fault` and returns false. */
bool devq_open(struct devq *queue, const struct ram *ram);
bool devq_pop(struct devq *queue, struct devq_chain *chain);
/* Undoes the last pop, whose chain must not have been pushed. */
void devq_unpop(struct devq *queue);
/* Records the first written_bytes of the writable buffers as dirty. Call it after writing them. */
void devq_record_written(const struct devq *queue, const struct devq_chain *chain, size_t written_bytes);
/* Completes a request, and records its first written_bytes as dirty. */
void devq_push(struct devq *queue, const struct devq_chain *chain, size_t written_bytes);
/* Undoes the last `count` requests, which have been popped and pushed but not yet published. */
void devq_rewind(struct devq *queue, uint16_t count);
/* Makes the pushed requests visible to the guest. Returns whether the guest wants an interrupt. */
bool devq_publish(struct devq *queue);

/*
 * Fills `out`, which has room for DEVQ_SIZE_MAX iovecs, with up to `len` bytes of `buffers` from `off` on.
 * Returns the number of iovecs.
 */
int devq_slice(const struct iov_cursor *buffers, size_t off, size_t len, struct iovec *out);
