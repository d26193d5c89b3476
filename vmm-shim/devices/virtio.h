/*
 * The virtio-mmio transport, on the loop's thread. It knows nothing of KVM.
 *
 * A device's registers are a page that the guest maps read-only, so reads never leave the guest, and
 * the page is brought up to date after each write. The interrupt status always claims a used buffer,
 * because a disk's back end signals the guest without telling us. A guest that breaks the rules stops
 * that one device, with a log line, until it resets it.
 */
#pragma once

#include <linux/virtio_config.h>
#include <linux/virtio_ids.h>
#include <linux/virtio_mmio.h>

#include "base/poll.h"
#include "vmm-shim/devices/devq.h"

#define FEATURE(bit) (UINT64_C(1) << (bit))

enum {
	VIRTIO_QUEUES_MAX = 16,
	VIRTIO_CONFIG_BYTES = 64, /* no device has more */
};

struct virtio;
struct virtio_saved;

struct virtio_kind {
	const char *name;
	uint32_t id;
	/* Optional. The driver is ready, and its queues are checked and open. */
	void (*start)(struct virtio *device);
	/* Optional. Guest memory must be left alone once it returns. It may wait, as a fiber. */
	void (*stop)(struct virtio *device);
	/* NULL if another process hears the kicks. */
	void (*kicked)(struct virtio *device, unsigned queue);
	/* Optional. */
	void (*config_written)(struct virtio *device, uint64_t offset, uint32_t value);
	/* Optional. It has been given a saved state and, if that says so, started. */
	void (*restored)(struct virtio *device, const struct virtio_saved *saved);
	/* Frees the struct that holds the device. */
	void (*free)(struct virtio *device);
};

/* Plain data, with no pointer. */
struct virtio_state {
	uint32_t status;
	uint32_t device_select, driver_select, queue_select;
	uint64_t driver_features;
	uint32_t config_generation;
	bool config_changed;
};

/* A device at rest, as a snapshot holds it. */
struct virtio_saved {
	uint32_t id;
	uint64_t features;
	bool started;
	struct virtio_state state;
	unsigned queue_count;
	struct devq_state queues[VIRTIO_QUEUES_MAX];
	uint8_t config[VIRTIO_CONFIG_BYTES];
};

struct virtio_kick {
	struct watch watch;
	struct virtio *device;
	int fd;
};

struct virtio {
	const struct virtio_kind *kind;
	struct loop *loop;
	const struct ram *ram;
	uint64_t features;
	unsigned queue_count;
	uint32_t *page;
	int irq_fd;
	bool started;
	bool held; /* it takes no request */
	unsigned faults;
	struct virtio_state state;
	struct devq queues[VIRTIO_QUEUES_MAX];
	struct virtio_kick kicks[VIRTIO_QUEUES_MAX];
};

/* The caller has set the fields up to queue_count. After a failure, too, it calls virtio_free. */
int virtio_init(struct virtio *device, struct err *err);
void virtio_free(struct virtio *device);
/* A 32-bit store by the guest. One at a time, since it may wait for a disk's back end. */
void virtio_write(struct virtio *device, uint64_t offset, uint32_t value);

/* While it is held, one of our own devices leaves guest memory alone. For a disk, see vdisk_hold. */
void virtio_hold(struct virtio *device, bool held);
/* For a held device. It notes the rings as written, which nobody does as they change. */
void virtio_save(const struct virtio *device, struct virtio_saved *saved);
/* For a new device, once memory can be read and interrupts can be taken. It keeps its own configuration. */
int virtio_restore(struct virtio *device, const struct virtio_saved *saved, struct err *err);

/* The rest is for devices. */

static inline bool virtio_is_running(const struct virtio *device)
{
	return device->started && !(device->state.status & VIRTIO_CONFIG_S_NEEDS_RESET);
}

static inline bool virtio_has(const struct virtio *device, unsigned feature_bit)
{
	return device->state.driver_features & FEATURE(feature_bit);
}

void virtio_set_config(struct virtio *device, const void *config, size_t len);
/* Tells the driver to read the configuration again. */
void virtio_announce_config(struct virtio *device);
/* Yields nothing unless the device is running. */
bool virtio_pop(struct virtio *device, unsigned queue, struct devq_chain *chain);
/* Publishes every queue, and interrupts the guest if it wants that. */
void virtio_publish(struct virtio *device);
void virtio_fail(struct virtio *device, const char *fault);
