/*
 * An HTTP proxy on loopback, on threads of the test's own process, that counts, delays and spoils the
 * requests to an S3 server. It keeps the Host header, so signatures hold. Calls are for the main thread.
 *
 *     struct proxy *proxy = proxy_start(minio_site(""));
 *     struct node *node = NODE(.store = proxy_site(proxy).url, .env = proxy_site(proxy).env);
 *     struct proxy_rule *held = PROXY_RULE(proxy, PROXY_HOLD, .verbs = PROXY_GET, .prefix = "packs/");
 *     ...
 *     WAIT_UNTIL(proxy_hits(held) > 0);
 *     proxy_remove(held);
 */
#pragma once

#include "tests/objstore/message.h"
#include "tests/objstore/servers.h"

struct proxy;

/* A set of these; 0 means all. */
enum proxy_verb {
	PROXY_GET = 1,
	PROXY_PUT = 2, /* and POST */
	PROXY_DELETE = 4,
	PROXY_LIST = 8,
};

enum proxy_action {
	PROXY_FAIL,	       /* 503 SlowDown */
	PROXY_ANSWER,	       /* with status, headers and body */
	PROXY_RESET,	       /* closes the connection; libcurl may then send again unasked */
	PROXY_SILENCE,	       /* never forwards; closes the connection when the rule is removed */
	PROXY_HOLD,	       /* forwards when the rule is removed, even if the client has gone */
	PROXY_HOLD_REPLY,      /* forwards at once, and replies when the rule is removed */
	PROXY_DELAY,	       /* by delay_ms more */
	PROXY_DROP_REPLY,      /* forwards, then closes the connection */
	PROXY_CORRUPT_REQUEST, /* flips a bit in the middle of the body */
	PROXY_CORRUPT_REPLY,
	PROXY_TRUNCATE_REPLY, /* closes the connection halfway through the body */
	PROXY_EMPTY_PAGE,     /* puts an empty, truncated page before the real one */
	PROXY_SCRIPT,
};

/* The first rule that matches a request, and is not used up, deals with it. */
struct proxy_rule {
	enum proxy_action action;
	unsigned verbs;
	const char *prefix; /* of the key within the site, or of a listing's prefix; NULL for all */
	unsigned skip;	    /* lets this many matching requests by first */
	unsigned times;	    /* 0 for no limit */
	unsigned delay_ms;
	int status;
	const char *headers, *body;
	/* Runs on a proxy thread, one at a time. It fills in reply and returns true, or false to forward. */
	bool (*script)(void *arg, const struct message *request, struct message *reply);
	void *arg;

	struct proxy *proxy; /* this field and those below are private to the proxy */
	unsigned matches;
	bool removed;
};

struct proxy_count {
	uint64_t requests;
	uint64_t bytes_up, bytes_down; /* of bodies */
	uint64_t round_trips; /* the longest series in which each began after the one before had ended */
};

/* With a zeroed site it is a mock: keys are whole paths, and what no rule answers gets a 502. */
struct proxy *proxy_start(struct s3_site upstream);
/* The same on 127.0.0.HOST. A port of 0 is any that is free. */
struct proxy *proxy_start_at(struct s3_site upstream, uint8_t host, uint16_t port);
/* Drops what is held, and frees the proxy and its rules. A proxy that still runs at exit stops then. */
void proxy_stop(struct proxy *proxy);
/* The upstream site, as reached through the proxy. */
struct s3_site proxy_site(const struct proxy *proxy);
/* http://127.0.0.1:PORT */
const char *proxy_url(const struct proxy *proxy);

/* Delays every request by this long. */
void proxy_set_latency(struct proxy *proxy, unsigned ms);
/* Cuts all connections and refuses new ones, or accepts again. */
void proxy_refuse(struct proxy *proxy, bool refusing);

/* The rule's strings must outlive it. */
struct proxy_rule *proxy_add(struct proxy *proxy, struct proxy_rule rule);
/* Removes the rule, and releases the requests that it holds. */
void proxy_remove(struct proxy_rule *rule);
void proxy_remove_all(struct proxy *proxy);
/* Counts the requests that the rule has dealt with or holds. */
unsigned proxy_hits(const struct proxy_rule *rule);

#define PROXY_RULE(proxy, ...) proxy_add(proxy, (struct proxy_rule){ .action = __VA_ARGS__ })

/* Counts the matching requests that have arrived since the last reset. */
struct proxy_count proxy_count(struct proxy *proxy, unsigned verbs, const char *prefix);
/* Counts the connections that were accepted since the last reset. */
unsigned proxy_connections(struct proxy *proxy);
void proxy_reset_counts(struct proxy *proxy);
