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

void volume_first_change(struct volume *volume);

static inline void volume_changed(struct volume *volume)
{
	if (volume->changes++ == volume->committed)
		volume_first_change(volume);
}

/* Counts a change other than a write, and notes the volume. */
void volume_amend(struct volume *volume);
/* A volume that the store has not heard of, with no data. The log must have room for notes. */
struct volume *volume_new_empty(struct node *node, const char *name, enum ownership ownership,
				const struct attributes *attrs);
/* The log must have room for notes. */
void volume_remove_snapshot(struct volume *volume, const struct snapshot *snapshot);
/* Drops its data at once, and its head as soon as the store allows. The log must have room for notes. */
void volume_start_removal(struct volume *volume);
void volume_want_space(struct volume *volume);
/* done runs later, once the store has every write so far. The volume must be dirty. */
void volume_flush_to_store(struct volume *volume, struct store_flush *flush);

/* Waits until the store has every change so far, and until the volume is released if nothing here needs it.
 */
int volume_wait_durable(struct volume *volume, struct err *err);
/* Waits for one change in the volume's state. Returns the committer's failure if there is a new one. */
int volume_wait(struct volume *volume, struct err *err);
