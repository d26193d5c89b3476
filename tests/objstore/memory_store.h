/*
 * A light S3 server for benchmarks, on loopback and on threads of the caller's own process. It keeps one
 * bucket in memory, and checks no signature or checksum, so that nearly all of the CPU is left to its
 * clients. It stands for a distant store: each request is delayed, and all share a link of a limited rate.
 * Calls are for the main thread.
 */
#pragma once

#include "tests/objstore/servers.h"

struct memory_store;

struct memory_store_link {
	uint64_t latency_ns;  /* added to each request */
	uint64_t bytes_per_s; /* of the bodies in each direction; 0 for no limit */
};

/* room_bytes is for all that is ever written. It is faulted in at once, so that no PUT pays for new pages. */
struct memory_store *memory_store_start(struct memory_store_link link, size_t room_bytes);
/* Drops all objects, and frees their room. No request may be under way. */
void memory_store_empty(struct memory_store *store);
/* Cuts all connections, and frees the store with its objects. */
void memory_store_stop(struct memory_store *store);
struct s3_site memory_store_site(const struct memory_store *store);
/* Counts the requests that have arrived since the start. */
uint64_t memory_store_requests(struct memory_store *store);
