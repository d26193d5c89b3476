/*
 * The values of --peer and --advertise, and which of the addresses that are found may be connected to.
 * These functions are for any thread, and never wait.
 */
#pragma once

#include <curl/curl.h>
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
/*
 * Checks a URL from a node's record, which is to be sent the token. trusts_tls says that only the fleet's own
 * certificates pass. The URL must then be https://, and otherwise it must be http:// on loopback.
 */
int peer_url_check_stored(const char *url, bool trusts_tls, struct err *err);
/* False for link-local, multicast and unspecified addresses, and for those of clouds' metadata services. */
bool peer_address_is_allowed(const struct sockaddr *address);
/* For CURLOPT_OPENSOCKETFUNCTION, since a name that has passed peer_url_check may still lead anywhere. */
curl_socket_t peer_socket_open(void *arg, curlsocktype purpose, struct curl_sockaddr *address);

/* The URL of a node that listens there, or NULL if the address does not say how to reach it. */
char *peer_url_of_listen(const char *address, bool has_tls);
