/*
 * The disk behind the plugin: an attached volume, or an instant, which can only be read. nbdkit calls from
 * many threads at once. A call waits for as long as the daemon is away; `blkctl nbd` decides when to give up.
 */
#pragma once

#include "client/disk.h"

/* The most data in one read or write. The daemon answers such a range from one buffer. */
#define BACKEND_DATA_BYTES_MAX MIB
/* How long to wait before trying a daemon again that was away. */
#define BACKEND_RETRY_US 50000

/* The variable that has a remote node's token, which would be public among the plugin's parameters. */
#define BACKEND_TOKEN_VARIABLE "BLKD_NBD_TOKEN"

struct backend {
	uint64_t size_bytes;
	/* Reads any range of bytes. */
	int (*read)(struct backend *backend, uint64_t offset_bytes, void *out, size_t len, struct err *err);
	/* Visits ranges without gaps from the start of the query, as disk_reader_extents does. */
	int (*extents)(struct backend *backend, const struct extent_query *query, struct err *err);
	/*
	 * These two are NULL if it is read-only. write takes any range, and zeroes any length if data is
	 * NULL.
	 */
	int (*write)(struct backend *backend, uint64_t offset_bytes, const void *data, size_t len,
		     struct err *err);
	/* Covers all writes that have returned, on any thread. */
	int (*flush)(struct backend *backend, struct err *err);
};

/* A backend, and the arguments that it was opened with, last until the process ends. It clones `api`. */
int volume_backend_open(const struct client *api, const struct ref_name *ref, const char *attachment,
			struct backend **out, struct err *err);
int instant_backend_open(const struct client *api, const struct ref_name *ref,
			 const struct disk_instant *instant, struct backend **out, struct err *err);
