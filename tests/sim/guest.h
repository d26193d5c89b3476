/*
 * A simulated guest. It sends bursts of concurrent requests, which may overlap, and checks them against a
 * track.
 */
#pragma once

#include "tests/sim/cluster.h"

enum {
	/* Enough for requests to overlap, and at least RUNS, so that one burst can read every cell. */
	BURST_IOS_MAX = 6
};

struct request {
	struct fake_io fake;
	size_t sector, count;
	uint32_t pattern; /* what a write fills its sectors with */
};

struct burst {
	struct host *host;
	const struct loop *loop;
	uint64_t life;
	struct vhost_server *server;
	size_t first_image; /* the index of the track's latest image when the burst began */
	struct request requests[BURST_IOS_MAX];
	size_t count;
	bool is_durable; /* it has a write that completes only when synced */
};

/* Submits a random burst, and extends the track by its writes. */
void burst_start(struct burst *burst, struct host *host, struct vhost_server *server, struct track *track,
		 bool write_through);
/* Likewise, but it zeroes the whole disk. */
void burst_start_wipe(struct burst *burst, struct host *host, struct vhost_server *server,
		      struct track *track);
/* Submits reads of scattered blocks. */
void burst_start_reads(struct burst *burst, struct host *host, struct vhost_server *server,
		       const struct track *track);
/*
 * Waits for the burst, and checks what it read. Where writes overlapped, it reads which one won, and extends
 * the track by that. Returns 0, CRASHED, or a request's failure.
 */
int burst_finish(struct burst *burst, struct track *track);

/* Submits one read, which stays in flight beside later bursts and may see any of them. */
void long_read_start(struct burst *burst, struct host *host, struct vhost_server *server,
		     const struct track *track);
int long_read_finish(struct burst *burst, const struct track *track);

/* Returns rc, after making sure that it is 0 or CRASHED. */
int guest_expect(int rc, const char *volume);

/* Writes at most one block's sectors, and records that in no track. May wait, as may the calls below. */
int guest_write_untracked(struct host *host, struct vhost_server *server, size_t count);
int guest_flush(struct host *host, struct vhost_server *server);
int guest_read_all(struct host *host, struct vhost_server *server, struct image *out);
/* Reads the first two runs and the hole between them in order, as a copy of the disk would. */
int guest_scan(struct host *host, struct vhost_server *server, const struct track *track);
