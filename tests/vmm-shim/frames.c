#include "tests/vmm-shim/frames.h"

#include <netinet/tcp.h>
#include <string.h>

#include "base/check.h"
#include "vmm-shim/channel/user_net.h"

static void put_be16(uint8_t *at, size_t value)
{
	at[0] = value >> 8;
	at[1] = value;
}

static size_t put_payload(uint8_t *at, const struct packet_spec *spec, uint8_t protocol)
{
	size_t len = (protocol == IPPROTO_TCP ? 20 : 8) + spec->data_bytes;

	for (size_t i = len - spec->data_bytes; i < len; i++)
		at[i] = i * 7 + len;
	put_be16(at, spec->from_port ?: 40000);
	put_be16(at + 2, spec->to_port ?: 443);
	if (protocol == IPPROTO_TCP) {
		at[12] = 5 << 4;
		at[13] = spec->tcp_flags ?: TH_SYN;
	} else if (protocol == IPPROTO_UDP) {
		put_be16(at + 4, len);
	} else {
		put_be16(at, (spec->icmp_type ?: protocol == IPPROTO_ICMP ? 8 : 128) << 8);
	}
	return len;
}

struct test_frame *frame_make(struct packet_spec spec)
{
	static struct test_frame frame;
	uint8_t protocol = spec.protocol ?: IPPROTO_TCP, *ip = frame.bytes + FRAME_IP_AT;
	struct ip_address to, from;
	size_t len;

	ASSERT(ip_parse(spec.to, &to));
	ASSERT(ip_parse(spec.from ?: to.len == IP4_BYTES ? USER_NET_GUEST4 : USER_NET_GUEST6, &from));
	memset(frame.bytes, 0, FRAME_PAYLOAD6_AT + 20);
	memcpy(frame.bytes, USER_NET_GATEWAY_MAC USER_NET_GUEST_MAC, 12);
	put_be16(frame.bytes + 12, to.len == IP4_BYTES ? 0x0800 : 0x86dd);
	frame.len = to.len == IP4_BYTES ? FRAME_PAYLOAD4_AT : FRAME_PAYLOAD6_AT;
	memcpy(frame.bytes + frame.len - 2 * to.len, from.bytes, to.len);
	memcpy(frame.bytes + frame.len - to.len, to.bytes, to.len);
	len = put_payload(frame.bytes + frame.len, &spec, protocol);
	frame.len += len;
	if (to.len == IP4_BYTES) {
		memcpy(ip, (uint8_t[]){ 0x45, [6] = 0x40, [8] = 64, protocol }, 10);
		put_be16(ip + 2, 20 + len);
	} else {
		memcpy(ip, (uint8_t[]){ 0x60, [6] = protocol, 64 }, 8);
		put_be16(ip + 4, len);
	}
	return &frame;
}

struct net_policy *policy_make(const char *const *rules)
{
	static struct net_policy policy;
	struct ip_range range;

	policy = (struct net_policy){ .link4.has_name_server = true, .link6.has_name_server = true };
	policy_set_links(&policy);
	for (; rules && *rules; rules++) {
		if (**rules == '=')
			ASSERT(ip_range_parse(*rules + 1, &range, NULL) == 0 &&
			       policy_add_host_range(&policy, range, NULL) == 0);
		else
			ASSERT(policy_add_rule(&policy, *rules + 1, **rules == '+', NULL) == 0);
	}
	return &policy;
}
