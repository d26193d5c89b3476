/*
 * A whole machine: memory, KVM, vCPUs and devices, and the bus between them. It is built before any
 * thread exists. Once started it belongs to the loop's thread, and lasts as long as the process.
 */
#pragma once

#include "vmm-shim/devices/uart.h"
#include "vmm-shim/kvm/layout.h"
#include "vmm-shim/vm/spec.h"
#include "vmm-shim/vm/vcpus.h"
#include "vmm-shim/x86/state.h"

/* What a machine needs from outside. */
struct machine_host {
	struct loop *loop;
	int vsock_listen_fd;
	const struct cpu_state *saved_cpus; /* of a restored machine; only machine_new reads them */
	void *owner;
	/* These two return a connected socket or a negative errno. */
	int (*dial_disk)(void *owner, const char *path);
	int (*dial_vsock)(void *owner, uint32_t port);
	/* On a vCPU's thread. */
	void (*print)(uint8_t byte);
};

/* What a snapshot saves. The devices are the disks, the network interfaces, the vsock and the balloon. */
struct machine_parts {
	struct ram ram;
	struct kvm kvm;
	struct vcpus *vcpus;
	struct uart uart;
	struct virtio *devices[VIRTIO_SLOTS];
	unsigned device_count;
};

/* The vCPUs run while there is none. */
enum pause_reason {
	PAUSE_FOR_USER = 1,
	PAUSE_FOR_SNAPSHOT = 2,
};

struct machine;

/* The spec must outlive the machine. */
int machine_new(const struct vm_spec *spec, const struct machine_host *host, struct machine **out,
		struct err *err);
/* Only before machine_start. */
void machine_free(struct machine *machine);
int machine_start(struct machine *machine, struct err *err);

/* From any thread: stops the vCPUs for good, and then the loop. Only the first call counts. */
void machine_end(struct machine *machine, int exit_status, const char *error_text);
/* Negative until then. */
int machine_exit_status(struct machine *machine);

/* Waits, as a fiber, until no vCPU runs. */
int machine_pause(struct machine *machine, enum pause_reason reason, struct err *err);
void machine_resume(struct machine *machine, enum pause_reason reason);
/* By the user. */
bool machine_is_paused(const struct machine *machine);

struct machine_parts *machine_parts(struct machine *machine);
/* The device that is the index-th of a VIRTIO_ID_ kind, or NULL. */
struct virtio *machine_device(struct machine *machine, uint32_t id, unsigned index);
