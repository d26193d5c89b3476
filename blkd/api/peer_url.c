/* A host is read by libcurl's parser and then by the resolver's, just as it will be when it is used. */
#include "blkd/api/peer_url.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>
#include <string.h>

#include "base/mem.h"
#include "blkd/schema/node_record.h"
#include "client/node_url.h"

struct network {
	const char *address;
	size_t bytes; /* of the prefix */
};

static const struct network refused_ipv4[] = {
	{ "0.0.0.0", 1 },	  /* this host */
	{ "169.254.0.0", 2 },	  /* link-local, with most clouds' metadata */
	{ "100.100.100.200", 4 }, /* Alibaba's metadata */
	{ "168.63.129.16", 4 },	  /* Azure's */
	{ "192.0.0.192", 4 },	  /* Oracle's */
};

static const struct network metadata_ipv6[] = { { "fd00:ec2::", 4 },
						{ "fd20:ce::254", 16 },
						{ "fd00:c1::", 4 } };
/* Mapped, compatible and NAT64 addresses, whose last four bytes are an IPv4 address. */
static const struct network carrying_ipv4[] = { { "::ffff:0:0", 12 }, { "::", 12 }, { "64:ff9b::", 12 } };

static bool is_in(const struct network *networks, size_t count, int family, const uint8_t *address)
{
	uint8_t prefix[sizeof(struct in6_addr)];

	for (size_t i = 0; i < count; i++) {
		if (inet_pton(family, networks[i].address, prefix) == 1 &&
		    memcmp(prefix, address, networks[i].bytes) == 0)
			return true;
	}
	return false;
}

static bool ipv4_is_allowed(const uint8_t *address)
{
	return address[0] >> 4 != 0xe && !is_in(refused_ipv4, ARRAY_LEN(refused_ipv4), AF_INET, address);
}

bool peer_address_is_allowed(const struct sockaddr *address)
{
	const struct in6_addr *six;

	if (address->sa_family != AF_INET6)
		return address->sa_family == AF_INET &&
		       ipv4_is_allowed((const uint8_t *)&((const struct sockaddr_in *)(const void *)address)
					       ->sin_addr);
	six = &((const struct sockaddr_in6 *)(const void *)address)->sin6_addr;
	if (!IN6_IS_ADDR_LOOPBACK(six) &&
	    is_in(carrying_ipv4, ARRAY_LEN(carrying_ipv4), AF_INET6, six->s6_addr))
		return ipv4_is_allowed(six->s6_addr + 12);
	return !IN6_IS_ADDR_LINKLOCAL(six) && !IN6_IS_ADDR_MULTICAST(six) &&
	       !is_in(metadata_ipv6, ARRAY_LEN(metadata_ipv6), AF_INET6, six->s6_addr);
}

curl_socket_t peer_socket_open(void *arg, curlsocktype purpose, struct curl_sockaddr *address)
{
	(void)arg;
	(void)purpose;
	return peer_address_is_allowed(&address->addr)
		       ? socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol)
		       : CURL_SOCKET_BAD;
}

/* Any other name passes here. Its addresses are checked when a connection is made. */
static bool host_is_allowed(const char *host)
{
	struct addrinfo *found;
	bool is_allowed;

	if (getaddrinfo(host, NULL, &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &found) != 0)
		return strncasecmp(host, "metadata.google.internal", strlen("metadata.google.internal")) != 0;
	is_allowed = peer_address_is_allowed(found->ai_addr);
	freeaddrinfo(found);
	return is_allowed;
}

int peer_url_check(const char *url, struct err *err)
{
	AUTO_FREE char *host = NULL;
	const char *end = url;
	int rc;

	while (isascii(*end) && isgraph(*end) && *end != '%')
		end++;
	if (*end || end - url >= NODE_URL_SIZE)
		return err_set(err, -EINVAL,
			       "a node's URL has at most %d characters, of plain ASCII without spaces or %%",
			       NODE_URL_SIZE - 1);
	rc = node_url_check(url, err);
	if (rc < 0)
		return rc;
	host = node_url_host(url, NULL);
	if (!host_is_allowed(host))
		return err_set(
			err, -EINVAL,
			"%s is a link-local, metadata, multicast or wildcard address, and not a node's", url);
	return 0;
}

int peer_url_check_stored(const char *url, bool trusts_tls, struct err *err)
{
	bool is_tls = strncasecmp(url, "https:", strlen("https:")) == 0;
	int rc = peer_url_check(url, err);

	if (rc < 0 || is_tls == trusts_tls)
		return rc;
	if (is_tls)
		return err_set(err, -EINVAL,
			       "without --tls-ca or --tls-name, any web server could pass for the node at %s",
			       url);
	return err_set(err, -EINVAL,
		       "%s is not https://, so any program on this host could pass for that node", url);
}

enum peer_source peer_source_of(const char *value)
{
	if (strcasecmp(value, "store") == 0)
		return PEER_STORE;
	return strncasecmp(value, DNS_PREFIX, strlen(DNS_PREFIX)) == 0 ? PEER_DNS : PEER_FIXED;
}

int peer_value_check(const char *value, struct err *err)
{
	enum peer_source source = peer_source_of(value);

	if (source == PEER_STORE)
		return 0;
	if (!strstr(value, "://"))
		return err_set(err, -EINVAL,
			       "\"%.200s\" is not a node's URL; give https://HOST:PORT, "
			       "dns+https://NAME:PORT or store",
			       value);
	return source == PEER_DNS ? peer_url_check(value + strlen(DNS_PREFIX), err)
				  : node_url_check(value, err);
}

char *peer_url_of_listen(const char *address, bool has_tls)
{
	const char *port = strrchr(address, ':');
	bool lacks_brackets = *address != '[' && strchr(address, ':') != port;
	char *url;

	if (!port)
		return NULL;
	url = str_format(lacks_brackets ? "%s://[%.*s]%s" : "%s://%.*s%s", has_tls ? "https" : "http",
			 (int)(port - address), address, port);
	if (peer_url_check(url, NULL) == 0)
		return url;
	free(url);
	return NULL;
}
