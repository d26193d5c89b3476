/*
 * virtio-net on a tap device, on the loop's thread. Checksums and segmentation are left to the host's
 * kernel, which checks the header that asks for them. A frame that the tap refuses is dropped.
 */
#pragma once

#include <net/ethernet.h>
#include <net/if.h>

#include "vmm-shim/devices/virtio.h"

/* Returns the descriptor, or a negative errno. */
int tap_open(const char *name, struct err *err);
/* Takes over tap_fd, also if it fails; -1 leads nowhere. With a MAC of zeroes the guest makes one up. */
int nic_new(struct loop *loop, const struct ram *ram, int tap_fd, const uint8_t mac[ETH_ALEN],
	    struct virtio **out, struct err *err);
