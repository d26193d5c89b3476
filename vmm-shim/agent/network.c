/*
 * Configures the guest's network, from an ip= option or for a user network. Debian's kernels ignore that
 * option, and a container's image often has no tool to set an address, so the agent does it.
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <linux/ipv6.h>
#include <net/if.h>
#include <net/route.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/mem.h"
#include "vmm-shim/agent/agent.h"
#include "vmm-shim/channel/user_net.h"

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

enum {
	ETHERNET_MTU = 1500
};

static bool booted_on_user_net;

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

static bool set_mtu(int fd, const char *device, int mtu)
{
	struct ifreq request = { .ifr_mtu = mtu };

	STR_SET(request.ifr_name, device);
	return ioctl(fd, SIOCSIFMTU, &request) == 0;
}

bool agent_tune_interface(const char *family, const char *device, const char *setting, bool is_on)
{
	AUTO_FREE char *path = str_format("/proc/sys/net/%s/conf/%s/%s", family, device, setting);
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd >= 0 && write(fd, is_on ? "1" : "0", 1) == 1;
}

/* Adds or removes them. A guest may have IPv6 turned off, so failures do not matter. */
static void change_ip6_addresses(const char *device, bool adds)
{
	static const char *const addresses[] = { USER_NET_GUEST6, USER_NET_GUEST_LINK_LOCAL };
	AUTO_CLOSE int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct in6_ifreq request = { .ifr6_prefixlen = USER_NET_PREFIX6_BITS,
				     .ifr6_ifindex = (int)if_nametoindex(device) };
	struct in6_rtmsg route = { .rtmsg_flags = RTF_UP | RTF_GATEWAY,
				   .rtmsg_ifindex = request.ifr6_ifindex };

	for (size_t i = 0; i < ARRAY_LEN(addresses); i++) {
		inet_pton(AF_INET6, addresses[i], &request.ifr6_addr);
		ioctl(fd, adds ? SIOCSIFADDR : SIOCDIFADDR, &request);
	}
	inet_pton(AF_INET6, USER_NET_GATEWAY6, &route.rtmsg_gateway);
	ioctl(fd, adds ? SIOCADDRT : SIOCDELRT, &route);
}

bool agent_is_on_user_net(const char *device)
{
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = { 0 };

	STR_SET(request.ifr_name, device);
	return ioctl(fd, SIOCGIFHWADDR, &request) == 0 &&
	       memcmp(request.ifr_hwaddr.sa_data, USER_NET_GUEST_MAC, IFHWADDRLEN) == 0;
}

/* The guest is alone on its link, so it need not spend a second looking for others with its IPv6 address. */
int agent_join_user_net(const char *device, struct err *err)
{
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int rc;

	agent_tune_interface("ipv6", device, "accept_dad", false);
	if (!set_mtu(fd, device, USER_NET_MTU))
		return err_sys(err, "cannot set the MTU of %s", device);
	rc = agent_set_address(device, USER_NET_IP_OPTION, err);
	change_ip6_addresses(device, true);
	return rc;
}

void agent_leave_user_net(const char *device)
{
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	change_ip6_addresses(device, false);
	agent_tune_interface("ipv6", device, "accept_dad", true);
	set_mtu(fd, device, ETHERNET_MTU);
}

static void join_any_user_net(void)
{
	struct if_nameindex *all = if_nameindex();
	struct err problem;

	for (const struct if_nameindex *each = all; each && each->if_name; each++) {
		if (!agent_is_on_user_net(each->if_name))
			continue;
		booted_on_user_net = true;
		if (agent_join_user_net(each->if_name, &problem) < 0)
			warnx("%s", problem.text);
	}
	if (all)
		if_freenameindex(all);
}

bool agent_booted_on_user_net(void)
{
	return booted_on_user_net;
}

int agent_set_up_network(const char *option, struct err *err)
{
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || !bring_up(fd, "lo"))
		return err_sys(err, "cannot bring up loopback");
	join_any_user_net();
	return option ? agent_set_address("eth0", option, err) : 0;
}
