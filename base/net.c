/* Recognises loopback addresses, and escapes text for URLs. */
#include "base/net.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>

static bool ipv4_is_loopback(struct in_addr address)
{
	return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool address_is_loopback(const struct sockaddr *address)
{
	const struct sockaddr_in *four = (const void *)address;
	const struct sockaddr_in6 *six = (const void *)address;

	if (address->sa_family == AF_INET)
		return ipv4_is_loopback(four->sin_addr);
	return address->sa_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&six->sin6_addr);
}

bool host_is_loopback(const char *host)
{
	struct in_addr address;

	if (inet_pton(AF_INET, host, &address) == 1)
		return ipv4_is_loopback(address);
	return strcasecmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0;
}

void percent_encode(struct buf *out, const char *text, const char *keep)
{
	for (; *text; text++) {
		uint8_t c = (uint8_t)*text;

		if ((isascii(c) && isalnum(c)) || strchr("-._~", c) || strchr(keep, c))
			buf_put_u8(out, c);
		else
			buf_printf(out, "%%%02X", c);
	}
	*buf_reserve(out, 1) = '\0';
}
