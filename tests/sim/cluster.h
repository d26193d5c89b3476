/*
 * The simulated hosts, each running the real node logic on a loop, a disk and a RocksDB of its own. Every
 * fault begins a new "life" of its host, so a caller can tell whether one came while it waited.
 */
#pragma once

#include "blkd/ops/ops.h"
#include "tests/sim/oracle.h"
#include "tests/sim/world.h"

enum {
	/* Enough for a volume's owner, a node that takes it over, and a collector. */
	HOSTS = 3,
	/* A sandbox snapshot has the memory and one disk. */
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
	HOST_IN_REPAIR, /* its data counts as lost, and users keep away until it is repaired */
	HOST_ABANDONED, /* likewise, but it is never repaired */
};

struct host {
	char name[8];
	struct loop *loop;
	struct node *node; /* NULL until it has opened */
	struct node_config config;
	struct disk
		*devices[2]; /* or NULL. They stay with the host whatever becomes of its data directory. */
	uint64_t id;
	uint64_t life;		     /* counts the faults so far */
	uint64_t last_fault[FAULTS]; /* the life that the latest fault of each kind began */
	enum host_state state;
	bool has_lost_record; /* another node wrote its record, so it may fail, but must not lie */
	bool has_copy;	      /* its data directory was copied at some time */
	unsigned commands;    /* under way */
	int64_t clock_ahead_ns;
	struct ref_name last_pinned; /* the last REF that it pinned, or empty */
	struct waitq changed, needs_repair;
};

/* Users never touch the last host. It runs twins, which are copies of the others. */
extern struct host hosts[HOSTS + 1];

void cluster_begin(void);
/* Call it after each step of the world, to notice hosts that have lost their ids. */
void cluster_watch(void);
/* Gives the host a new data directory, and chooses its configuration. */
void host_format(struct host *host);
/* Starts the host's daemon, on a new data directory if it has none. It does not wait. */
void host_start(struct host *host);
/* Starts the host after a delay, and often crashes it again during its recovery. May wait. */
void host_start_with_crashes(struct host *host);
bool host_is_serving(const struct host *host);
void host_wait_up(struct host *host);
/* The host stays down until host_start. */
void host_crash(struct host *host, enum fault fault);
/* From now on the models count the host's data as lost, though the host goes on running. */
void host_give_up(struct host *host, enum host_state state);
/*
 * Returns rc if the host is still in the life in which it was asked, and otherwise CRASHED. A failure on a
 * host that has lost its record gives the host up.
 */
int host_result(struct host *host, uint64_t life, int rc);
/* Returns the times of a data directory whose files have just been made. */
struct file_times new_file_times(void);
/* Returns the server on which the volume is attached, or NULL. */
struct vhost_server *host_server(const struct host *host, const char *volume);
