#include "vmm-shim/net/survey.h"

#include <ifaddrs.h>
#include <limits.h>
#include <string.h>

#include "base/file.h"
#include "base/mem.h"

enum {
	SUBNET6_BITS = 64
};

static struct ip_address address_of(const struct sockaddr *name)
{
	if (name->sa_family == AF_INET)
		return ip_from_bytes(&((const struct sockaddr_in *)name)->sin_addr, IP4_BYTES);
	return ip_from_bytes(&((const struct sockaddr_in6 *)name)->sin6_addr, IP6_BYTES);
}

/*
 * The host answers for all of an IPv4 subnet that is on its loopback interface. In an IPv6 subnet, it may
 * take new temporary addresses at any time.
 */
static struct ip_range range_of(const struct ifaddrs *entry)
{
	struct ip_address address = address_of(entry->ifa_addr), mask = address_of(entry->ifa_netmask);
	unsigned bits = 0;

	for (unsigned i = 0; i < mask.len; i++)
		bits += (unsigned)__builtin_popcount(mask.bytes[i]);
	if (address.len == IP6_BYTES)
		return ip_range_around(address, MAX(bits, SUBNET6_BITS));
	return ip_range_around(address, entry->ifa_flags & IFF_LOOPBACK ? bits : IP4_BYTES * CHAR_BIT);
}

int survey_interfaces(struct net_policy *policy, char ip6_interface[IFNAMSIZ], struct err *err)
{
	struct ifaddrs *all;
	int rc = 0;

	ip6_interface[0] = '\0';
	if (getifaddrs(&all) < 0)
		return err_sys(err, "cannot list the host's addresses");
	for (const struct ifaddrs *entry = all; rc == 0 && entry; entry = entry->ifa_next) {
		int family = entry->ifa_addr && entry->ifa_netmask ? entry->ifa_addr->sa_family : AF_UNSPEC;

		if (family == AF_INET || family == AF_INET6)
			rc = policy_add_host_range(policy, range_of(entry), err);
		if (family == AF_INET6 && !ip6_interface[0] &&
		    IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)entry->ifa_addr)->sin6_addr))
			str_copy(ip6_interface, IFNAMSIZ, entry->ifa_name);
	}
	freeifaddrs(all);
	return rc;
}

/* This reads the file as passt does, which is stricter than the C library. */
void survey_name_servers(struct net_policy *policy)
{
	AUTO_BUF struct buf text = { 0 };
	char *rest = file_read("/etc/resolv.conf", MIB, &text, NULL) == 0 ? (char *)text.data : NULL, *line;

	while ((line = strsep(&rest, "\n"))) {
		struct ip_address address;

		line[strcspn(line, "%")] = '\0';
		if (str_starts(line, "nameserver ") && ip_parse(strrchr(line, ' ') + 1, &address))
			(address.len == IP4_BYTES ? &policy->link4 : &policy->link6)->has_name_server = true;
	}
}
