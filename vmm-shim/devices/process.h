/*
 * A device process runs one virtio device, unchanged, on an event loop of its own. It is a fork of the
 * monitor that keeps only guest memory, the dirty log and the device's descriptors. The monitor keeps the
 * device's registers (proxy.h), and sends it the messages below. Kicks and interrupts pass directly between
 * KVM and the process.
 *
 * A device that runs here must keep its configuration fixed, complete each queue's requests in order, and
 * record a page as dirty only after its last write to it.
 */
#pragma once

#include "vmm-shim/devices/virtio.h"

/* What a device process is to run. The callbacks run in that process. */
struct device_recipe {
	const char *name; /* such as "vsock" or "net0"; `ps` shows it after "blkvm-" */
	int fds[2];	  /* the descriptors that the device needs, or -1 */
	const void *arg;
	int (*make)(const void *arg, struct loop *loop, const struct ram *ram, struct virtio **out,
		    struct err *err);
	/* Optional. Carries out a proxy_command, and takes ownership of fd, which may be -1. */
	void (*command)(struct virtio *device, uint32_t verb, uint32_t value, int fd);
};

/* What the device processes of one machine have in common. */
struct device_jail {
	void *owner;
	/* Confines the calling process, which runs a device with this VIRTIO_ID_*. */
	int (*enter)(void *owner, uint32_t id, struct err *err);
	bool watches_faults; /* guest memory will be loaded lazily; see proxy_take_fault_fd */
	uint64_t ping_ns;    /* how often the monitor checks that the process answers; 0 for the default */
	/* Optional. Called on the monitor's loop when a process has gone while the machine runs. */
	void (*stopped)(void *owner);
};

enum order_type {
	ORDER_START,	/* the driver is ready; `saved` has its features and queues */
	ORDER_RESTORED, /* `saved` is the state from a snapshot */
	ORDER_RESET,
	ORDER_HOLD, /* holds the device if `value` is set, and otherwise releases it */
	ORDER_COMMAND,
	/* Answered once all earlier orders are carried out. The device does no work before the first. */
	ORDER_PING,
};

/* A message from the monitor. */
struct device_order {
	enum order_type type;
	uint32_t verb, value;
	struct virtio_saved saved;
};

/* A process sends MADE and then CONFINED, both before it reads anything from the guest, or else FAILED. */
enum report_type {
	/* Comes with the interrupt's eventfd, each queue's eventfd, and the userfaultfd if there is one. */
	REPORT_MADE,
	REPORT_CONFINED,
	REPORT_FAILED, /* `value` is an errno */
	REPORT_PONG,
	REPORT_NEEDS_RESET,
	REPORT_LOG, /* `value` is the line's level */
};

/* A message to the monitor. */
struct device_report {
	uint32_t type, value;
	union {
		char text[sizeof(((struct err *)0)->text)];
		struct {
			uint64_t features;
			uint32_t id, queue_count;
			uint8_t config[VIRTIO_CONFIG_BYTES];
		} made;
	};
};

/* Call it in the child, just after the fork. link_fd is a blocking SOCK_SEQPACKET socket to the monitor. */
_Noreturn void device_process_main(int link_fd, const struct ram *ram, const struct device_recipe *recipe,
				   const struct device_jail *jail);
