/*
 * All of a machine but its pages and disks, as plain data and as the bytes at the start of its memory
 * volume; docs/formats.md has those. It needs no KVM. The bytes may come from anywhere.
 */
#pragma once

#include "base/wire.h"
#include "vmm-shim/devices/uart.h"
#include "vmm-shim/kvm/layout.h"
#include "vmm-shim/vm/spec.h"
#include "vmm-shim/x86/state.h"

enum {
	SAVED_HEADER_BYTES = 8
};

struct saved_machine {
	struct vm_spec spec;	/* with no paths, and none of the host's devices */
	struct cpu_state *cpus; /* spec.cpu_count */
	struct board_state board;
	struct uart_state uart;
	struct virtio_saved devices[VIRTIO_SLOTS];
	unsigned device_count;
	struct pageset stored; /* the pages that are not zero */
};

/* Where in the volume the pages begin. The state always fits before that. */
uint64_t saved_pages_offset(uint64_t memory_bytes);

static inline uint64_t saved_volume_bytes(uint64_t memory_bytes)
{
	return saved_pages_offset(memory_bytes) + memory_bytes;
}

void saved_encode(const struct saved_machine *saved, struct buf *out);
/* Reads the first SAVED_HEADER_BYTES for the length of the whole, which is within bounds. */
int saved_measure(const void *header, size_t *len, struct err *err);
/* More bytes may follow the state. */
int saved_decode(const void *data, size_t len, struct saved_machine **out, struct err *err);
/* Takes NULL. */
void saved_free(struct saved_machine *saved);
