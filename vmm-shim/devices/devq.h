/*
 * A split virtqueue, as the shim's own devices see it, on the loop's thread. Everything in it is the
 * guest's claim: a bad one sets `fault`, after which the queue yields nothing until it is opened again.
 */
#pragma once

#include <linux/virtio_ring.h>

#include "base/iov.h"
#include "vmm-shim/kvm/ram.h"

enum {
	DEVQ_SIZE_MAX = 256
};

/* Plain data, with no pointer: all there is to know about a queue. */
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

/* Each ring has flags, an index and an event word beside its entries. */
static inline size_t devq_avail_bytes(const struct devq *queue)
{
	return (3 + (size_t)queue->state.size) * sizeof(uint16_t);
}

static inline size_t devq_used_bytes(const struct devq *queue)
{
	return 3 * sizeof(uint16_t) + queue->state.size * sizeof(struct vring_used_elem);
}

/* Checks the size and addresses in `state`. Returns false, with a fault, if they are bad. */
bool devq_open(struct devq *queue, const struct ram *ram);
bool devq_pop(struct devq *queue, struct devq_chain *chain);
/* Takes back the last pop, which must not have been pushed. */
void devq_unpop(struct devq *queue);
/* Every write of a device to guest memory ends here, with the count of bytes written. */
void devq_push(struct devq *queue, const struct devq_chain *chain, size_t written_bytes);
/* Takes back the last count chains, each popped and pushed but not yet published. */
void devq_rewind(struct devq *queue, uint16_t count);
/* Shows the guest what was pushed. Returns whether it wants an interrupt. */
bool devq_publish(struct devq *queue);

/* Describes at most len bytes from off in out, which has room for DEVQ_SIZE_MAX. Returns how many it used. */
int devq_slice(const struct iov_cursor *buffers, size_t off, size_t len, struct iovec *out);
