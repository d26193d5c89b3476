/*
 * The virtio-net device on a tap, owned by the loop's thread. Checksums and segmentation are offloaded to the
 * host's kernel, which also validates the header that asks for them. Frames that the tap refuses are dropped.
 */
#pragma once

#include <net/ethernet.h>
#include <net/if.h>

#include "vmm-shim/devices/virtio.h"

/* Opens an existing tap device. Returns the descriptor, or a negative errno. */
int tap_open(const char *name, struct err *err);
/*
 * Takes ownership of tap_fd, even on failure. With -1 the interface is not connected to anything. If `mac` is
 * all zeroes, the guest chooses its own address.
 */
int nic_new(struct loop *loop, const struct ram *ram, int tap_fd, const uint8_t mac[ETH_ALEN],
	    struct virtio **out, struct err *err);
