/* Lays out the rings and buffers in a small guest memory, and calls the device directly. */
#include "tests/vmm-shim/fake_guest.h"

#include <string.h>
#include <sys/eventfd.h>

#include "base/check.h"
#include "base/fiber.h"
#include "vmm-shim/devices/proxy.h"

#define BUFFERS_ADDR MIB

void fake_guest_init(struct fake_guest *guest)
{
	*guest = (struct fake_guest){ .next_buffer = BUFFERS_ADDR };
	ASSERT(loop_new(&guest->loop, NULL) == 0 && ram_init(&guest->ram, FAKE_GUEST_RAM_BYTES, NULL) == 0);
}

void fake_guest_destroy(struct fake_guest *guest)
{
	if (guest->device)
		virtio_free(guest->device);
	loop_free(guest->loop);
	ram_destroy(&guest->ram);
}

uint32_t fake_guest_read(const struct fake_guest *guest, unsigned offset)
{
	return guest->device->page[offset / sizeof(uint32_t)];
}

struct store {
	struct virtio *device;
	unsigned offset;
	uint32_t value;
	bool done;
};

static void run_store(void *arg)
{
	struct store *store = arg;

	virtio_write(store->device, store->offset, store->value);
	store->done = true;
}

void fake_guest_write(struct fake_guest *guest, unsigned offset, uint32_t value)
{
	struct store store = { guest->device, offset, value, false };

	/* Only a disk and a proxy ever wait, and a fiber would slow the fuzzers. */
	if (guest->device->kind->id == VIRTIO_ID_BLOCK || virtio_is_proxy(guest->device))
		fiber_start(guest->loop, run_store, &store);
	else
		run_store(&store);
	while (!store.done)
		loop_turn(guest->loop, NS_PER_MS);
}

static void prepare_queue(struct fake_guest *guest, unsigned index, uint16_t size)
{
	uint32_t desc = FAKE_GUEST_RINGS_ADDR + index * FAKE_GUEST_RING_BYTES, avail = desc + 4 * KIB,
		 used = desc + 8 * KIB;
	uint8_t *base = guest->ram.base;

	memset(base + desc, 0, FAKE_GUEST_RING_BYTES);
	guest->queues[index] =
		(struct fake_guest_queue){ .ring = { size, (void *)(base + desc), (void *)(base + avail),
						     (void *)(base + used) } };
	fake_guest_write(guest, VIRTIO_MMIO_QUEUE_SEL, index);
	fake_guest_write(guest, VIRTIO_MMIO_QUEUE_NUM, size);
	fake_guest_write(guest, VIRTIO_MMIO_QUEUE_DESC_LOW, desc);
	fake_guest_write(guest, VIRTIO_MMIO_QUEUE_AVAIL_LOW, avail);
	fake_guest_write(guest, VIRTIO_MMIO_QUEUE_USED_LOW, used);
	fake_guest_write(guest, VIRTIO_MMIO_QUEUE_READY, 1);
}

void fake_guest_prepare(struct fake_guest *guest, uint64_t features, uint16_t queue_size)
{
	features |= FEATURE(VIRTIO_F_VERSION_1);
	fake_guest_write(guest, VIRTIO_MMIO_STATUS, 0);
	fake_guest_write(guest, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER);
	for (unsigned half = 0; half < 2; half++) {
		fake_guest_write(guest, VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
		fake_guest_write(guest, VIRTIO_MMIO_DRIVER_FEATURES, features >> (32 * half));
	}
	fake_guest_write(guest, VIRTIO_MMIO_STATUS,
			 fake_guest_read(guest, VIRTIO_MMIO_STATUS) | VIRTIO_CONFIG_S_FEATURES_OK);
	for (unsigned i = 0; i < guest->device->queue_count; i++)
		prepare_queue(guest, i, queue_size);
}

void fake_guest_start(struct fake_guest *guest)
{
	fake_guest_write(guest, VIRTIO_MMIO_STATUS,
			 fake_guest_read(guest, VIRTIO_MMIO_STATUS) | VIRTIO_CONFIG_S_DRIVER_OK);
	fake_guest_turn(guest);
}

bool fake_guest_is_broken(const struct fake_guest *guest)
{
	return fake_guest_read(guest, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET;
}

bool fake_guest_was_interrupted(const struct fake_guest *guest)
{
	eventfd_t count;

	return eventfd_read(guest->device->irq_fd, &count) == 0;
}

struct vring_desc *fake_guest_offer(struct fake_guest *guest, unsigned queue,
				    const struct fake_guest_part *parts, size_t count)
{
	struct fake_guest_queue *own = &guest->queues[queue];
	struct vring *ring = &own->ring;
	uint16_t head = own->next_desc;

	if (guest->next_buffer > FAKE_GUEST_BUFFERS_END - MIB)
		guest->next_buffer = BUFFERS_ADDR;
	for (size_t i = 0; i < count; i++) {
		struct vring_desc *desc = &ring->desc[own->next_desc];

		own->next_desc = (own->next_desc + 1) % ring->num;
		*desc = (struct vring_desc){ guest->next_buffer, parts[i].len,
					     (parts[i].data ? 0 : VRING_DESC_F_WRITE) |
						     (i + 1 < count ? VRING_DESC_F_NEXT : 0),
					     own->next_desc };
		if (parts[i].data)
			memcpy(guest->ram.base + guest->next_buffer, parts[i].data, parts[i].len);
		guest->next_buffer += parts[i].len;
	}
	guest->next_buffer = roundup(guest->next_buffer, 8);
	ring->avail->ring[ring->avail->idx % ring->num] = head;
	__atomic_add_fetch(&ring->avail->idx, 1, __ATOMIC_SEQ_CST);
	return &ring->desc[head];
}

void fake_guest_turn(struct fake_guest *guest)
{
	loop_turn(guest->loop, 0);
	loop_turn(guest->loop, 0);
}

void fake_guest_kick(struct fake_guest *guest, unsigned queue)
{
	fake_guest_write(guest, VIRTIO_MMIO_QUEUE_NOTIFY, queue);
	fake_guest_turn(guest);
}

bool fake_guest_take(struct fake_guest *guest, unsigned queue, struct fake_guest_used *used)
{
	struct fake_guest_queue *own = &guest->queues[queue];
	struct vring_used_elem entry;

	fake_guest_turn(guest);
	if (__atomic_load_n(&own->ring.used->idx, __ATOMIC_ACQUIRE) == own->next_used)
		return false;
	entry = own->ring.used->ring[own->next_used++ % own->ring.num];
	*used = (struct fake_guest_used){ entry.len, guest->ram.base + own->ring.desc[entry.id].addr };
	return true;
}
