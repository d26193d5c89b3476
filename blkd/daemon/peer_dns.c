/* The resolver can block for many seconds, so each lookup has a thread, and holds up no worker. */
#include "blkd/daemon/peer_dns.h"

#include <netdb.h>
#include <pthread.h>
#include <string.h>

#include "base/fiber.h"
#include "blkd/api/peer_url.h"
#include "client/node_url.h"

/* Lies on the stack of the fiber, which waits until the thread has posted `done`. */
struct lookup {
	struct loop *loop;
	const char *host;
	struct addrinfo *addresses;
	int result;
	struct task done;
	struct latch latch;
};

static void lookup_done(struct task *task)
{
	latch_open(&container_of(task, struct lookup, done)->latch, 0);
}

static void *lookup_thread(void *arg)
{
	struct lookup *lookup = arg;

	lookup->result = getaddrinfo(lookup->host, NULL, &(struct addrinfo){ .ai_socktype = SOCK_STREAM },
				     &lookup->addresses);
	loop_post(lookup->loop, &lookup->done);
	return NULL;
}

static void add_address(struct peer_name *name, const struct addrinfo *address, unsigned port,
			struct err *err)
{
	char host[NI_MAXHOST] = "", *url;

	getnameinfo(address->ai_addr, address->ai_addrlen, host, sizeof(host), NULL, 0, NI_NUMERICHOST);
	url = str_format(address->ai_family == AF_INET6 ? "%.*s://[%s]:%u" : "%.*s://%s:%u",
			 (int)strcspn(name->url, ":"), name->url, host, port);
	if (peer_url_check(url, err) == 0)
		vec_push(&name->found, url);
	else
		free(url);
}

int peer_name_resolve(struct peer_name *name, struct err *err)
{
	unsigned port;
	AUTO_FREE char *host = node_url_host(name->url, &port);
	struct lookup lookup = { fiber_loop(), host, .done.run = lookup_done };
	pthread_t thread;
	int rc = pthread_create(&thread, NULL, lookup_thread, &lookup);

	if (rc)
		return err_set(err, -rc, "cannot start a thread: %s", strerror(rc));
	pthread_detach(thread);
	latch_wait(&lookup.latch);
	if (lookup.result)
		return err_set(err, -EAGAIN, "cannot resolve %s: %s", host, gai_strerror(lookup.result));
	while (name->found.len)
		free(name->found.items[--name->found.len]);
	for (const struct addrinfo *address = lookup.addresses; address; address = address->ai_next)
		add_address(name, address, port, err);
	freeaddrinfo(lookup.addresses);
	return name->found.len ? 0 : -EINVAL;
}
