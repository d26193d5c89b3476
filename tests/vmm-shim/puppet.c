#include "tests/vmm-shim/puppet.h"

#include <string.h>
#include <sys/eventfd.h>

#include "base/check.h"
#include "base/fiber.h"

#define BUFFERS_ADDR MIB

void puppet_init(struct puppet *puppet)
{
	*puppet = (struct puppet){ .next_buffer = BUFFERS_ADDR };
	ASSERT(loop_new(&puppet->loop, NULL) == 0 && ram_init(&puppet->ram, PUPPET_RAM_BYTES, NULL) == 0);
}

void puppet_destroy(struct puppet *puppet)
{
	if (puppet->device)
		virtio_free(puppet->device);
	loop_free(puppet->loop);
	ram_destroy(&puppet->ram);
}

uint32_t puppet_read(const struct puppet *puppet, unsigned offset)
{
	return puppet->device->page[offset / sizeof(uint32_t)];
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

void puppet_write(struct puppet *puppet, unsigned offset, uint32_t value)
{
	struct store store = { puppet->device, offset, value, false };

	/* Only a disk ever waits, and a fiber would slow the fuzzers. */
	if (puppet->device->kind->id == VIRTIO_ID_BLOCK)
		fiber_start(puppet->loop, run_store, &store);
	else
		run_store(&store);
	while (!store.done)
		loop_turn(puppet->loop, NS_PER_MS);
}

static void prepare_queue(struct puppet *puppet, unsigned index, uint16_t size)
{
	uint32_t desc = PUPPET_RINGS_ADDR + index * PUPPET_RING_BYTES, avail = desc + 4 * KIB,
		 used = desc + 8 * KIB;
	uint8_t *base = puppet->ram.base;

	memset(base + desc, 0, PUPPET_RING_BYTES);
	puppet->queues[index] =
		(struct puppet_queue){ .ring = { size, (void *)(base + desc), (void *)(base + avail),
						 (void *)(base + used) } };
	puppet_write(puppet, VIRTIO_MMIO_QUEUE_SEL, index);
	puppet_write(puppet, VIRTIO_MMIO_QUEUE_NUM, size);
	puppet_write(puppet, VIRTIO_MMIO_QUEUE_DESC_LOW, desc);
	puppet_write(puppet, VIRTIO_MMIO_QUEUE_AVAIL_LOW, avail);
	puppet_write(puppet, VIRTIO_MMIO_QUEUE_USED_LOW, used);
	puppet_write(puppet, VIRTIO_MMIO_QUEUE_READY, 1);
}

void puppet_prepare(struct puppet *puppet, uint64_t features, uint16_t queue_size)
{
	features |= FEATURE(VIRTIO_F_VERSION_1);
	puppet_write(puppet, VIRTIO_MMIO_STATUS, 0);
	puppet_write(puppet, VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER);
	for (unsigned half = 0; half < 2; half++) {
		puppet_write(puppet, VIRTIO_MMIO_DRIVER_FEATURES_SEL, half);
		puppet_write(puppet, VIRTIO_MMIO_DRIVER_FEATURES, features >> (32 * half));
	}
	puppet_write(puppet, VIRTIO_MMIO_STATUS,
		     puppet_read(puppet, VIRTIO_MMIO_STATUS) | VIRTIO_CONFIG_S_FEATURES_OK);
	for (unsigned i = 0; i < puppet->device->queue_count; i++)
		prepare_queue(puppet, i, queue_size);
}

void puppet_start(struct puppet *puppet)
{
	puppet_write(puppet, VIRTIO_MMIO_STATUS,
		     puppet_read(puppet, VIRTIO_MMIO_STATUS) | VIRTIO_CONFIG_S_DRIVER_OK);
	puppet_turn(puppet);
}

bool puppet_is_broken(const struct puppet *puppet)
{
	return puppet_read(puppet, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET;
}

bool puppet_was_interrupted(const struct puppet *puppet)
{
	eventfd_t count;

	return eventfd_read(puppet->device->irq_fd, &count) == 0;
}

struct vring_desc *puppet_offer(struct puppet *puppet, unsigned queue, const struct puppet_part *parts,
				size_t count)
{
	struct puppet_queue *own = &puppet->queues[queue];
	struct vring *ring = &own->ring;
	uint16_t head = own->next_desc;

	if (puppet->next_buffer > PUPPET_BUFFERS_END - MIB)
		puppet->next_buffer = BUFFERS_ADDR;
	for (size_t i = 0; i < count; i++) {
		struct vring_desc *desc = &ring->desc[own->next_desc];

		own->next_desc = (own->next_desc + 1) % ring->num;
		*desc = (struct vring_desc){ puppet->next_buffer, parts[i].len,
					     (parts[i].data ? 0 : VRING_DESC_F_WRITE) |
						     (i + 1 < count ? VRING_DESC_F_NEXT : 0),
					     own->next_desc };
		if (parts[i].data)
			memcpy(puppet->ram.base + puppet->next_buffer, parts[i].data, parts[i].len);
		puppet->next_buffer += parts[i].len;
	}
	puppet->next_buffer = roundup(puppet->next_buffer, 8);
	ring->avail->ring[ring->avail->idx % ring->num] = head;
	__atomic_add_fetch(&ring->avail->idx, 1, __ATOMIC_SEQ_CST);
	return &ring->desc[head];
}

void puppet_turn(struct puppet *puppet)
{
	loop_turn(puppet->loop, 0);
	loop_turn(puppet->loop, 0);
}

void puppet_kick(struct puppet *puppet, unsigned queue)
{
	puppet_write(puppet, VIRTIO_MMIO_QUEUE_NOTIFY, queue);
	puppet_turn(puppet);
}

bool puppet_take(struct puppet *puppet, unsigned queue, struct puppet_used *used)
{
	struct puppet_queue *own = &puppet->queues[queue];
	struct vring_used_elem entry;

	puppet_turn(puppet);
	if (__atomic_load_n(&own->ring.used->idx, __ATOMIC_ACQUIRE) == own->next_used)
		return false;
	entry = own->ring.used->ring[own->next_used++ % own->ring.num];
	*used = (struct puppet_used){ entry.len, puppet->ram.base + own->ring.desc[entry.id].addr };
	return true;
}
