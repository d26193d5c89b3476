/*
 * passt cannot connect to a guest until frames have shown it the guest's MAC and link-local addresses, and a
 * restored server may never speak first. So we send two in the guest's name.
 */
#include "vmm-shim/net/greet.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/icmp6.h>
#include <netinet/if_ether.h>
#include <netinet/ip6.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "vmm-shim/channel/user_net.h"
#include "vmm-shim/net/stream.h"

enum {
	/* Long enough for an overloaded host, or a low --cpu-limit. */
	ANSWER_WAIT_MS = 60000
};

static void send_frame(int fd, uint16_t type, const void *payload, size_t len)
{
	struct ethhdr header = { .h_proto = htons(type) };
	uint32_t prefix = htonl((uint32_t)(sizeof(header) + len));
	struct iovec parts[] = { { &prefix, STREAM_PREFIX_BYTES },
				 { &header, sizeof(header) },
				 { (void *)payload, len } };

	memcpy(header.h_dest, USER_NET_GATEWAY_MAC, ETH_ALEN);
	memcpy(header.h_source, USER_NET_GUEST_MAC, ETH_ALEN);
	sendmsg(fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = ARRAY_LEN(parts) }, MSG_NOSIGNAL);
}

static void advertise_link_local(int fd)
{
	struct {
		struct ip6_hdr ip;
		struct nd_neighbor_advert advert;
	} packet = { .ip = { .ip6_flow = htonl(6 << 28),
			     .ip6_plen = htons(sizeof(packet.advert)),
			     .ip6_nxt = IPPROTO_ICMPV6 },
		     .advert.nd_na_type = ND_NEIGHBOR_ADVERT };

	inet_pton(AF_INET6, USER_NET_GUEST_LINK_LOCAL, &packet.ip.ip6_src);
	send_frame(fd, ETH_P_IPV6, &packet, sizeof(packet));
}

static void ask_for_gateway(int fd)
{
	struct ether_arp request = { { htons(ARPHRD_ETHER), htons(ETH_P_IP), ETH_ALEN, sizeof(struct in_addr),
				       htons(ARPOP_REQUEST) } };

	memcpy(request.arp_sha, USER_NET_GUEST_MAC, ETH_ALEN);
	inet_pton(AF_INET, USER_NET_GUEST4, request.arp_spa);
	inet_pton(AF_INET, USER_NET_GATEWAY4, request.arp_tpa);
	send_frame(fd, ETH_P_ARP, &request, sizeof(request));
}

/* A recent passt asks for the guest's addresses before it forks, so those frames name no live process. */
static void discard_early_frames(int fd)
{
	char bytes[4096];

	while (recv(fd, bytes, sizeof(bytes), 0) > 0)
		continue;
}

/* The answer stays in the socket, and does the guest no harm. */
int greet_passt(int fd, pid_t *pid, struct err *err)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct ucred))];
	struct msghdr message = { .msg_iov = &(struct iovec){ &(char){ 0 }, 1 },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct ucred sender;

	if (setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)) < 0 ||
	    fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
		return err_sys(err, "cannot use passt's socket");
	discard_early_frames(fd);
	advertise_link_local(fd);
	ask_for_gateway(fd);
	TEMP_FAILURE_RETRY(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, ANSWER_WAIT_MS));
	if (recvmsg(fd, &message, MSG_PEEK) != 1 || message.msg_controllen < CMSG_LEN(sizeof(sender)))
		return err_set(err, -EIO,
			       "passt started, but has ended or does not answer; the system log may say why");
	memcpy(&sender, CMSG_DATA((struct cmsghdr *)control), sizeof(sender));
	*pid = sender.pid;
	setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ 0 }, sizeof(int));
	return 0;
}
