/* The vsock device in a device process. Each call does for the proxy what its namesake in vsock.h does. */
#pragma once

#include "vmm-shim/devices/proxy.h"
#include "vmm-shim/devices/vsock.h"

/* The process keeps the config's listen_fd, and dial_fd, which is for the config's `dial` and may be -1. */
int vsock_proxy_new(struct loop *loop, const struct ram *ram, const struct vsock_config *config, int dial_fd,
		    const struct device_jail *jail, struct virtio **out, struct err *err);
void vsock_proxy_adopt(struct virtio *proxy, int fd);
void vsock_proxy_adopt_undeferred(struct virtio *proxy, int fd);
void vsock_proxy_defer_port(struct virtio *proxy, uint32_t port);
void vsock_proxy_admit_deferred(struct virtio *proxy);
