/* The simulated hosts, each running the real node logic. */
#pragma once

#include "blkd/ops/ops.h"
#include "tests/sim/oracle.h"
#include "tests/sim/world.h"

enum {
	HOSTS = 3,
	SERIES_PARTS = 2,
	/* Results of a command that leave its outcome unknown. */
	CRASHED = -1000,
	REFUSED = -1001 /* by the store, which did refuse requests meanwhile */
};

enum fault {
	FAULT_KILL,
	FAULT_POWER,
	FAULT_LOSS, /* the node is wiped, or given up while it still runs */
	FAULTS,
};

enum host_state {
	HOST_SERVING,
	HOST_IN_REPAIR, /* what it held counts as lost, and users keep away until the operator has seen to it
			 */
	HOST_ABANDONED, /* likewise, but for good */
};

struct host {
	char name[8];
	struct loop *loop;
	struct node *node; /* NULL until it has opened */
	struct node_config config;
	uint64_t id;
	uint64_t life;		     /* counts blows */
	uint64_t last_fault[FAULTS]; /* the life that each kind began */
	enum host_state state;
	bool has_lost_record; /* another has written its record, so it may fail at anything, but must not lie
			       */
	bool has_copy;	      /* its data directory was copied at some time */
	unsigned commands;    /* under way */
	int64_t clock_ahead_ns;
	struct ref_name last_pinned; /* in its cache; or empty */
	struct waitq changed, needs_repair;
};

/* The last is no user's. It runs copies of the others. */
extern struct host hosts[HOSTS + 1];

void cluster_begin(void);
/* After each step of the world: notices hosts that have lost their ids. */
void cluster_watch(void);
/* Gives it a new data directory, and chooses its configuration. */
void host_format(struct host *host);
/* On a new data directory, if it has none. */
void host_start(struct host *host);
/* Waits a little first, and often crashes it again during its recovery. */
void host_start_with_crashes(struct host *host);
bool host_is_serving(const struct host *host);
void host_wait_up(struct host *host);
/* It stays down until host_start. */
void host_crash(struct host *host, enum fault fault);
/* Nobody counts on what it holds any more, though it runs on. */
void host_give_up(struct host *host, enum host_state state);
/* What a user makes of a result from a host that was in this life when it was asked: rc or CRASHED. */
int host_result(struct host *host, uint64_t life, int rc);
/* Times for a data directory whose files have just been made. */
struct file_times new_file_times(void);
/* Where `attach` serves it. */
struct vhost_server *host_server(const struct host *host, const char *volume);
