/* A simulated guest: bursts of concurrent requests that do not overlap, checked against a track. */
#pragma once

#include "tests/sim/cluster.h"

enum {
	BURST_IOS_MAX = 6
};

struct burst {
	struct host *host;
	const struct loop *loop;
	uint64_t life;
	struct fake_io ios[BURST_IOS_MAX];
	size_t count;
	bool is_durable; /* it has a write that completes only when synced */
};

/* Extends the track by the burst's writes. */
void burst_start(struct burst *burst, struct host *host, struct vhost_server *server, struct track *track,
		 bool write_through);
/* Waits, and checks what was read. Returns 0, CRASHED, or a request's failure. */
int burst_finish(struct burst *burst, const struct track *track);
int guest_flush(struct host *host, struct vhost_server *server);
int guest_read_all(struct host *host, struct vhost_server *server, struct image *out);
