/*
 * Decides which of a guest's Ethernet frames go on to passt. It is a pure function, for any thread. The
 * frame must be a copy, which the guest cannot change after the verdict.
 *
 * Only frames that have one possible reading pass: ARP, neighbour discovery, and TCP, UDP or a ping directly
 * after a plain IP header, with lengths that agree. So VLAN tags, IP options, extension headers and fragments
 * are dropped, whatever their destination.
 */
#pragma once

#include "vmm-shim/net/policy.h"

enum {
	/* The size of ICMP's header, and of the payload that its errors quote. The filter drops a shorter
	 * one. */
	ICMP_BYTES = 8
};

/* An IP packet. Its payload lies in the frame. */
struct packet {
	struct ip_address from, to;
	uint8_t protocol;
	const uint8_t *payload;
	size_t payload_bytes;
};

enum filter_verdict {
	FILTER_PASS,
	FILTER_DROP,
	FILTER_REFUSE, /* drop it, and tell the guest (answer.h) */
};

/* Unless the verdict is FILTER_DROP, `packet` is the frame's, or all zeroes for ARP. */
enum filter_verdict filter_judge(const struct net_policy *policy, const uint8_t *frame, size_t len,
				 struct packet *packet);
