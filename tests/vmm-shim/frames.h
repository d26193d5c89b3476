/* Makes the Ethernet frames of a guest on a user network, in memory. */
#pragma once

#include "vmm-shim/net/policy.h"

enum {
	FRAME_IP_AT = 14,
	FRAME_PAYLOAD4_AT = FRAME_IP_AT + 20,
	FRAME_PAYLOAD6_AT = FRAME_IP_AT + 40,
};

/* Only `to` must be given. The default is a TCP SYN from the guest's port 40000 to port 443. */
struct packet_spec {
	const char *to, *from;
	uint8_t protocol;
	uint16_t from_port, to_port;
	uint8_t tcp_flags;
	uint8_t icmp_type; /* by default an echo request */
	size_t data_bytes; /* after the header of TCP, UDP or ICMP */
};

struct test_frame {
	size_t len;
	uint8_t bytes[UINT16_MAX + 100];
};

/* The next call overwrites the frame. */
struct test_frame *frame_make(struct packet_spec spec);

#define PACKET(...) frame_make((struct packet_spec){ __VA_ARGS__ })

/*
 * A policy with name servers in both families, and these rules: +RANGE allows, -RANGE denies, and =RANGE is
 * the host's. `rules` may be NULL. The next call overwrites the policy.
 */
struct net_policy *policy_make(const char *const *rules);
