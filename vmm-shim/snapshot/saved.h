/*
 * A machine's saved state, which is everything but its pages and disks, and the encoding of that state at the
 * start of the memory volume (docs/formats.md). It does not use KVM. The decoder does not trust its input.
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
	struct vm_spec spec;	/* without paths or the names of host devices */
	struct cpu_state *cpus; /* spec.cpu_count of them */
	struct board_state board;
	struct uart_state uart;
	struct virtio_saved devices[VIRTIO_SLOTS];
	unsigned device_count;
	struct pageset stored; /* the pages that are not all zeroes */
};

/* Returns the offset of the first page in the memory volume. The state always fits before it. */
uint64_t saved_pages_offset(uint64_t memory_bytes);

static inline uint64_t saved_volume_bytes(uint64_t memory_bytes)
{
	return saved_pages_offset(memory_bytes) + memory_bytes;
}

void saved_encode(const struct saved_machine *saved, struct buf *out);
/* Reads the state's total length from its first SAVED_HEADER_BYTES, and refuses one that is too large. */
int saved_measure(const void *header, size_t *len, struct err *err);
/* `data` may have more bytes after the state. */
int saved_decode(const void *data, size_t len, struct saved_machine **out, struct err *err);
/* `saved` may be NULL. */
void saved_free(struct saved_machine *saved);
