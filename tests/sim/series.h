/* An actor's series of sandbox snapshots, each of two parts. Any host may take the next, or restore the
 * latest. */
#pragma once

#include "tests/sim/model.h"

/* What one attempt to take it would hold. Its index is in its labels. */
struct take {
	struct snapshot_model parts[SERIES_PARTS];
	bool is_unsure; /* of the outcome, so it may come to be at any later time */
};

struct series {
	struct ref_name ref;
	VEC(struct take *) takes;
	size_t durable; /* one more than the index of the latest that the store is known to have had */
};

/* Both volumes are attached on one host. They may be the same. */
void series_take(struct series *series, struct model *const models[SERIES_PARTS]);
/* Forks the latest that the host knows of. Returns NULL if there is none, or the outcome is unknown. */
struct take *series_restore(struct series *series, struct host *host, struct command *command);
/* On a new host with no faults: it is whole or absent, and no older than what was reported durable. */
void series_check(struct series *series, struct host *host);
