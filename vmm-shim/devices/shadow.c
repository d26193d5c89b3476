/* Copies ring entries between the guest's rings and the shadows whenever either side signals. */
#include "vmm-shim/devices/shadow.h"

#include <string.h>
#include <sys/eventfd.h>

#include "base/mem.h"
#include "vmm-shim/kvm/layout.h"

#define REGION_ADDR (UINT64_C(1) << 46) /* the shadows' guest address, far above any guest's memory */
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)

enum {
	USED_OFFSET = 1024, /* each queue has a page, with the available ring first */
	/* Bounds the work for one indirect table, whose length the guest chooses. */
	TABLE_ENTRIES_MAX = 1024,
};

struct shadow_queue {
	struct shadow *shadow;
	const struct devq *real;
	struct vring_avail *avail;
	struct vring_used *used;
	uint16_t next_avail, next_used;
	struct watch guest_kick;
};

struct shadow {
	struct virtio *device;
	struct shared_file rings;
	int kick_fd;
	struct watch call;
	struct shadow_queue queues[VIRTIO_QUEUES_MAX];
};

/*
 * A buffer outside guest memory is skipped, for the back end to refuse. A guest that changes a request after
 * we have read it harms only itself.
 */
static const void *load_buffer(const struct ram *ram, uint64_t guest_addr, uint64_t len)
{
	const void *start = ram_at(ram, guest_addr, len);

	if (start)
		ram_load(ram, start, len);
	return start;
}

static void load_descriptor(const struct ram *ram, struct vring_desc desc)
{
	const uint8_t *table = load_buffer(ram, desc.addr, desc.len);
	size_t count = table && (desc.flags & VRING_DESC_F_INDIRECT) ? desc.len / sizeof(desc) : 0;

	for (size_t i = 0; i < MIN(count, TABLE_ENTRIES_MAX); i++) {
		memcpy(&desc, table + i * sizeof(desc), sizeof(desc));
		__atomic_signal_fence(__ATOMIC_SEQ_CST);
		load_buffer(ram, desc.addr, desc.len);
	}
}

static void load_request(const struct devq *real, uint16_t index)
{
	for (uint32_t steps = 0; steps < real->state.size && index < real->state.size; steps++) {
		struct vring_desc desc = *(volatile struct vring_desc *)&real->desc[index];

		load_descriptor(real->ram, desc);
		if (!(desc.flags & VRING_DESC_F_NEXT))
			return;
		index = desc.next;
	}
}

static void pass_requests(struct shadow_queue *queue)
{
	const struct devq *real = queue->real;
	uint32_t size = real->state.size;
	uint16_t *kick_at = (uint16_t *)&real->used->ring[size];
	uint16_t offered = LOAD(real->avail->idx);

	for (uint32_t i = 0; i < size && queue->next_avail != offered; i++, queue->next_avail++) {
		uint16_t head = LOAD(real->avail->ring[queue->next_avail % size]);

		load_request(real, head);
		queue->avail->ring[queue->next_avail % size] = head;
	}
	queue->next_avail = offered;
	STORE(queue->avail->idx, offered);
	eventfd_write(queue->shadow->kick_fd, 1);
	/*
	 * Ask for a kick with the next request, by flag and by event index. That request may have come
	 * already, and then we kick ourselves.
	 */
	STORE(real->used->flags, 0);
	STORE(*kick_at, offered);
	if (LOAD(real->avail->idx) != offered)
		eventfd_write(queue->guest_kick.fd, 1);
}

static void guest_kicked(struct watch *watch, uint32_t events)
{
	(void)events;
	pass_requests(container_of(watch, struct shadow_queue, guest_kick));
}

static bool pass_answers(struct shadow_queue *queue)
{
	const struct devq *real = queue->real;
	uint16_t finished = LOAD(queue->used->idx);

	if (queue->next_used == finished)
		return false;
	for (; queue->next_used != finished; queue->next_used++) {
		uint32_t place = queue->next_used % real->state.size;

		real->used->ring[place] = queue->used->ring[place];
	}
	STORE(real->used->idx, finished);
	return true;
}

static void pass_all_answers(struct shadow *shadow)
{
	bool any = false;

	for (unsigned i = 0; i < shadow->device->queue_count; i++)
		any |= shadow->queues[i].real && pass_answers(&shadow->queues[i]);
	if (any)
		eventfd_write(shadow->device->irq_fd, 1);
}

static void back_end_called(struct watch *watch, uint32_t events)
{
	(void)events;
	pass_all_answers(container_of(watch, struct shadow, call));
}

/* The eventfds are watched edge-triggered. Each write is an edge, so we never need to read them. */
static int add_queue(struct shadow *shadow, unsigned index)
{
	struct virtio *device = shadow->device;
	const struct devq *real = &device->queues[index];
	struct shadow_queue *queue = &shadow->queues[index];
	uint8_t *page = shadow->rings.base + index * GUEST_PAGE_BYTES;
	uint16_t position = LOAD(real->used->idx);

	ram_load(real->ram, real->desc, real->state.size * sizeof(*real->desc));
	*queue = (struct shadow_queue){ .shadow = shadow,
					.real = real,
					.avail = (struct vring_avail *)page,
					.used = (struct vring_used *)(page + USED_OFFSET),
					.next_avail = position,
					.next_used = position,
					.guest_kick.ready = guest_kicked };
	queue->avail->idx = queue->used->idx = position;
	eventfd_write(device->kicks[index].fd, 1);
	return watch_start(device->loop, &queue->guest_kick, device->kicks[index].fd, EPOLLIN | EPOLLET);
}

static int open_all(struct shadow *shadow, struct err *err)
{
	struct virtio *device = shadow->device;
	int rc =
		shared_file_make(&shadow->rings, "shadow-rings", device->queue_count * GUEST_PAGE_BYTES, err);

	if (rc < 0)
		return rc;
	if (shadow->kick_fd < 0 || shadow->call.fd < 0)
		rc = -EMFILE;
	else
		rc = watch_start(device->loop, &shadow->call, shadow->call.fd, EPOLLIN | EPOLLET);
	for (unsigned i = 0; rc == 0 && i < device->queue_count; i++) {
		if (device->queues[i].desc)
			rc = add_queue(shadow, i);
	}
	return rc < 0 ? err_set(err, rc, "cannot make and watch the eventfds of its shadow rings") : 0;
}

int shadow_new(struct virtio *device, struct shadow **out, struct err *err)
{
	struct shadow *shadow = NEW(struct shadow);
	int rc;

	shadow->device = device;
	shadow->kick_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	shadow->call =
		(struct watch){ .ready = back_end_called, .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
	rc = open_all(shadow, err);
	if (rc < 0)
		shadow_free(shadow);
	else
		*out = shadow;
	return rc;
}

void shadow_free(struct shadow *shadow)
{
	if (!shadow)
		return;
	pass_all_answers(shadow);
	for (unsigned i = 0; i < shadow->device->queue_count; i++)
		watch_stop(shadow->device->loop, &shadow->queues[i].guest_kick);
	watch_stop(shadow->device->loop, &shadow->call);
	cleanup_close(&shadow->call.fd);
	cleanup_close(&shadow->kick_fd);
	shared_file_free(&shadow->rings);
	free(shadow);
}

struct vhost_front_region shadow_region(const struct shadow *shadow)
{
	return (struct vhost_front_region){ .region = { .guest_address = REGION_ADDR,
							.size_bytes = shadow->rings.size_bytes,
							.front_address = (uintptr_t)shadow->rings.base },
					    .fd = shadow->rings.fd };
}

void shadow_redirect(const struct shadow *shadow, struct vhost_front_ring *ring)
{
	const struct shadow_queue *queue = &shadow->queues[ring->addresses.index];

	ring->addresses.avail = (uintptr_t)queue->avail;
	ring->addresses.used = (uintptr_t)queue->used;
	ring->addresses.used_guest_address =
		REGION_ADDR + (uint64_t)((uint8_t *)queue->used - shadow->rings.base);
	ring->base = LOAD(queue->used->idx);
	ring->kick_fd = shadow->kick_fd;
	ring->call_fd = shadow->call.fd;
}
