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

enum {
	PORT_DNS = 53,
	PORT_DHCP = 67,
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

/* What a packet must keep to even if the rules do not apply to it. The guest chooses its link-local address.
 */
static bool has_plausible_addresses(const struct net_policy *policy, const struct packet *packet)
{
	static const struct ip_range link_local = { { IP6_BYTES, { 0xfe, 0x80 } }, 64 };

	return (is_from_guest(policy, packet) || ip_range_has(link_local, packet->from)) &&
	       !policy_is_impossible(packet->to);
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
	    has_plausible_addresses(policy, packet))
		return FILTER_PASS;
	return judge_destination(policy, packet, ntohs(header.dest) == PORT_DNS && policy->has_recent_passt);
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
	    has_plausible_addresses(policy, packet))
		return FILTER_PASS;
	return FILTER_DROP;
}

enum filter_verdict filter_judge(const struct net_policy *policy, const uint8_t *frame, size_t len,
				 struct packet *packet)
{
	uint16_t type = len >= ETH_HLEN ? ether_type(frame) : 0;

	*packet = (struct packet){ 0 };
	if (type == ETH_P_ARP)
		return len >= ETH_HLEN + sizeof(struct ether_arp) ? FILTER_PASS : FILTER_DROP;
	if (!(type == ETH_P_IP && parse_ip4(frame + ETH_HLEN, len - ETH_HLEN, packet)) &&
	    !(type == ETH_P_IPV6 && parse_ip6(frame + ETH_HLEN, len - ETH_HLEN, packet)))
		return FILTER_DROP;
	if (packet->protocol == IPPROTO_TCP)
		return judge_tcp(policy, packet);
	if (packet->protocol == IPPROTO_UDP)
		return judge_udp(policy, packet);
	if (packet->protocol == (type == ETH_P_IP ? IPPROTO_ICMP : IPPROTO_ICMPV6))
		return judge_icmp(policy, packet);
	return FILTER_DROP;
}
