#include "vmm-shim/net/publish.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/units.h"

enum {
	TRIES_PER_S = 50
};

/* Cuts the last field off the text, and returns it; or NULL if there is no colon. */
static char *cut_last_field(char *text)
{
	char *colon = strrchr(text, ':');

	if (!colon)
		return NULL;
	*colon = '\0';
	return colon + 1;
}

static bool parse_port(const char *text, uint64_t min, uint16_t *out)
{
	uint64_t port = 0;
	bool is_valid = text && count_parse(text, min, UINT16_MAX, &port, NULL) == 0;

	*out = (uint16_t)port;
	return is_valid;
}

static bool parse_address(char *text, struct ip_address *out)
{
	size_t len = strlen(text);

	if (len < 2 || text[0] != '[' || text[len - 1] != ']')
		return !strchr(text, ':') && ip_parse(text, out);
	text[len - 1] = '\0';
	return ip_parse(text + 1, out);
}

int published_add(struct published *published, const char *text, struct err *err)
{
	AUTO_FREE char *copy = str_dup(text);
	const char *guest_port = cut_last_field(copy), *host_port = cut_last_field(copy);
	struct published_port port = { .address = { IP4_BYTES, { 127, 0, 0, 1 } } };

	if (!parse_port(guest_port, 1, &port.guest_port) || !parse_port(host_port ?: copy, 0, &port.port) ||
	    (host_port && !parse_address(copy, &port.address)))
		return err_set(err, -EINVAL,
			       "\"%s\" is not [ADDRESS:]PORT:GUEST_PORT, such as 8080:80, 0.0.0.0:8080:80 or "
			       "[::1]:8080:80",
			       text);
	for (unsigned i = 0; port.port && i < published->count; i++) {
		if (published->each[i].port == port.port)
			return err_set(err, -EINVAL, "port %u of the host can be published only once",
				       port.port);
	}
	if (published->count == POLICY_PORTS_MAX)
		return err_set(err, -ENOSPC, "a machine publishes at most %d ports", POLICY_PORTS_MAX);
	published->each[published->count++] = port;
	return 0;
}

/* With SO_REUSEADDR on both sockets, as passt has it too, only one that listens keeps the other from binding.
 */
static bool bind_port(int fd, struct published_port *port)
{
	bool is_ip6 = port->address.len == IP6_BYTES;
	union {
		struct sockaddr any;
		struct sockaddr_in ip4;
		struct sockaddr_in6 ip6;
	} name = { .ip6 = { .sin6_family = is_ip6 ? AF_INET6 : AF_INET, .sin6_port = htons(port->port) } };
	socklen_t len = sizeof(name);
	const int on = 1;

	memcpy(is_ip6 ? (void *)&name.ip6.sin6_addr : &name.ip4.sin_addr, port->address.bytes,
	       port->address.len);
	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
	    (is_ip6 && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on)) < 0) ||
	    bind(fd, &name.any, len) < 0 || getsockname(fd, &name.any, &len) < 0)
		return false;
	port->port = ntohs(name.ip6.sin6_port);
	return true;
}

int published_reserve(struct published_port *port, unsigned wait_s, struct err *err)
{
	int fd = socket(port->address.len == IP6_BYTES ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int rc;

	for (unsigned tries = 0; fd >= 0; tries++) {
		if (bind_port(fd, port))
			return fd;
		if (errno != EADDRINUSE || tries == wait_s * TRIES_PER_S)
			break;
		usleep(1000000 / TRIES_PER_S);
	}
	rc = -errno;
	cleanup_close(&fd);
	return err_set(err, rc, "cannot publish on port %u of %s: %s", port->port,
		       ip_text(port->address).text,
		       rc == -EADDRINUSE      ? "it is in use; choose another, or 0 for any free port"
		       : rc == -EACCES	      ? "only root may use so low a port"
		       : rc == -EADDRNOTAVAIL ? "this host does not have that address"
					      : strerror(-rc));
}

json_t *published_json(const struct published *published)
{
	json_t *list = json_array();

	for (const struct published_port *port = published->each; port < published->each + published->count;
	     port++)
		json_array_append_new(list, json_pack("{s:s s:i s:i}", "address", ip_text(port->address).text,
						      "port", port->port, "guest_port", port->guest_port));
	return list;
}
