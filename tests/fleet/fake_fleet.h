/*
 * Simulated daemons for the extender, on 127.0.0.2 and up, over TLS and on threads of this process; an API
 * server that has their Node objects; and a client that calls an extender as kube-scheduler does.
 *
 * The nodes know three kinds of names. `base` is cached on the first FAKE_WARM of them. `own-N` is cached
 * only on node N modulo the number that answer. Any other name does not exist.
 */
#pragma once

#include <jansson.h>

#include "tests/rig/process.h"

enum {
	FAKE_WARM = 8
};

struct fake_fleet_spec {
	size_t count, silent; /* the last `silent` nodes accept connections, and never answer */
	bool names_addresses; /* the certificate has each address, besides the name `blkd` */
	bool is_in_cluster;   /* the extender's environment has the API server's address */
};

struct fake_counts {
	uint64_t requests, connections, lookups; /* the last are the API server's */
};

/* There is one fleet at a time. */
void fake_fleet_start(struct fake_fleet_spec spec);
void fake_fleet_stop(void);
/* Makes each answer take this long, as a daemon's does while it reads its store. */
void fake_fleet_set_latency(unsigned ms);
struct fake_counts fake_fleet_counts(void);
const char *fake_fleet_ca(void);
const char *fake_node_url(size_t index);
size_t fake_node_bytes(void);
/* The options by which an extender finds the nodes. Those for the first release leave the API server out. */
const char *const *fake_fleet_options(bool is_first_release);

struct fake_scheduler {
	uint16_t port;
	const char *filter_verb;
	bool by_name; /* nodeCacheCapable */
	size_t count; /* offers the first so many nodes */
};

/* As docs/kubernetes/scheduler-config.yaml has it, with every node. */
struct fake_scheduler fake_scheduler_as_shipped(uint16_t port);
/* Filters and prioritizes a pod with these members in its annotations. Returns the best node, or -1. */
int fake_schedule(const struct fake_scheduler *scheduler, const char *annotations);
