/*
 * The frames with which blkvm itself answers a guest on a user network. They make no system call, and are for
 * any thread. Each takes a frame and the packet that filter_judge found in it, and returns the length of the
 * answer.
 */
#pragma once

#include "vmm-shim/net/filter.h"

enum {
	/* An Ethernet, an IPv6 and an ICMP header, and then the refused packet's IP header and 8 more bytes.
	 */
	ANSWER_BYTES_MAX = 14 + 40 + 8 + 40 + 8
};

/* The random sequence numbers of the guest's latest SYN-ACKs. A zeroed one is empty. */
struct handshakes {
	uint32_t numbers[256];
	unsigned next;
};

/* For a refused frame: an ICMP error, so that the guest's program fails at once instead of timing out. */
size_t answer_refusal(const struct net_policy *policy, const uint8_t *frame, const struct packet *packet,
		      uint8_t out[ANSWER_BYTES_MAX]);
/*
 * For a frame that has passed: the ACK that completes a connection to the guest, or 0 if none is due. An old
 * passt sends none until the client has data, so a server that speaks first, such as MySQL, would wait for
 * ever.
 *
 * Only a repeated SYN-ACK is answered, which comes a second after the first. That passt loops for ever if it
 * reads the first one and the guest's data at once.
 */
size_t answer_handshake(const struct net_policy *policy, struct handshakes *seen, const uint8_t *frame,
			const struct packet *packet, uint8_t out[ANSWER_BYTES_MAX]);
