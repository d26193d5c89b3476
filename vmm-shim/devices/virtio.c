/* The register file and status handshake of virtio-mmio version 2. */
#include "vmm-shim/devices/virtio.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/mem.h"
#include "vmm-shim/kvm/layout.h"

enum {
	MAGIC = 0x74726976,  /* "virt" */
	VENDOR = 0x646b6c62, /* "blkd" */
	MODERN_VERSION = 2,
	FAULTS_LOGGED_MAX = 10, /* so that a guest cannot fill the host's log */
};

static struct devq_state *selected_queue(struct virtio *device)
{
	uint32_t index = device->state.queue_select;

	return index < device->queue_count ? &device->queues[index].state : NULL;
}

static void show(struct virtio *device, unsigned offset, uint32_t value)
{
	__atomic_store_n(&device->page[offset / sizeof(uint32_t)], value, __ATOMIC_RELEASE);
}

static void show_registers(struct virtio *device)
{
	const struct virtio_state *state = &device->state;
	const struct devq_state *queue = selected_queue(device);

	show(device, VIRTIO_MMIO_DEVICE_FEATURES,
	     state->device_select < 2 ? (uint32_t)(device->features >> (32 * state->device_select)) : 0);
	show(device, VIRTIO_MMIO_QUEUE_NUM_MAX, queue ? DEVQ_SIZE_MAX : 0);
	show(device, VIRTIO_MMIO_QUEUE_READY, queue && queue->ready);
	show(device, VIRTIO_MMIO_STATUS, state->status);
	show(device, VIRTIO_MMIO_CONFIG_GENERATION, state->config_generation);
	show(device, VIRTIO_MMIO_INTERRUPT_STATUS,
	     VIRTIO_MMIO_INT_VRING | (state->config_changed ? VIRTIO_MMIO_INT_CONFIG : 0));
}

void virtio_set_config(struct virtio *device, const void *config, size_t len)
{
	ASSERT(len <= VIRTIO_CONFIG_BYTES);
	memcpy((uint8_t *)device->page + VIRTIO_MMIO_CONFIG, config, len);
	device->state.config_generation++;
	show_registers(device);
}

void virtio_announce_config(struct virtio *device)
{
	if (!(device->state.status & VIRTIO_CONFIG_S_DRIVER))
		return;
	device->state.config_changed = true;
	show_registers(device);
	eventfd_write(device->irq_fd, 1);
}

void virtio_ask_for_reset(struct virtio *device)
{
	device->state.status |= VIRTIO_CONFIG_S_NEEDS_RESET;
	show_registers(device);
	virtio_announce_config(device);
}

void virtio_fail(struct virtio *device, const char *fault)
{
	if (device->state.status & VIRTIO_CONFIG_S_NEEDS_RESET)
		return;
	if (device->faults < FAULTS_LOGGED_MAX) {
		device->faults++;
		diag_warn("the guest's %s device is stopped until it is reset: %s", device->kind->name,
			  fault);
	}
	virtio_ask_for_reset(device);
}

bool virtio_pop(struct virtio *device, unsigned queue, struct devq_chain *chain)
{
	if (!virtio_is_running(device) || device->held)
		return false;
	if (devq_pop(&device->queues[queue], chain))
		return true;
	if (device->queues[queue].fault)
		virtio_fail(device, device->queues[queue].fault);
	return false;
}

void virtio_publish(struct virtio *device)
{
	bool wanted = false;

	for (unsigned i = 0; i < device->queue_count; i++)
		wanted |= devq_publish(&device->queues[i]);
	if (wanted)
		eventfd_write(device->irq_fd, 1);
}

static void kick_all(struct virtio *device)
{
	for (unsigned i = 0; i < device->queue_count; i++)
		eventfd_write(device->kicks[i].fd, 1);
}

static void start(struct virtio *device)
{
	if (!(device->state.status & VIRTIO_CONFIG_S_FEATURES_OK)) {
		virtio_fail(device, "the driver started without agreeing on features");
		return;
	}
	for (unsigned i = 0; i < device->queue_count; i++) {
		struct devq *queue = &device->queues[i];

		if (queue->state.ready && !devq_open(queue, device->ram)) {
			virtio_fail(device, queue->fault);
			return;
		}
	}
	device->started = true;
	if (device->kind->start)
		device->kind->start(device);
	/* A driver may fill its queues and kick before it says that it is ready. */
	kick_all(device);
}

void virtio_hold(struct virtio *device, bool held)
{
	device->held = held;
	if (device->kind->hold)
		device->kind->hold(device, held);
	if (!held)
		kick_all(device);
}

void virtio_save(const struct virtio *device, struct virtio_saved *saved)
{
	*saved = (struct virtio_saved){ .id = device->kind->id,
					.features = device->features,
					.started = device->started,
					.state = device->state,
					.queue_count = device->queue_count };
	memcpy(saved->config, (const uint8_t *)device->page + VIRTIO_MMIO_CONFIG, sizeof(saved->config));
	for (unsigned i = 0; i < device->queue_count; i++) {
		const struct devq *queue = &device->queues[i];

		saved->queues[i] = queue->state;
		if (queue->desc)
			ram_record_written(device->ram, queue->used, devq_used_bytes(queue));
	}
}

void virtio_load(struct virtio *device, const struct virtio_saved *saved)
{
	device->features = saved->features;
	device->state = saved->state;
	for (unsigned i = 0; i < device->queue_count; i++)
		device->queues[i].state = saved->queues[i];
	if (saved->started)
		start(device);
}

int virtio_restore(struct virtio *device, const struct virtio_saved *saved, struct err *err)
{
	if (saved->id != device->kind->id || saved->queue_count != device->queue_count ||
	    (saved->features & ~device->features))
		return err_set(err, -ENOTSUP, "the %s device lacks features or queues that the saved one had",
			       device->kind->name);
	virtio_load(device, saved);
	if (device->kind->restored)
		device->kind->restored(device, saved);
	show_registers(device);
	/* An interrupt may have been pending when the state was saved. A spurious one is harmless. */
	eventfd_write(device->irq_fd, 1);
	return 0;
}

static void reset(struct virtio *device)
{
	bool was_started = device->started;

	device->started = false;
	if (was_started && device->kind->stop)
		device->kind->stop(device);
	device->state = (struct virtio_state){ .config_generation = device->state.config_generation };
	memset(device->queues, 0, sizeof(device->queues));
}

static void write_status(struct virtio *device, uint32_t value)
{
	struct virtio_state *state = &device->state;
	uint32_t added = value & ~state->status & UINT8_MAX & ~(uint32_t)VIRTIO_CONFIG_S_NEEDS_RESET;

	if (value == 0) {
		reset(device);
		return;
	}
	if ((state->driver_features & ~device->features) || !virtio_has(device, VIRTIO_F_VERSION_1))
		added &= ~(uint32_t)VIRTIO_CONFIG_S_FEATURES_OK;
	state->status |= added;
	if (added & VIRTIO_CONFIG_S_DRIVER_OK)
		start(device);
}

static void set_half(uint64_t *whole, bool high, uint32_t value)
{
	*whole = high ? (*whole & UINT32_MAX) | (uint64_t)value << 32 : (*whole >> 32 << 32) | value;
}

static void write_queue(struct virtio *device, uint64_t offset, uint32_t value)
{
	struct devq_state *queue = selected_queue(device);

	/* Queues are checked when the device starts, so they must not change after that. */
	if (!queue || (device->state.status & VIRTIO_CONFIG_S_DRIVER_OK))
		return;
	switch (offset) {
	case VIRTIO_MMIO_QUEUE_NUM:
		queue->size = value;
		break;
	case VIRTIO_MMIO_QUEUE_READY:
		queue->ready = value == 1;
		break;
	case VIRTIO_MMIO_QUEUE_DESC_LOW:
	case VIRTIO_MMIO_QUEUE_DESC_HIGH:
		set_half(&queue->desc_addr, offset == VIRTIO_MMIO_QUEUE_DESC_HIGH, value);
		break;
	case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
	case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
		set_half(&queue->avail_addr, offset == VIRTIO_MMIO_QUEUE_AVAIL_HIGH, value);
		break;
	case VIRTIO_MMIO_QUEUE_USED_LOW:
	case VIRTIO_MMIO_QUEUE_USED_HIGH:
		set_half(&queue->used_addr, offset == VIRTIO_MMIO_QUEUE_USED_HIGH, value);
		break;
	default:
		break;
	}
}

void virtio_write(struct virtio *device, uint64_t offset, uint32_t value)
{
	struct virtio_state *state = &device->state;

	switch (offset) {
	case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
		state->device_select = value;
		break;
	case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
		state->driver_select = value;
		break;
	case VIRTIO_MMIO_DRIVER_FEATURES:
		if (state->driver_select < 2 && !(state->status & VIRTIO_CONFIG_S_FEATURES_OK))
			set_half(&state->driver_features, state->driver_select == 1, value);
		break;
	case VIRTIO_MMIO_QUEUE_SEL:
		state->queue_select = value;
		break;
	case VIRTIO_MMIO_QUEUE_NOTIFY:
		if (value < device->queue_count)
			eventfd_write(device->kicks[value].fd, 1);
		break;
	case VIRTIO_MMIO_INTERRUPT_ACK:
		if (value & VIRTIO_MMIO_INT_CONFIG)
			state->config_changed = false;
		break;
	case VIRTIO_MMIO_STATUS:
		write_status(device, value);
		break;
	default:
		if (offset < VIRTIO_MMIO_CONFIG)
			write_queue(device, offset, value);
		else if (device->kind->config_written)
			device->kind->config_written(device, offset - VIRTIO_MMIO_CONFIG, value);
	}
	show_registers(device);
}

static void kick_ready(struct watch *watch, uint32_t events)
{
	struct virtio_kick *kick = container_of(watch, struct virtio_kick, watch);
	struct virtio *device = kick->device;
	eventfd_t count;

	(void)events;
	eventfd_read(kick->fd, &count);
	if (virtio_is_running(device))
		device->kind->kicked(device, (unsigned)(kick - device->kicks));
}

static int open_eventfds(struct virtio *device, struct err *err)
{
	device->irq_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (device->irq_fd < 0)
		return err_sys(err, "cannot make an interrupt for the %s device", device->kind->name);
	for (unsigned i = 0; i < device->queue_count; i++) {
		struct virtio_kick *kick = &device->kicks[i];

		kick->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
		if (kick->fd < 0 ||
		    (device->kind->kicked && watch_start(device->loop, &kick->watch, kick->fd, EPOLLIN) < 0))
			return err_sys(err, "cannot make a queue for the %s device", device->kind->name);
	}
	return 0;
}

int virtio_init(struct virtio *device, struct err *err)
{
	void *page = mmap(NULL, GUEST_PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (page == MAP_FAILED)
		return err_sys(err, "cannot make registers for the %s device", device->kind->name);
	device->page = page;
	device->features |= FEATURE(VIRTIO_F_VERSION_1);
	for (unsigned i = 0; i < device->queue_count; i++)
		device->kicks[i] =
			(struct virtio_kick){ .watch.ready = kick_ready, .device = device, .fd = -1 };
	show(device, VIRTIO_MMIO_MAGIC_VALUE, MAGIC);
	show(device, VIRTIO_MMIO_VERSION, MODERN_VERSION);
	show(device, VIRTIO_MMIO_DEVICE_ID, device->kind->id);
	show(device, VIRTIO_MMIO_VENDOR_ID, VENDOR);
	show_registers(device);
	return open_eventfds(device, err);
}

void virtio_free(struct virtio *device)
{
	if (device->page) {
		for (unsigned i = 0; i < device->queue_count; i++) {
			watch_stop(device->loop, &device->kicks[i].watch);
			cleanup_close(&device->kicks[i].fd);
		}
		cleanup_close(&device->irq_fd);
		munmap(device->page, GUEST_PAGE_BYTES);
	}
	device->kind->free(device);
}
