/* An actor's series of sandbox snapshots. Any host may take the next one, or restore the latest. */
#pragma once

#include "tests/sim/model.h"

/* What one attempt to take a snapshot would hold. Its index in `takes` is written into its labels. */
struct take {
	struct snapshot_model parts[SERIES_PARTS];
	bool is_unsure; /* its outcome is unknown, so it may take effect at any later time */
};

struct series {
	struct ref_name ref;
	VEC(struct take *) takes;
	size_t durable; /* one more than the index of the latest that the store is known to have had */
};

/* Takes the next snapshot. Both volumes must be attached on one host, and may be the same. */
void series_take(struct series *series, struct model *const models[SERIES_PARTS]);
/*
 * Forks the latest snapshot that the host knows of. Returns NULL if there is none, or the outcome is unknown.
 */
struct take *series_restore(struct series *series, struct host *host, struct command *command);
/*
 * Demands that the latest snapshot is whole or absent, and no older than what was reported durable. Call it
 * on a new host, once the faults have ended.
 */
void series_check(struct series *series, struct host *host);
