/* Sends each call to the process as a command. */
#include "vmm-shim/devices/vsock_proxy.h"

enum {
	ADOPT,
	ADOPT_UNDEFERRED,
	DEFER_PORT,
	ADMIT_DEFERRED,
};

static int make(const void *config, struct loop *loop, const struct ram *ram, struct virtio **out,
		struct err *err)
{
	return vsock_new(loop, ram, config, out, err);
}

/* A connection's descriptor is missing if the process has too many open. */
static void carry_out(struct virtio *device, uint32_t verb, uint32_t value, int fd)
{
	if (verb == ADOPT && fd >= 0)
		vsock_adopt(device, fd);
	else if (verb == ADOPT_UNDEFERRED && fd >= 0)
		vsock_adopt_undeferred(device, fd);
	else if (verb == DEFER_PORT)
		vsock_defer_port(device, value);
	else if (verb == ADMIT_DEFERRED)
		vsock_admit_deferred(device);
}

int vsock_proxy_new(struct loop *loop, const struct ram *ram, const struct vsock_config *config, int dial_fd,
		    const struct device_jail *jail, struct virtio **out, struct err *err)
{
	struct device_recipe recipe = { "vsock", { config->listen_fd, dial_fd }, config, make, carry_out };

	return proxy_new(loop, ram, &recipe, jail, out, err);
}

void vsock_proxy_adopt(struct virtio *proxy, int fd)
{
	proxy_command(proxy, ADOPT, 0, fd);
}

void vsock_proxy_adopt_undeferred(struct virtio *proxy, int fd)
{
	proxy_command(proxy, ADOPT_UNDEFERRED, 0, fd);
}

void vsock_proxy_defer_port(struct virtio *proxy, uint32_t port)
{
	proxy_command(proxy, DEFER_PORT, port, -1);
}

void vsock_proxy_admit_deferred(struct virtio *proxy)
{
	proxy_command(proxy, ADMIT_DEFERRED, 0, -1);
}
