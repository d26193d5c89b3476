/*
 * The fixed addresses of a user network (`--net user`). Each guest is alone on its link, so all have the same
 * ones. Snapshots hold them, so they can never change.
 */
#pragma once

/* The agent knows the interface of a user network by this address. */
#define USER_NET_GUEST_MAC "\x02\x62\x6c\x6b\x00\x02"
#define USER_NET_GATEWAY_MAC "\x02\x62\x6c\x6b\x00\x01"

/* RFC 7335 keeps 192.0.0.0/29 for use inside a host, so it hides no network that a user might allow. */
#define USER_NET_GATEWAY4 "192.0.0.1"
#define USER_NET_GUEST4 "192.0.0.2"
#define USER_NET_NAME_SERVER4 "192.0.0.3"
#define USER_NET_NETMASK4 "255.255.255.248"
/* The same in the form of an ip= option. */
#define USER_NET_IP_OPTION USER_NET_GUEST4 "::" USER_NET_GATEWAY4 ":" USER_NET_NETMASK4

/* With a unique local address, the guest's programs try IPv4 first, which suits a host that has no IPv6. */
#define USER_NET_GATEWAY6 "fd62:6c6b:766d::1"
#define USER_NET_GUEST6 "fd62:6c6b:766d::2"
#define USER_NET_NAME_SERVER6 "fd62:6c6b:766d::3"
#define USER_NET_GUEST_LINK_LOCAL "fe80::62:6cff:fe6b:2" /* as Linux derives it from the MAC address */

enum {
	USER_NET_PREFIX6_BITS = 64,
	/* The most that passt takes. It does not reassemble fragments, and large frames cost it less. */
	USER_NET_MTU = 65520,
};
