/* The simulated hosts, each running the real node logic, and the commands that can be given to them. */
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

enum blow {
	BLOW_KILL,
	BLOW_POWER,
	BLOW_LOSS, /* the node is wiped, or given up while it still runs */
	BLOWS,
};

enum duty {
	DUTY_SERVING,
	DUTY_MENDING, /* what it held counts as lost, and users keep away until the operator has seen to it */
	DUTY_NONE,    /* likewise, but for good */
};

struct host {
	char name[8];
	struct loop *loop;
	struct node *node; /* NULL until it has opened */
	struct node_config config;
	uint64_t id;
	uint64_t life;		   /* counts blows */
	uint64_t last_blow[BLOWS]; /* the life that each kind began */
	enum duty duty;
	bool is_usurped;   /* another has written its record, so it may fail at anything, but must not lie */
	bool has_copy;	   /* its data directory was copied at some time */
	unsigned commands; /* under way */
	int64_t clock_ahead_ns;
	struct ref_name last_pinned; /* in its cache; or empty */
	struct waitq changed, needs_mending;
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
void host_start_shakily(struct host *host);
bool host_is_serving(const struct host *host);
void host_wait_up(struct host *host);
/* It stays down until host_start. */
void host_crash(struct host *host, enum blow blow);
/* Nobody counts on what it holds any more, though it runs on. */
void host_give_up(struct host *host, enum duty duty);
/* What a user makes of a result from a host that was in this life when it was asked: rc or CRASHED. */
int host_result(struct host *host, uint64_t life, int rc);
/* Times for a data directory whose files have just been made. */
struct file_times new_file_times(void);

enum verb {
	DO_CREATE,
	DO_IMPORT,
	DO_ATTACH,
	DO_DETACH,
	DO_CHECKPOINT,
	DO_SNAPSHOT,
	DO_FORK,
	DO_ROLLBACK,
	DO_REMOVE,
	DO_EXPORT,
	DO_VERIFY,
	DO_DIFF,
	DO_LIST,
	DO_INFO,
	DO_GC,
	DO_RETIRE,
	DO_RESERVE,
	DO_TAKE,
	DO_RESTORE,
	DO_TEACH,
	DO_PIN,
	DO_EVICT,
	DO_REJOIN,
	DO_DRAIN,
	DO_STOP
};

struct command {
	enum verb verb;
	struct ref_name ref, other;
	bool force, wait, ephemeral, store_durable, recursive;
	bool impatient;	     /* it may time out */
	struct image *image; /* in for an import, out for an export; a diff marks what changed */
	struct ref_name parts[SERIES_PARTS]; /* in for a take, and the forks of a restore */
	size_t take;			     /* likewise */
	char request_id[NAME_SIZE];	     /* of a fork, or empty */
	struct item item;
	struct items items;
	struct err err;
};

/*
 * Waits until it has ended, or the host has crashed. CRASHED if the host took any blow meanwhile. Some
 * commands are given twice, as by a client that retries, and the repeat must change nothing.
 */
int host_do(struct host *host, struct command *command);
/* The same for the operator, whatever the host's duty. CRASHED only if it did crash. */
int host_operate(struct host *host, struct command *command);
/* Where `attach` serves it. */
struct vhost_server *host_server(const struct host *host, const char *volume);
