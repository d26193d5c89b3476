/* Checks and small steps that several commands share. */
#pragma once

#include "blkd/ops/ops.h"
#include "blkd/volume/lookup.h"

int check_size(uint64_t size_bytes, struct err *err);
/* Refuses to make more names when the catalogue would crowd the log, or the node is retired. */
int check_catalogue(struct node *node, size_t more_names, struct err *err);
/* A new volume's `about`, with the default key unless the settings name one. */
int attributes_new(struct node *node, const struct settings *settings, struct attributes *out,
		   struct err *err);
/* Waits until the store has accepted or refused a new volume's name. -EALREADY if its request made it before.
 */
int wait_for_claim(struct volume *volume, struct err *err);

/* A head's snapshots, with this node's edits if it holds the volume. Zero is empty. */
struct roster_entry {
	struct snapshot snapshot;
	bool durable;
};

struct roster {
	struct head head;
	VEC(struct roster_entry) list;
};

int roster_read(struct node *node, const char *name, struct roster *out, struct err *err);
void roster_free(struct roster *roster);
#define AUTO_ROSTER __attribute__((cleanup(roster_free)))
void describe_record(const struct node *node, const char *name, const struct attributes *attrs,
		     const struct roster_entry *record, struct item *out);

/* Visits the REF, and if that turns out to be a sandbox snapshot, its parts in turn. */
int each_part(struct node *node, const struct ref_name *ref,
	      int (*visit)(void *arg, const struct ref_name *disk, struct err *err), void *arg,
	      struct err *err);
struct sandbox_item;
/* Describes what has just been taken. It never waits. */
void sandbox_describe_new(const struct volume *volume, const struct snapshot *manifest,
			  struct sandbox_item *out);
/* Ends a sandbox snapshot's reservation, if it has one. */
void sandbox_lapse(struct volume *volume);
/* Ends an old reservation. Removes a sandbox snapshot that holds nothing, and says so. It never waits. */
bool sandbox_tidy(struct volume *volume);
/* After a restart, drops what a crash left half made. */
void sandbox_recover(struct volume *volume);

/* Starts the fiber that takes automatic snapshots, removes expired volumes and runs gc on its schedule. */
void housekeeper_start(struct node *node);
/* ops_snapshot, for one that retention may remove. */
int snapshot_automatically(struct node *node, const struct ref_name *ref, struct err *err);
