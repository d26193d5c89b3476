/*
 * Each volume has a committer: a fiber that runs while the volume has work, in rounds that share a pool of
 * slots. Everything that needs the store on a local volume's behalf is done there. So it is retried without
 * end, outlives the command that asked for it, and resumes after a restart.
 */
#pragma once

#include "blkd/volume/volume.h"

/* A guest's flush that waits for the store. */
struct store_flush {
	void (*done)(struct store_flush *flush, int res);
	uint64_t changes;
	struct link link;
};

void committers_init(struct node *node);
/* Schedules the volume's next round. Call it after any change to the volume's state, users or wanted work. */
void committer_review(struct volume *volume);

/* Asks for an upload now, to free room in the log. */
void volume_want_space(struct volume *volume);
/* flush->done runs later, once the store has every write so far. The volume must be dirty. */
void volume_flush_to_store(struct volume *volume, struct store_flush *flush);

/*
 * Waits until the store has every change so far, and until the volume is released if nothing here uses it.
 * With no changes, it still checks that the node owns the volume. Returns -ESTALE if the volume is fenced.
 */
int volume_wait_durable(struct volume *volume, struct err *err);
/* Waits until volume->changed is woken. Returns the committer's failure if there is a new one. */
int volume_wait(struct volume *volume, struct err *err);
