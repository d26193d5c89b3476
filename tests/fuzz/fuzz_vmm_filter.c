/*
 * Fuzzes the address filter of a user network. The input picks a valid frame, and then changes its bytes and
 * length. Whatever passes is checked by a second, simpler reading.
 */
#include <string.h>

#include "base/check.h"
#include "base/mem.h"
#include "base/wire.h"
#include "tests/vmm-shim/frames.h"
#include "vmm-shim/channel/user_net.h"
#include "vmm-shim/net/answer.h"

enum {
	PUBLISHED_PORT = 80
};

static bool is_private4(const uint8_t *to)
{
	return to[0] == 0 || to[0] == 10 || to[0] == 127 || to[0] >= 224 || (to[0] == 169 && to[1] == 254) ||
	       (to[0] == 172 && to[1] / 16 == 1) || (to[0] == 100 && to[1] / 64 == 1) ||
	       (to[0] == 192 && (to[1] == 168 || (to[1] == 0 && to[2] == 0)));
}

static bool is_private6(const uint8_t *to)
{
	if (memcmp(to, (uint8_t[12]){ 0, 0x64, 0xff, 0x9b }, 12) == 0)
		return is_private4(to + 12);
	return to[0] == 0x20 && to[1] == 2 ? is_private4(to + 2) : to[0] / 32 != 1;
}

static void check_passed(const struct net_policy *policy, const uint8_t *frame)
{
	bool is_ip6 = frame[12] == 0x86;
	const uint8_t *payload = frame + (is_ip6 ? FRAME_PAYLOAD6_AT : FRAME_PAYLOAD4_AT);
	const struct ip_address *name_server =
		is_ip6 ? &policy->link6.name_server : &policy->link4.name_server;
	const uint8_t *to = payload - name_server->len;
	uint8_t protocol = frame[FRAME_IP_AT + (is_ip6 ? 6 : 9)];
	unsigned from_port = payload[0] << 8 | payload[1], to_port = payload[2] << 8 | payload[3];

	ASSERT(is_ip6 || (frame[12] == 8 && (frame[13] == 6 || frame[FRAME_IP_AT] == 0x45)));
	if (frame[13] == 6 || !(is_ip6 ? is_private6(to) : is_private4(to)))
		return;
	if (protocol == IPPROTO_TCP)
		ASSERT(from_port == PUBLISHED_PORT && (payload[13] & 0x12) != 0x02);
	else if (protocol == IPPROTO_UDP)
		ASSERT((to_port == 53 && memcmp(to, name_server->bytes, name_server->len) == 0) ||
		       (to_port == 67 && !is_ip6));
	else
		ASSERT(is_ip6 && protocol == IPPROTO_ICMPV6 && (payload[0] == 135 || payload[0] == 136));
}

static struct test_frame *read_frame(struct reader *in)
{
	static const char *const addresses[] = { "203.0.113.9",		"10.0.0.1",
						 "255.255.255.255",	USER_NET_GATEWAY4,
						 USER_NET_NAME_SERVER4, USER_NET_NAME_SERVER6,
						 "2001:db8::9",		"64:ff9b::11.0.0.1",
						 "2002:b00:1::1" };
	static const uint8_t protocols[] = { IPPROTO_TCP, IPPROTO_UDP, IPPROTO_ICMP, IPPROTO_ICMPV6 };
	struct packet_spec spec = { .to = addresses[read_u8(in) % ARRAY_LEN(addresses)] };
	struct test_frame *frame;

	spec.protocol = protocols[read_u8(in) % ARRAY_LEN(protocols)];
	spec.from_port = read_u8(in);
	spec.to_port = read_u8(in);
	spec.data_bytes = read_u8(in) % 32;
	frame = frame_make(spec);
	frame->len -= read_u8(in) % frame->len;
	while (in->left) {
		size_t at = read_u8(in) % frame->len;

		frame->bytes[at] = read_u8(in);
	}
	return frame;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct reader in = reader_of(data, size);
	struct net_policy *policy = policy_make(NULL);
	const struct test_frame *frame = read_frame(&in);
	AUTO_FREE uint8_t *copy = mem_dup(frame->bytes, frame->len);
	uint8_t answer[ANSWER_BYTES_MAX];
	struct packet packet;
	enum filter_verdict verdict;

	policy->published_ports[policy->published_count++] = PUBLISHED_PORT;
	verdict = filter_judge(policy, copy, frame->len, &packet);
	if (verdict == FILTER_PASS) {
		check_passed(policy, copy);
		answer_handshake(policy, &(struct handshakes){ 0 }, copy, &packet, answer);
	} else if (verdict == FILTER_REFUSE) {
		answer_refusal(policy, copy, &packet, answer);
	}
	return 0;
}
