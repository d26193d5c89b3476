/*
 * Decides which of a guest's Ethernet frames go on to passt. These are pure functions, for any thread. The
 * frame must be a copy, which the guest cannot change after the verdict.
 *
 * Only frames that have one possible reading pass: ARP, neighbour discovery, and TCP, UDP or a ping directly
 * after a plain IP header, with lengths that agree. So VLAN tags, IP options, extension headers and fragments
 * are dropped, whatever their destination.
 */
#pragma once

#include "vmm-shim/net/policy.h"

enum {
	/* An Ethernet, an IPv6 and an ICMP header, and then the refused packet's IP header and 8 more bytes.
	 */
	FILTER_REFUSAL_BYTES_MAX = 14 + 40 + 8 + 40 + 8
};

enum filter_verdict {
	FILTER_PASS,
	FILTER_DROP,
	FILTER_REFUSE, /* drop it, and answer with filter_write_refusal */
};

/* With FILTER_REFUSE, it sets `refused` to the frame's destination. */
enum filter_verdict filter_judge(const struct net_policy *policy, const uint8_t *frame, size_t len,
				 struct ip_address *refused);
/*
 * Writes the ICMP error that answers a refused frame, so that the guest's program fails at once instead of
 * timing out. Returns its length.
 */
size_t filter_write_refusal(const struct net_policy *policy, const uint8_t *frame,
			    uint8_t out[FILTER_REFUSAL_BYTES_MAX]);
