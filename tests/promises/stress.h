/* Stress tests, which `make test` runs briefly and `make test-long` at length. */
#pragma once

#include "tests/promises/cluster.h"

/* Slow cold reads among fast writes, while the daemon is stopped or killed and started again. */
void stress_restarts(enum vhost_reconnect way, unsigned restarts);
/* One disk's ring is stopped behind a stalled read, while another disk is attached and used. */
void stress_stopping_ring(unsigned stall_ms);
/* Random writes, zeroes, discards and flushes on four queues, until they add up to cache_fills caches. */
void stress_reused_space(unsigned cache_fills);
/*
 * Forks that share unpublished data read and write on queue threads, while commands freeze, publish and
 * remove the layers under them, and the cache and the maps' memory are far too small. options go to the
 * daemon.
 */
void stress_queue_threads(unsigned rounds, const char *const *options);
/* The store returns 503, then refuses connections, then is silent, each for at least this long. */
void stress_outages(unsigned each_ms);
/* A node is lost for good while its PUTs overtake each other. */
void stress_lost_node(uint64_t seed);
