/*
 * Configures the guest's network from an ip= option. Debian's kernels ignore that option, and a container's
 * image often has no tool to set an address, so the agent does it.
 */
#include <arpa/inet.h>
#include <err.h>
#include <net/if.h>
#include <net/route.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/mem.h"
#include "vmm-shim/agent/agent.h"

/* The fields of the kernel's ip= option, which colons separate. */
enum {
	PART_ADDRESS,
	PART_SERVER,
	PART_GATEWAY,
	PART_NETMASK,
	PART_HOST_NAME,
	PART_DEVICE,
	PART_AUTOCONF,
	PART_NAME_SERVER,
	PARTS
};

static bool parse_address(const char *text, struct sockaddr *out)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	bool valid = inet_pton(AF_INET, text, &address.sin_addr) == 1;

	memcpy(out, &address, sizeof(address));
	errno = EINVAL;
	return valid;
}

static bool set_address(int fd, const char *device, unsigned long which, const char *text)
{
	struct ifreq request = { 0 };

	STR_SET(request.ifr_name, device);
	return !text[0] || (parse_address(text, &request.ifr_addr) && ioctl(fd, which, &request) == 0);
}

static bool bring_up(int fd, const char *device)
{
	struct ifreq request = { 0 };

	STR_SET(request.ifr_name, device);
	if (ioctl(fd, SIOCGIFFLAGS, &request) < 0)
		return false;
	request.ifr_flags |= IFF_UP;
	return ioctl(fd, SIOCSIFFLAGS, &request) == 0;
}

static bool set_gateway(int fd, const char *text)
{
	struct rtentry route = { .rt_flags = RTF_UP | RTF_GATEWAY,
				 .rt_dst.sa_family = AF_INET,
				 .rt_genmask.sa_family = AF_INET };

	return !text[0] || (parse_address(text, &route.rt_gateway) &&
			    (ioctl(fd, SIOCADDRT, &route) == 0 || errno == EEXIST));
}

int agent_set_address(const char *device, const char *option, struct err *err)
{
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	AUTO_FREE char *copy = str_dup(option);
	char *rest = copy;
	const char *parts[PARTS];

	for (size_t i = 0; i < PARTS; i++)
		parts[i] = rest ? strsep(&rest, ":") : "";
	if (parts[PART_DEVICE][0])
		device = parts[PART_DEVICE];
	/* Only a kernel that handles ip= itself has this file, in which it lists the name servers. */
	if (parts[PART_NAME_SERVER][0] && access("/proc/net/pnp", F_OK) < 0)
		warnx("the name servers of ip= have no effect; put them in the guest's /etc/resolv.conf");
	if (set_address(fd, device, SIOCSIFADDR, parts[PART_ADDRESS]) &&
	    set_address(fd, device, SIOCSIFNETMASK, parts[PART_NETMASK]) && bring_up(fd, device) &&
	    set_gateway(fd, parts[PART_GATEWAY]))
		return 0;
	return err_sys(err, "cannot apply ip=%s as ADDRESS::GATEWAY:NETMASK::DEVICE", option);
}

int agent_set_up_network(const char *option, struct err *err)
{
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || !bring_up(fd, "lo"))
		return err_sys(err, "cannot bring up loopback");
	return option ? agent_set_address("eth0", option, err) : 0;
}
