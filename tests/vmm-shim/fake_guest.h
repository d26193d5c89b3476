/*
 * A fake guest driver for one of blkvm's virtio devices, for tests and fuzzers. It needs no KVM: it writes
 * the registers and rings and runs the device's loop, all on one thread.
 */
#pragma once

#include "vmm-shim/devices/virtio.h"

#define FAKE_GUEST_RAM_BYTES (16 * MIB)
#define FAKE_GUEST_RINGS_ADDR (64 * KIB)
#define FAKE_GUEST_RING_BYTES (16 * KIB)
#define FAKE_GUEST_BUFFERS_END (8 * MIB) /* the memory above is the test's own */

struct fake_guest_queue {
	struct vring ring;
	uint16_t next_desc, next_used;
};

struct fake_guest {
	struct loop *loop;
	struct ram ram;
	struct virtio *device; /* the test creates the device */
	struct fake_guest_queue queues[VIRTIO_QUEUES_MAX];
	uint64_t next_buffer;
};

/* A buffer of a chain. */
struct fake_guest_part {
	const void *data; /* copied into guest memory; NULL makes a buffer for the device to write */
	uint32_t len;
};

struct fake_guest_used {
	uint32_t len;
	uint8_t *data; /* of the chain's first buffer; the others follow it */
};

void fake_guest_init(struct fake_guest *guest);
void fake_guest_destroy(struct fake_guest *guest);
uint32_t fake_guest_read(const struct fake_guest *guest, unsigned offset);
/* Writes a register as a vCPU would, and returns when the device has handled the write. */
void fake_guest_write(struct fake_guest *guest, unsigned offset, uint32_t value);
/* Does all of a driver's set-up except the last step, which is fake_guest_start. */
void fake_guest_prepare(struct fake_guest *guest, uint64_t features, uint16_t queue_size);
void fake_guest_start(struct fake_guest *guest);
bool fake_guest_is_broken(const struct fake_guest *guest);
/* Whether the device has interrupted since the last call. */
bool fake_guest_was_interrupted(const struct fake_guest *guest);

/* Offers a chain without a kick. Returns its first descriptor, which the test may corrupt. */
struct vring_desc *fake_guest_offer(struct fake_guest *guest, unsigned queue,
				    const struct fake_guest_part *parts, size_t count);
/* Kicks the queue, and then turns the loop. */
void fake_guest_kick(struct fake_guest *guest, unsigned queue);
void fake_guest_turn(struct fake_guest *guest);
bool fake_guest_take(struct fake_guest *guest, unsigned queue, struct fake_guest_used *used);

#define FAKE_GUEST_OFFER(guest, queue, ...)                                       \
	fake_guest_offer(guest, queue, (struct fake_guest_part[]){ __VA_ARGS__ }, \
			 ARRAY_LEN(((struct fake_guest_part[]){ __VA_ARGS__ })))
