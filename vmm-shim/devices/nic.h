/*
 * The virtio-net device, owned by the loop's thread. It is connected to a tap, or through a filter to passt.
 * Either way it offers the same features, so a snapshot of one can be restored on the other. On a tap,
 * checksums and segmentation are offloaded to the host's kernel, which also validates the header that asks
 * for them.
 *
 * It calls read, write and writev on its descriptor, and on a tap the ioctl TUNSETOFFLOAD. The process must
 * ignore SIGPIPE.
 */
#pragma once

#include <net/ethernet.h>
#include <net/if.h>

#include "vmm-shim/devices/virtio.h"
#include "vmm-shim/net/policy.h"

/* Opens an existing tap device. Returns the descriptor, or a negative errno. */
int tap_open(const char *name, struct err *err);
/*
 * Takes ownership of fd, even on failure. With a policy, which is copied, fd is the socket of passt_start.
 * With NULL it is a tap, or -1 for an interface that is not connected to anything. If `mac` is all zeroes,
 * the guest chooses its own address.
 */
int nic_new(struct loop *loop, const struct ram *ram, int fd, const struct net_policy *policy,
	    const uint8_t mac[ETH_ALEN], struct virtio **out, struct err *err);
