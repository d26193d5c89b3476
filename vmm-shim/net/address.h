/* IPv4 and IPv6 addresses and their ranges, as plain values. These are pure functions, for any thread. */
#pragma once

#include <netinet/in.h>

#include "base/err.h"

enum {
	IP4_BYTES = 4,
	IP6_BYTES = 16,
};

struct ip_address {
	uint8_t len;		  /* IP4_BYTES or IP6_BYTES */
	uint8_t bytes[IP6_BYTES]; /* zero after `len` */
};

/* The addresses that have the same first `bits` as `first`. */
struct ip_range {
	struct ip_address first;
	uint8_t bits;
};

struct ip_text {
	char text[INET6_ADDRSTRLEN];
};

struct ip_address ip_from_bytes(const void *bytes, size_t len);
bool ip_parse(const char *text, struct ip_address *out);
struct ip_text ip_text(struct ip_address address);
bool ip_equal(struct ip_address a, struct ip_address b);
bool ip_is_multicast(struct ip_address address);

/* Parses ADDRESS/BITS, or one ADDRESS. */
int ip_range_parse(const char *text, struct ip_range *out, struct err *err);
/* The range of that many bits in which the address lies. */
struct ip_range ip_range_around(struct ip_address address, unsigned bits);
/* A range has no address of the other family. */
bool ip_range_has(struct ip_range range, struct ip_address address);
