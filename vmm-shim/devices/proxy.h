/*
 * A proxy stands in the monitor for a device that runs in a device process (process.h). It has the device's
 * registers, and is owned by the loop's thread.
 *
 * The process may have been taken over by the guest, so nothing that it sends is trusted, and the loop never
 * blocks on it. If it dies, hangs or breaks the protocol, it is killed and the device stops for the rest of
 * the machine's life. The registers still work, so a snapshot is whole, and the device works again in a
 * restore.
 */
#pragma once

#include "vmm-shim/devices/process.h"

/*
 * Starts the process, and blocks until it has made the device. Call it on the main thread, while no other
 * runs. The caller then closes its own copies of the recipe's descriptors. virtio_free kills the process.
 */
int proxy_new(struct loop *loop, const struct ram *ram, const struct device_recipe *recipe,
	      const struct device_jail *jail, struct virtio **out, struct err *err);
bool virtio_is_proxy(const struct virtio *device);
/* Blocks until the process is confined. Call it once, before the loop and the guest run. */
int proxy_await_confined(struct virtio *device, struct err *err);
/*
 * Hands over the userfaultfd of the process's mapping of guest memory, or returns -1 if it has none. The
 * process waits for each page that it touches until that descriptor is served or closed.
 */
int proxy_take_fault_fd(struct virtio *device);
/* Has the recipe's `command` called, unless the device has stopped. It closes fd, which may be -1. */
void proxy_command(struct virtio *device, uint32_t verb, uint32_t value, int fd);
bool proxy_has_stopped(struct virtio *device);
/* Kills the process, and blocks until it has gone. Any thread may call it, when the machine ends. */
void proxy_end(struct virtio *device);
