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

struct host {
	char name[8];
	struct loop *loop;
	struct node *node; /* NULL until it has opened */
	struct node_config config;
	uint64_t id;
	uint64_t life;		   /* counts blows */
	uint64_t last_blow[BLOWS]; /* the life that each kind began */
	bool is_given_up;
	int64_t clock_ahead_ns;
	struct waitq changed;
};

extern struct host hosts[HOSTS];

void cluster_begin(void);
void host_start(struct host *host);
void host_wait_up(struct host *host);
/* It stays down until host_start. */
void host_crash(struct host *host, enum blow blow);
/* Nobody counts on it any more, though it runs on. */
void host_give_up(struct host *host);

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
/* Where `attach` serves it. */
struct vhost_server *host_server(const struct host *host, const char *volume);
