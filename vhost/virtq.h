/*
 * The device's side of a split virtqueue, which belongs to the loop's thread. The guest may change the ring
 * at any time, so each value is copied once and the copy is checked.
 */
#pragma once

#include "vhost/memory.h"
#include "vhost/server.h"

struct virtq {
	struct vring vring;    /* points into `memory` */
	struct memory *memory; /* a reference, or NULL while the ring is unmapped */
	struct mapping *log;   /* the dirty log, if writes to the used ring are logged */
	uint64_t used_guest_address;
	bool event_index;
	uint16_t next_avail, known_avail;   /* entries between these are known to be available */
	uint16_t next_used, published_used; /* published_used is what the guest sees as used.idx */
};

enum {
	/*
	 * The buffers that are listed on the stack, in 16 KiB. It is far more than the seg_max that we offer.
	 */
	CHAIN_USUAL_MAX = 1024,
	/*
	 * A driver without SEG_MAX may fill the largest ring with one chain, and each boundary between memory
	 * regions may split a buffer in two.
	 */
	CHAIN_LONG_MAX = VHOST_RING_SIZE_MAX + MEMORY_REGIONS_MAX,
};

/* The buffers of one request: first those that the device reads, then those that it writes. */
struct chain {
	struct iovec *iov; /* the caller sets iov and capacity */
	uint32_t capacity;
	uint32_t readable_count, count;
	uint64_t readable_bytes, writable_bytes;
};

/* Locates the ring in guest memory. Returns -EFAULT, and changes nothing, if the ring is outside it. */
int virtq_map(struct virtq *virtq, struct memory *memory, const struct vhost_ring_addresses *addresses,
	      uint32_t size, struct err *err);
void virtq_unmap(struct virtq *virtq);
uint16_t virtq_read_used_index(const struct virtq *virtq);
uint16_t virtq_read_avail_index(const struct virtq *virtq);

/*
 * Returns 1 with the next request's head descriptor, 0 if the ring is empty, or a negative errno. The caller
 * consumes the request by raising next_avail.
 */
int virtq_peek(struct virtq *virtq, uint16_t *head, struct err *err);
/*
 * Lists a request's buffers in chain. Returns -EFAULT for an address outside guest memory, -E2BIG if the
 * chain exceeds its capacity, and -EINVAL if it is malformed.
 */
int virtq_walk(const struct virtq *virtq, uint16_t head, struct chain *chain, struct err *err);

void virtq_push(struct virtq *virtq, uint16_t head, uint32_t written_bytes);
/* Shows the guest the requests that were pushed. Returns whether it wants an interrupt. */
bool virtq_publish(struct virtq *virtq);

void virtq_refuse_kicks(struct virtq *virtq);
/* Turns kicks on again. Returns whether a request is already waiting, for which no kick may come. */
bool virtq_ask_for_kicks(struct virtq *virtq);
