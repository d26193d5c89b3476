/*
 * A scripted guest that uses one disk in whole blocks. Its writes go into its replica, and every read is
 * checked against the replica. It reconnects when the daemon restarts. Use it only on the main thread.
 * Nothing is freed before exit.
 */
#pragma once

#include "tests/promises/replica.h"
#include "tests/rig/prng.h"
#include "vhost/driver.h"

#define SANDBOX_IO_BYTES_MAX (256 * KIB)
#define SANDBOX_IOS_MAX 64

/* One request. */
struct sandbox_io {
	struct vhost_request request;
	enum {
		SANDBOX_IO_FREE,
		SANDBOX_IO_IN_FLIGHT,
		SANDBOX_IO_DONE
	} state;
	uint32_t version; /* a write's number */
	/* A read that overlaps a write may see these versions, from its start, or the newer ones. */
	uint32_t before[SANDBOX_IO_BYTES_MAX / REPLICA_BLOCK];
};

struct sandbox {
	struct vhost_driver *driver;
	struct replica *replica;
	struct sandbox_io ios[SANDBOX_IOS_MAX];
};

struct sandbox *sandbox_connect(const char *socket, struct replica *replica,
				struct vhost_driver_options options);
/* Attaches and connects. */
struct sandbox *sandbox_open(struct node *node, const char *ref, struct replica *replica);
/* The same with no hot set and no fetching around a miss, so that the test decides what is fetched. */
struct sandbox *sandbox_open_on_demand(struct node *node, const char *ref, struct replica *replica);
/* Like sandbox_open, but first creates the volume, and then writes its first data_bytes. */
struct sandbox *sandbox_create(struct node *node, const char *name, uint64_t size_bytes, uint64_t data_bytes);
/* Stop and start the ring, as a VMM does when it pauses and resumes the guest. */
void sandbox_stop_ring(struct sandbox *sandbox);
void sandbox_start_ring(struct sandbox *sandbox);
/* Hangs up, and returns the replica. */
struct replica *sandbox_close(struct sandbox *sandbox);

/* Submits a request without waiting for it. type is VIRTIO_BLK_T_IN and so on. */
struct sandbox_io *sandbox_begin(struct sandbox *sandbox, uint32_t type, uint64_t offset_bytes, uint64_t len);
/* Whether the request finishes within this time. A test may wait briefly to see that it does not. */
bool sandbox_finishes(struct sandbox *sandbox, const struct sandbox_io *io, unsigned ms);
/* Waits for the request, and returns its result. */
int sandbox_finish(struct sandbox *sandbox, struct sandbox_io *io);
/* Waits for all requests, which must succeed. */
void sandbox_drain(struct sandbox *sandbox);
int sandbox_try(struct sandbox *sandbox, uint32_t type, uint64_t offset_bytes, uint64_t len);

/* These wait for their requests, which must succeed. */
void sandbox_write(struct sandbox *sandbox, uint64_t offset_bytes, uint64_t len);
void sandbox_read(struct sandbox *sandbox, uint64_t offset_bytes, uint64_t len);
void sandbox_flush(struct sandbox *sandbox);
void sandbox_verify(struct sandbox *sandbox);
/* Overwrites this share of the disk's blocks, each chosen at random. */
void sandbox_scatter(struct sandbox *sandbox, struct prng *prng, unsigned percent);
