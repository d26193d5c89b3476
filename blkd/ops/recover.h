/* `recover`: attaches here the volumes that a dead node had attached. ops.h says how commands run and fail.
 */
#pragma once

#include "blkd/ops/ops.h"
#include "blkd/schema/node_record.h"

struct dead_node {
	uint64_t id;
	char name[NAME_SIZE];
	char url[NODE_URL_SIZE]; /* or empty */
};

/* `who` is a name or an id. It refuses a name that several other nodes have had, even if they are retired. */
int ops_recover_find(struct node *node, const char *who, struct dead_node *out, struct err *err);
/* Returns -EBUSY, with a sentence that gives this evidence and says what to do. It never waits. */
int recover_refuse_alive(const struct dead_node *dead, const char *evidence, struct err *err);

struct recover_options {
	const char *prefix; /* of the names to recover; or NULL */
	bool force;	    /* do not look for signs of life */
	mode_t mode;	    /* these two are as in struct attach_options */
	gid_t group;
};

enum recovery_outcome {
	RECOVERY_ATTACHED,
	RECOVERY_TAKEN,	  /* another node got there first */
	RECOVERY_SKIPPED, /* the store does not have it as a disk that the dead node has attached */
	RECOVERY_FAILED,
};

struct recovered_volume {
	char name[NAME_SIZE];
	enum recovery_outcome outcome;
	char *reason; /* a sentence, unless it is attached */
	char path[SOCKET_PATH_SIZE];
	uint64_t recovered_unix_ns; /* when the checkpoint that the disk starts from was made */
};

struct recover_report {
	VEC(struct recovered_volume) volumes; /* in order of name */
};

/*
 * If the node has written lately, this first watches the store for further writes, and fails with -EBUSY if
 * it sees one. It returns 0 once it has tried every volume, whatever their outcomes. Free the report whatever
 * the result.
 */
int ops_recover(struct node *node, const struct dead_node *dead, const struct recover_options *options,
		struct recover_report *out, struct progress *progress, struct err *err);
void recover_report_free(struct recover_report *report);
