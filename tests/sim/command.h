/* The commands that users and the operator give to a simulated host. */
#pragma once

#include "tests/sim/cluster.h"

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
	DO_EXTEND_HOT,
	DO_PIN,
	DO_EVICT,
	DO_REJOIN,
	DO_DRAIN,
	DO_STOP,
	DO_CALL
};

struct command {
	enum verb verb;
	struct ref_name ref, other;
	bool force, wait, ephemeral, store_durable, recursive;
	bool has_deadline;   /* so it may time out */
	struct image *image; /* an import's input or an export's output; nonzero where a diff differs */
	struct ref_name parts[SERIES_PARTS]; /* the volumes of a take, or the forks that a restore made */
	size_t take;			     /* the index of the take that is made or restored */
	char request_id[NAME_SIZE];	     /* of a fork, or empty */
	int (*call)(struct node *node, struct command *command); /* what DO_CALL runs on the host */
	void *arg;
	struct item item;
	struct items items;
	struct err err;
};

/*
 * Gives a user's command, and waits until it ends or the host crashes. Returns CRASHED if the host is not
 * serving, or had any fault meanwhile. Some commands are given twice, as by a client that retries, and the
 * repeat must change nothing.
 */
int host_do(struct host *host, struct command *command);
/* The same for the operator, whatever the host's state. Returns CRASHED only if it is down or crashes. */
int host_operate(struct host *host, struct command *command);
