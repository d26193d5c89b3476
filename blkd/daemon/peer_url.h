/*
 * The values of --peer and --advertise, and which of the addresses that are found may be sent the token.
 * These are pure functions, for any thread.
 */
#pragma once

#include <sys/socket.h>

#include "base/err.h"

enum peer_source {
	PEER_FIXED, /* the value is the peer's URL */
	PEER_STORE,
	PEER_DNS, /* the value is DNS_PREFIX and a URL */
};

#define DNS_PREFIX "dns+"

enum peer_source peer_source_of(const char *value);
int peer_value_check(const char *value, struct err *err);

/* Checks a URL from the store or from DNS: as node_url_check does, and its host if that is an address. */
int peer_url_check(const char *url, struct err *err);
/* False for link-local, multicast and unspecified addresses, and for those of clouds' metadata services. */
bool peer_address_is_allowed(const struct sockaddr *address);

/* The URL of a node that listens there, or NULL if the address does not say how to reach it. */
char *peer_url_of_listen(const char *address, bool has_tls);
