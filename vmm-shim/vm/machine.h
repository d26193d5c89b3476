/*
 * A whole machine: memory, KVM, vCPUs, devices, and the bus between them. It is built while the process has
 * one thread. Once started, it is owned by the loop's thread and lasts as long as the process.
 */
#pragma once

#include "vmm-shim/devices/process.h"
#include "vmm-shim/devices/uart.h"
#include "vmm-shim/kvm/layout.h"
#include "vmm-shim/vm/spec.h"
#include "vmm-shim/vm/vcpus.h"
#include "vmm-shim/x86/state.h"

/* What a machine needs from outside. */
struct machine_host {
	struct loop *loop;
	/* The device processes keep these, and the caller closes its own copies after machine_new. */
	int vsock_listen_fd, vsock_dial_fd, passt_fd;
	struct device_jail jail;
	/* NULL unless the machine is restored; only machine_new reads it. */
	const struct cpu_state *saved_cpus;
	void *owner;
	/* These two return a connected socket or a negative errno. The vsock's process calls the second. */
	int (*dial_disk)(void *owner, const char *path);
	int (*dial_vsock)(void *owner, uint32_t port);
	/* Prints a byte of console output. It is called on a vCPU's thread. */
	void (*print)(uint8_t byte);
};

/*
 * The parts that a snapshot saves. The devices are in this order: disks, network interfaces, vsock, balloon.
 */
struct machine_parts {
	struct ram ram;
	struct kvm kvm;
	struct vcpus *vcpus;
	struct uart uart;
	struct virtio *devices[VIRTIO_SLOTS];
	unsigned device_count;
};

/* A bit for each reason to pause. The vCPUs run only while no reason is set. */
enum pause_reason {
	PAUSE_FOR_USER = 1,
	PAUSE_FOR_SNAPSHOT = 2,
};

struct machine;

/* The spec must outlive the machine. */
int machine_new(const struct vm_spec *spec, const struct machine_host *host, struct machine **out,
		struct err *err);
/* Call it only before machine_start. */
void machine_free(struct machine *machine);
/* Blocks until the device processes are confined, and starts the vCPUs. */
int machine_start(struct machine *machine, struct err *err);
/* Kills the device processes, and blocks until they have gone. Any thread may call it, before we exit. */
void machine_end_processes(struct machine *machine);

/*
 * Stops the vCPUs for good, and then the loop. Any thread may call it, and only the first call counts.
 * error_text is logged unless it is NULL.
 */
void machine_end(struct machine *machine, int exit_status, const char *error_text);
/* Ends the machine with status 0 at a user's wish, unless it has ended already. */
void machine_cut_power(struct machine *machine);
bool machine_is_power_cut(const struct machine *machine);
/* Returns a negative number until machine_end has been called. */
int machine_exit_status(struct machine *machine);

/* Pauses the vCPUs, and waits until none of them runs. */
int machine_pause(struct machine *machine, enum pause_reason reason, struct err *err);
void machine_resume(struct machine *machine, enum pause_reason reason);
/* Whether the user has paused the machine. A snapshot's pause does not count. Any thread may ask. */
bool machine_is_paused(const struct machine *machine);

struct machine_parts *machine_parts(struct machine *machine);
/* Returns the index-th device with this VIRTIO_ID_*, or NULL. */
struct virtio *machine_device(struct machine *machine, uint32_t id, unsigned index);
