/* Headers are copied into structs before they are read, since a frame has no alignment. */
#include "vmm-shim/net/filter.h"

#include <net/ethernet.h>
#include <netinet/icmp6.h>
#include <netinet/if_ether.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <string.h>

#include "base/mem.h"
#include "vmm-shim/channel/user_net.h"

enum {
	PORT_DNS = 53,
	PORT_DHCP = 67,
	/* The size of ICMP's header, and of the payload that an error quotes. No payload that passes is
	 * shorter. */
	ICMP_BYTES = 8,
	HOP_LIMIT = 64,
};

struct packet {
	struct ip_address from, to;
	uint8_t protocol;
	const uint8_t *payload;
	size_t payload_bytes;
};

static uint16_t ether_type(const uint8_t *frame)
{
	return (uint16_t)(frame[ETH_HLEN - 2] << 8 | frame[ETH_HLEN - 1]);
}

static bool parse_ip4(const uint8_t *data, size_t len, struct packet *out)
{
	struct iphdr header;

	if (len < sizeof(header) + ICMP_BYTES)
		return false;
	memcpy(&header, data, sizeof(header));
	*out = (struct packet){ ip_from_bytes(&header.saddr, IP4_BYTES),
				ip_from_bytes(&header.daddr, IP4_BYTES), header.protocol,
				data + sizeof(header), len - sizeof(header) };
	return header.version == 4 && header.ihl == sizeof(header) / 4 && ntohs(header.tot_len) == len &&
	       !(ntohs(header.frag_off) & (IP_MF | IP_OFFMASK));
}

static bool parse_ip6(const uint8_t *data, size_t len, struct packet *out)
{
	struct ip6_hdr header;

	if (len < sizeof(header) + ICMP_BYTES)
		return false;
	memcpy(&header, data, sizeof(header));
	*out = (struct packet){ ip_from_bytes(&header.ip6_src, IP6_BYTES),
				ip_from_bytes(&header.ip6_dst, IP6_BYTES), header.ip6_nxt,
				data + sizeof(header), len - sizeof(header) };
	return header.ip6_vfc >> 4 == 6 && ntohs(header.ip6_plen) == out->payload_bytes;
}

/* passt sends published ports' connections to the last source address that it saw, so no other may pass. */
static bool is_from_guest(const struct net_policy *policy, const struct packet *packet)
{
	return ip_equal(packet->from, policy_link(policy, packet->from)->guest);
}

static bool is_from_link_local(const struct packet *packet)
{
	return ip_range_has((struct ip_range){ { IP6_BYTES, { 0xfe, 0x80 } }, 64 }, packet->from);
}

static bool is_broadcast(struct ip_address address)
{
	return ip_equal(address, (struct ip_address){ IP4_BYTES, { 255, 255, 255, 255 } });
}

/*
 * passt forwards only DNS from the name server's address, and would take anything else for traffic to a real
 * machine of that address.
 */
static enum filter_verdict judge_destination(const struct net_policy *policy, const struct packet *packet,
					     bool is_dns)
{
	const struct net_link *link = policy_link(policy, packet->to);

	if (!is_from_guest(policy, packet))
		return FILTER_DROP;
	if (ip_equal(packet->to, link->name_server) && !(is_dns && link->has_name_server))
		return FILTER_REFUSE;
	if (policy_allows(policy, packet->to))
		return FILTER_PASS;
	return ip_is_multicast(packet->to) || is_broadcast(packet->to) ? FILTER_DROP : FILTER_REFUSE;
}

static bool is_published(const struct net_policy *policy, uint16_t port)
{
	for (unsigned i = 0; i < policy->published_count; i++) {
		if (policy->published_ports[i] == port)
			return true;
	}
	return false;
}

/*
 * A published port may answer a client at any address. That opens no way out: passt connects only for a SYN
 * without an ACK, and forwards no other segment unless it has the connection already.
 */
static enum filter_verdict judge_tcp(const struct net_policy *policy, const struct packet *packet)
{
	struct tcphdr header;

	if (packet->payload_bytes < sizeof(header))
		return FILTER_DROP;
	memcpy(&header, packet->payload, sizeof(header));
	if (header.doff < sizeof(header) / 4 || header.doff > packet->payload_bytes / 4)
		return FILTER_DROP;
	if ((header.ack || !header.syn) && is_published(policy, ntohs(header.source)) &&
	    (is_from_guest(policy, packet) || is_from_link_local(packet)))
		return FILTER_PASS;
	return judge_destination(policy, packet,
				 ntohs(header.dest) == PORT_DNS && policy->forwards_dns_over_tcp);
}

/* passt answers DHCP itself, and forwards nothing that is for its port. */
static enum filter_verdict judge_udp(const struct net_policy *policy, const struct packet *packet)
{
	struct udphdr header;

	memcpy(&header, packet->payload, sizeof(header));
	if (ntohs(header.len) != packet->payload_bytes)
		return FILTER_DROP;
	if (ntohs(header.dest) == PORT_DHCP &&
	    (is_broadcast(packet->to) || ip_equal(packet->to, policy->link4.gateway)) &&
	    (is_from_guest(policy, packet) || mem_is_zero(packet->from.bytes, IP4_BYTES)))
		return FILTER_PASS;
	return judge_destination(policy, packet, ntohs(header.dest) == PORT_DNS);
}

/* passt answers neighbour discovery itself. */
static enum filter_verdict judge_icmp(const struct net_policy *policy, const struct packet *packet)
{
	bool is_ip6 = packet->to.len == IP6_BYTES;
	uint8_t type = packet->payload[0];

	if (type == (is_ip6 ? ICMP6_ECHO_REQUEST : ICMP_ECHO))
		return judge_destination(policy, packet, false);
	if (is_ip6 && (type == ND_NEIGHBOR_SOLICIT || type == ND_NEIGHBOR_ADVERT) &&
	    packet->payload_bytes >= sizeof(struct nd_neighbor_solicit) &&
	    (is_from_guest(policy, packet) || is_from_link_local(packet)))
		return FILTER_PASS;
	return FILTER_DROP;
}

enum filter_verdict filter_judge(const struct net_policy *policy, const uint8_t *frame, size_t len,
				 struct ip_address *refused)
{
	uint16_t type = len >= ETH_HLEN ? ether_type(frame) : 0;
	struct packet packet;

	if (type == ETH_P_ARP)
		return len >= ETH_HLEN + sizeof(struct ether_arp) ? FILTER_PASS : FILTER_DROP;
	if (!(type == ETH_P_IP && parse_ip4(frame + ETH_HLEN, len - ETH_HLEN, &packet)) &&
	    !(type == ETH_P_IPV6 && parse_ip6(frame + ETH_HLEN, len - ETH_HLEN, &packet)))
		return FILTER_DROP;
	*refused = packet.to;
	if (packet.protocol == IPPROTO_TCP)
		return judge_tcp(policy, &packet);
	if (packet.protocol == IPPROTO_UDP)
		return judge_udp(policy, &packet);
	if (packet.protocol == (type == ETH_P_IP ? IPPROTO_ICMP : IPPROTO_ICMPV6))
		return judge_icmp(policy, &packet);
	return FILTER_DROP;
}

/* Stores the Internet checksum of an even number of bytes, on top of `sum`. The field must be zero so far. */
static void put_checksum(uint8_t *field, const uint8_t *data, size_t len, uint32_t sum)
{
	for (size_t i = 0; i < len; i += 2)
		sum += (uint32_t)(data[i] << 8 | data[i + 1]);
	while (sum > UINT16_MAX)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	field[0] = (uint8_t)(~sum >> 8);
	field[1] = (uint8_t)~sum;
}

static size_t write_refusal4(const struct net_link *link, const uint8_t *refused, uint8_t *out)
{
	const size_t quoted = sizeof(struct iphdr) + ICMP_BYTES, len = 2 * quoted;
	struct iphdr header = { .version = 4,
				.ihl = sizeof(header) / 4,
				.tot_len = htons((uint16_t)len),
				.ttl = HOP_LIMIT,
				.protocol = IPPROTO_ICMP };
	uint8_t *icmp = out + sizeof(header);

	memcpy(&header.saddr, link->gateway.bytes, IP4_BYTES);
	memcpy(&header.daddr, link->guest.bytes, IP4_BYTES);
	memcpy(out, &header, sizeof(header));
	put_checksum(out + offsetof(struct iphdr, check), out, sizeof(header), 0);
	memcpy(icmp, (uint8_t[ICMP_BYTES]){ ICMP_DEST_UNREACH, ICMP_PKT_FILTERED }, ICMP_BYTES);
	memcpy(icmp + ICMP_BYTES, refused, quoted);
	put_checksum(icmp + offsetof(struct icmphdr, checksum), icmp, ICMP_BYTES + quoted, 0);
	return len;
}

/* The checksum also covers the addresses, which lie just before the message, its length and its protocol. */
static size_t write_refusal6(const struct net_link *link, const uint8_t *refused, uint8_t *out)
{
	const size_t quoted = sizeof(struct ip6_hdr) + ICMP_BYTES, len = 2 * quoted;
	const size_t summed_from = offsetof(struct ip6_hdr, ip6_src);
	const uint16_t icmp_bytes = (uint16_t)(ICMP_BYTES + quoted);
	struct ip6_hdr header = { .ip6_flow = htonl(6 << 28),
				  .ip6_plen = htons(icmp_bytes),
				  .ip6_nxt = IPPROTO_ICMPV6,
				  .ip6_hlim = HOP_LIMIT };
	uint8_t *icmp = out + sizeof(header);

	memcpy(&header.ip6_src, link->gateway.bytes, IP6_BYTES);
	memcpy(&header.ip6_dst, link->guest.bytes, IP6_BYTES);
	memcpy(out, &header, sizeof(header));
	memcpy(icmp, (uint8_t[ICMP_BYTES]){ ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_ADMIN }, ICMP_BYTES);
	memcpy(icmp + ICMP_BYTES, refused, quoted);
	put_checksum(icmp + offsetof(struct icmp6_hdr, icmp6_cksum), out + summed_from, len - summed_from,
		     icmp_bytes + (uint32_t)IPPROTO_ICMPV6);
	return len;
}

size_t filter_write_refusal(const struct net_policy *policy, const uint8_t *frame,
			    uint8_t out[FILTER_REFUSAL_BYTES_MAX])
{
	struct ethhdr header = { .h_source = USER_NET_GATEWAY_MAC, .h_proto = htons(ether_type(frame)) };

	memcpy(header.h_dest, frame + offsetof(struct ethhdr, h_source), ETH_ALEN);
	memcpy(out, &header, ETH_HLEN);
	return ETH_HLEN + (ether_type(frame) == ETH_P_IP
				   ? write_refusal4(&policy->link4, frame + ETH_HLEN, out + ETH_HLEN)
				   : write_refusal6(&policy->link6, frame + ETH_HLEN, out + ETH_HLEN));
}
