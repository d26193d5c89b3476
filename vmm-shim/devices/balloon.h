/*
 * The virtio-balloon device, owned by the loop's thread. Pages that the guest puts in the balloon, or reports
 * as free, go back to the host at once. A guest that names the wrong page loses only its own data.
 */
#pragma once

#include "vmm-shim/devices/virtio.h"

struct balloon_spec {
	uint64_t target_bytes;
	bool deflate_on_oom;
	bool free_page_reporting;
};

int balloon_new(struct loop *loop, const struct ram *ram, const struct balloon_spec *spec,
		struct virtio **out, struct err *err);
void balloon_set_target(struct virtio *device, uint64_t target_bytes);
/* Returns the balloon's size, as the guest reports it. */
uint64_t balloon_actual_bytes(struct virtio *device);
