/* The guest's TCP ports that --publish offers on the host. */
#pragma once

#include <jansson.h>

#include "vmm-shim/net/policy.h"

struct published_port {
	struct ip_address address;
	uint16_t port; /* 0 until published_reserve has chosen one, if the user left that to us */
	uint16_t guest_port;
};

struct published {
	struct published_port each[POLICY_PORTS_MAX];
	unsigned count;
};

/* Adds [ADDRESS:]PORT:GUEST_PORT. */
int published_add(struct published *published, const char *text, struct err *err);
/*
 * Checks that the host's port is free, or chooses one. Returns a socket that keeps the kernel from choosing
 * it for anyone else, yet lets passt listen on it; or a negative errno.
 */
int published_reserve(struct published_port *port, unsigned wait_s, struct err *err);
/* A new array of objects with address, port and guest_port. */
json_t *published_json(const struct published *published);
