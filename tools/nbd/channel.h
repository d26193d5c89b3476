/*
 * One vhost-user queue that many threads share, since a disk serves only one connection at a time. If the
 * daemon goes away, the channel reconnects as QEMU does, and the next daemon finishes the requests in flight.
 */
#pragma once

#include "base/err.h"

struct channel;

/* The channel lasts until the process ends. */
int channel_open(const char *path, struct channel **out, uint64_t *size_bytes, struct err *err);
/*
 * Runs a virtio-blk request of whole sectors, and blocks until it has ended. data is the source of a write or
 * the destination of a read, of at most BACKEND_DATA_BYTES_MAX, and otherwise NULL.
 */
int channel_run(struct channel *channel, uint32_t type, uint64_t offset_bytes, void *data, size_t len,
		struct err *err);
