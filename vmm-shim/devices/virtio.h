/*
 * The virtio-mmio transport, which all devices share. It is owned by the loop's thread and does not use KVM.
 *
 * A device's registers are a page that the guest maps read-only, so reading them causes no VM exit. We update
 * the page after each write. The interrupt status always reports a used buffer, because a disk's back end
 * interrupts the guest without telling us.
 *
 * If the guest breaks the protocol, that device logs a line and stops until the guest resets it.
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
	VIRTIO_CONFIG_BYTES = 64, /* no device has a larger configuration */
};

struct virtio;
struct virtio_saved;

struct virtio_kind {
	const char *name;
	uint32_t id;
	/* Optional. Called when the driver is ready, after its queues have been checked and opened. */
	void (*start)(struct virtio *device);
	/* Optional. Called on a reset, and may wait. The device must not touch guest memory afterwards. */
	void (*stop)(struct virtio *device);
	/* Handles a kick. NULL if another process receives the kicks. */
	void (*kicked)(struct virtio *device, unsigned queue);
	/* Optional. Called by virtio_hold, and may wait if `held` is set. */
	void (*hold)(struct virtio *device, bool held);
	/* Optional. Called when the guest writes to the device's configuration. */
	void (*config_written)(struct virtio *device, uint64_t offset, uint32_t value);
	/* Optional. Called after the saved state is applied, and after `start` if the device was started. */
	void (*restored)(struct virtio *device, const struct virtio_saved *saved);
	/* Frees the struct that contains the device. */
	void (*free)(struct virtio *device);
};

/* The transport's registers, which a snapshot saves. They must contain no pointer. */
struct virtio_state {
	uint32_t status;
	uint32_t device_select, driver_select, queue_select;
	uint64_t driver_features;
	uint32_t config_generation;
	bool config_changed;
};

/* A held device, as a snapshot stores it. */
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
	bool held; /* it takes no requests while a snapshot is made */
	unsigned faults;
	struct virtio_state state;
	struct devq queues[VIRTIO_QUEUES_MAX];
	struct virtio_kick kicks[VIRTIO_QUEUES_MAX];
};

/* The caller has set the fields up to queue_count, and must call virtio_free even if this fails. */
int virtio_init(struct virtio *device, struct err *err);
void virtio_free(struct virtio *device);
/* Handles a 32-bit store by the guest. It may wait for another process, and calls must not overlap. */
void virtio_write(struct virtio *device, uint64_t offset, uint32_t value);

/*
 * Holds or releases one of blkvm's own devices, which leaves guest memory alone while held. Holding may
 * wait for a device process. See also vdisk_hold.
 */
void virtio_hold(struct virtio *device, bool held);
/* Saves a held device. It also records the used rings as dirty, which is not done each time they change. */
void virtio_save(const struct virtio *device, struct virtio_saved *saved);
/*
 * Gives a new device its saved state. Guest memory must be readable, and interrupts deliverable. The device
 * keeps its own configuration, such as a new MAC address.
 */
int virtio_restore(struct virtio *device, const struct virtio_saved *saved, struct err *err);

/* The rest is for the devices' implementations. */

/* Takes on saved registers and queues, unchecked, and starts the device if that one was started. */
void virtio_load(struct virtio *device, const struct virtio_saved *saved);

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
/* Takes the next request. Returns false if there is none, or if the device is held or not running. */
bool virtio_pop(struct virtio *device, unsigned queue, struct devq_chain *chain);
/* Publishes every queue's completions, and interrupts the guest if it asked for that. */
void virtio_publish(struct virtio *device);
/* Stops the device until the guest resets it. `fault` says what the guest did wrong. */
void virtio_fail(struct virtio *device, const char *fault);
/* The same without a line in the log. */
void virtio_ask_for_reset(struct virtio *device);
