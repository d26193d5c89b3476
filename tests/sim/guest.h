/* A simulated guest: bursts of concurrent requests, which may overlap, checked against a track. */
#pragma once

#include "tests/sim/cluster.h"

enum {
	BURST_IOS_MAX = 6
};

struct request {
	struct fake_io fake;
	size_t sector, count;
	uint32_t pattern; /* of a write */
};

struct burst {
	struct host *host;
	const struct loop *loop;
	uint64_t life;
	struct vhost_server *server;
	size_t first_image; /* the track's latest before it began */
	struct request requests[BURST_IOS_MAX];
	size_t count;
	bool is_durable; /* it has a write that completes only when synced */
};

/* Extends the track by the burst's writes. */
void burst_start(struct burst *burst, struct host *host, struct vhost_server *server, struct track *track,
		 bool write_through);
/* Likewise, but it zeroes the whole disk. */
void burst_start_wipe(struct burst *burst, struct host *host, struct vhost_server *server,
		      struct track *track);
/* Reads of scattered blocks. */
void burst_start_reads(struct burst *burst, struct host *host, struct vhost_server *server,
		       const struct track *track);
/*
 * Waits, and checks what was read. Where writes overlapped it reads which one won, and extends the track by
 * that. Returns 0, CRASHED, or a request's failure.
 */
int burst_finish(struct burst *burst, struct track *track);

/* One read, which stays in flight beside later bursts and may see any of them. */
void long_read_start(struct burst *burst, struct host *host, struct vhost_server *server,
		     const struct track *track);
int long_read_finish(struct burst *burst, const struct track *track);

/* Returns rc, after making sure that it is 0 or CRASHED. */
int guest_expect(int rc, const char *volume);

/* One write of at most a block's sectors, which no track follows. */
int guest_write_untracked(struct host *host, struct vhost_server *server, size_t count);
int guest_flush(struct host *host, struct vhost_server *server);
int guest_read_all(struct host *host, struct vhost_server *server, struct image *out);
/* Reads the first two runs and the hole between them in order, as a copy of the disk would. */
int guest_scan(struct host *host, struct vhost_server *server, const struct track *track);
