/*
 * Plays the guest's driver for one of blkvm's virtio devices, with no KVM: it writes registers and rings,
 * and turns the device's loop. For tests and fuzzers, on one thread.
 */
#pragma once

#include "vmm-shim/devices/virtio.h"

#define PUPPET_RAM_BYTES (16 * MIB)
#define PUPPET_RINGS_ADDR (64 * KIB)
#define PUPPET_RING_BYTES (16 * KIB)
#define PUPPET_BUFFERS_END (8 * MIB) /* the memory above is the test's own */

struct puppet_queue {
	struct vring ring;
	uint16_t next_desc, next_used;
};

struct puppet {
	struct loop *loop;
	struct ram ram;
	struct virtio *device; /* the test makes it */
	struct puppet_queue queues[VIRTIO_QUEUES_MAX];
	uint64_t next_buffer;
};

/* A buffer of a chain. */
struct puppet_part {
	const void *data; /* copied into guest memory; NULL makes a buffer for the device to write */
	uint32_t len;
};

struct puppet_used {
	uint32_t len;
	uint8_t *data; /* of the chain's first buffer; the others follow it */
};

void puppet_init(struct puppet *puppet);
void puppet_destroy(struct puppet *puppet);
uint32_t puppet_read(const struct puppet *puppet, unsigned offset);
/* As a vCPU's store: it returns when the device has dealt with it. */
void puppet_write(struct puppet *puppet, unsigned offset, uint32_t value);
/* All of a driver's set-up but the last step, which puppet_start takes. */
void puppet_prepare(struct puppet *puppet, uint64_t features, uint16_t queue_size);
void puppet_start(struct puppet *puppet);
bool puppet_is_broken(const struct puppet *puppet);
/* Whether the device has interrupted since the last call. */
bool puppet_was_interrupted(const struct puppet *puppet);

/* Offers a chain without a kick. Returns its first descriptor, for the test to spoil. */
struct vring_desc *puppet_offer(struct puppet *puppet, unsigned queue, const struct puppet_part *parts,
				size_t count);
/* Turns the loop afterwards. */
void puppet_kick(struct puppet *puppet, unsigned queue);
void puppet_turn(struct puppet *puppet);
bool puppet_take(struct puppet *puppet, unsigned queue, struct puppet_used *used);

#define PUPPET_OFFER(puppet, queue, ...)                                   \
	puppet_offer(puppet, queue, (struct puppet_part[]){ __VA_ARGS__ }, \
		     ARRAY_LEN(((struct puppet_part[]){ __VA_ARGS__ })))
