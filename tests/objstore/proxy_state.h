/* What the proxy's two halves share: proxy.c serves the test, and relay.c the connections. */
#pragma once

#include <pthread.h>

#include "base/list.h"
#include "base/mem.h"
#include "tests/objstore/proxy.h"

struct proxy_record {
	enum proxy_verb verb;
	char *key;
	uint64_t bytes_up, bytes_down;
	uint64_t began, ended; /* ticks; UINT64_MAX until it ends */
};

struct proxy {
	struct s3_site upstream, site;
	const char *url;
	const char *key_root; /* the site's prefix, with its slash */
	int listener;
	pthread_t acceptor;
	struct link link; /* among the proxies that run */

	pthread_mutex_t lock; /* over all below, and the rules */
	pthread_cond_t changed;
	bool refusing, stopping;
	unsigned latency_ms, connections;
	struct list relays;
	VEC(struct proxy_rule *) rules;
	VEC(struct proxy_record) records;
	size_t first_counted;
	uint64_t ticks;
	VEC(struct message) deferred_pages;
};

/* One client connection, on a thread of its own. */
struct relay {
	struct proxy *proxy;
	struct link link;
	pthread_t thread;
	int client_fd, server_fd; /* these and `finished` change under the lock */
	bool finished;
	FILE *from_client, *from_server;
	struct message request, reply;
};

void *relay_main(void *arg);

static inline bool proxy_record_matches(const struct proxy_record *record, unsigned verbs, const char *prefix)
{
	return (!verbs || (verbs & record->verb)) && (!prefix || str_starts(record->key, prefix));
}
