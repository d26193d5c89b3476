/*
 * Decides when a volume's head is written, and does so on one fiber for each volume that has work. All
 * that needs the store on a local volume's behalf goes through here, so it is retried without end,
 * survives the command that asked for it, and resumes after a restart.
 */
#pragma once

#include "blkd/volume/volume.h"

/* A FLUSH that waits for the store. */
struct store_flush {
	void (*done)(struct store_flush *flush, int res);
	uint64_t changes;
	struct link link;
};

void committers_init(struct node *node);
/* After any change to a volume's state or wishes. */
void committer_review(struct volume *volume);

void volume_want_space(struct volume *volume);
/* done runs later, once the store has every write so far. The volume must be dirty. */
void volume_flush_to_store(struct volume *volume, struct store_flush *flush);

/* Waits until the store has every change so far, and until the volume is released if nothing here needs it.
 */
int volume_wait_durable(struct volume *volume, struct err *err);
/* Waits for one change in the volume's state. Returns the committer's failure if there is a new one. */
int volume_wait(struct volume *volume, struct err *err);
