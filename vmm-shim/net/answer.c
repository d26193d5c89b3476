#include "vmm-shim/net/answer.h"

#include <net/ethernet.h>
#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <string.h>

#include "vmm-shim/channel/user_net.h"

enum {
	HOP_LIMIT = 64,
	/* It is scaled by up to 256, and lasts only until passt acknowledges the first data with its own. */
	FIRST_WINDOW = 256,
};

/* Adds an even number of bytes to an Internet checksum. */
static uint32_t add_words(uint32_t sum, const uint8_t *data, size_t len)
{
	for (size_t i = 0; i < len; i += 2)
		sum += (uint32_t)(data[i] << 8 | data[i + 1]);
	return sum;
}

static void put_checksum(uint8_t *field, uint32_t sum)
{
	while (sum > UINT16_MAX)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	field[0] = (uint8_t)(~sum >> 8);
	field[1] = (uint8_t)~sum;
}

static size_t write_ip4(const struct packet *packet, uint8_t *out)
{
	struct iphdr header = { .version = 4,
				.ihl = sizeof(header) / 4,
				.tot_len = htons((uint16_t)(sizeof(header) + packet->payload_bytes)),
				.ttl = HOP_LIMIT,
				.protocol = packet->protocol };

	memcpy(&header.saddr, packet->from.bytes, IP4_BYTES);
	memcpy(&header.daddr, packet->to.bytes, IP4_BYTES);
	memcpy(out, &header, sizeof(header));
	put_checksum(out + offsetof(struct iphdr, check), add_words(0, out, sizeof(header)));
	return sizeof(header);
}

static size_t write_ip6(const struct packet *packet, uint8_t *out)
{
	struct ip6_hdr header = { .ip6_flow = htonl(6 << 28),
				  .ip6_plen = htons((uint16_t)packet->payload_bytes),
				  .ip6_nxt = packet->protocol,
				  .ip6_hlim = HOP_LIMIT };

	memcpy(&header.ip6_src, packet->from.bytes, IP6_BYTES);
	memcpy(&header.ip6_dst, packet->to.bytes, IP6_BYTES);
	memcpy(out, &header, sizeof(header));
	return sizeof(header);
}

/* Wraps the packet for the sender of `frame`. Except in IPv4's ICMP, its checksum also covers the addresses.
 */
static size_t write_frame(const uint8_t *frame, const struct packet *packet, size_t checksum_at, uint8_t *out)
{
	uint32_t sum = add_words(0, packet->payload, packet->payload_bytes);
	struct ethhdr header;
	uint8_t *payload;

	memcpy(&header, frame, ETH_HLEN);
	memcpy(header.h_dest, header.h_source, ETH_ALEN);
	memcpy(header.h_source, USER_NET_GATEWAY_MAC, ETH_ALEN);
	memcpy(out, &header, ETH_HLEN);
	payload = out + ETH_HLEN +
		  (packet->to.len == IP4_BYTES ? write_ip4 : write_ip6)(packet, out + ETH_HLEN);
	memcpy(payload, packet->payload, packet->payload_bytes);
	if (packet->protocol != IPPROTO_ICMP)
		sum += add_words(0, packet->from.bytes, IP6_BYTES) +
		       add_words(0, packet->to.bytes, IP6_BYTES) + packet->protocol +
		       (uint32_t)packet->payload_bytes;
	put_checksum(payload + checksum_at, sum);
	return (size_t)(payload - out) + packet->payload_bytes;
}

size_t answer_refusal(const struct net_policy *policy, const uint8_t *frame, const struct packet *packet,
		      uint8_t out[ANSWER_BYTES_MAX])
{
	bool is_ip4 = packet->to.len == IP4_BYTES;
	size_t quoted_bytes = (size_t)(packet->payload - frame) - ETH_HLEN + ICMP_BYTES;
	uint8_t icmp[ANSWER_BYTES_MAX] = { is_ip4 ? ICMP_DEST_UNREACH : ICMP6_DST_UNREACH,
					   is_ip4 ? ICMP_PKT_FILTERED : ICMP6_DST_UNREACH_ADMIN };
	struct packet answer = { policy_link(policy, packet->to)->gateway, packet->from,
				 is_ip4 ? IPPROTO_ICMP : IPPROTO_ICMPV6, icmp, ICMP_BYTES + quoted_bytes };

	memcpy(icmp + ICMP_BYTES, frame + ETH_HLEN, quoted_bytes);
	return write_frame(frame, &answer, offsetof(struct icmphdr, checksum), out);
}

static bool is_repeated(struct handshakes *seen, uint32_t number)
{
	for (size_t i = 0; i < ARRAY_LEN(seen->numbers); i++) {
		if (seen->numbers[i] == number)
			return true;
	}
	seen->numbers[seen->next++ % ARRAY_LEN(seen->numbers)] = number;
	return false;
}

size_t answer_handshake(const struct net_policy *policy, struct handshakes *seen, const uint8_t *frame,
			const struct packet *packet, uint8_t out[ANSWER_BYTES_MAX])
{
	struct tcphdr sent, ack = { .doff = sizeof(ack) / 4, .ack = 1, .window = htons(FIRST_WINDOW) };
	struct packet answer = { packet->to, packet->from, IPPROTO_TCP, (const uint8_t *)&ack, sizeof(ack) };

	if (policy->has_recent_passt || packet->protocol != IPPROTO_TCP)
		return 0;
	memcpy(&sent, packet->payload, sizeof(sent));
	if (!sent.syn || !sent.ack || !is_repeated(seen, sent.seq))
		return 0;
	ack.source = sent.dest;
	ack.dest = sent.source;
	ack.seq = sent.ack_seq;
	ack.ack_seq = htonl(ntohl(sent.seq) + 1);
	return write_frame(frame, &answer, offsetof(struct tcphdr, check), out);
}
