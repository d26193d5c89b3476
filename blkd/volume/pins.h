/*
 * Keeps the collector off every map that this node uses. A published layer is safe while a head that the
 * node owns has it, or the node's record pins it; and a layer just made from a safe one is safe under the
 * watermark, which moves only in an update that pins it. So the record has to be written only before a
 * commit would take away a layer's protection, or move it from one head to another.
 */
#pragma once

#include "blkd/volume/volume.h"

/* The layers that a commit publishes, and what else it does to the head. */
struct commit_scope {
	struct volume *volume;
	struct layer *root; /* NULL for a tombstone */
	struct layer **snapshots;
	size_t snapshot_count;
	bool removes_snapshots, releases;
};

void pins_init(struct node *node);
/* Makes the record, at a data directory's first use. Waits. */
int pins_register(struct node *node, struct err *err);
/* Waits until the record has all that is needed as of now. */
int pins_update(struct node *node, struct err *err);
/* Waits a little for an update if that would let the collector free something. thorough: however little. */
void pins_settle(struct node *node, bool thorough);
/* Reads the record. -EPERM if the node has been retired. */
int pins_vouch(struct node *node, struct err *err);
/* Waits. Deletes the holds that other nodes left for this one, once it has pinned what it needs. */
int pins_clear_holds(struct node *node, struct err *err);

/* Whether the record must be updated before this commit is sent. */
bool pins_block(const struct commit_scope *scope);
void pins_committed(const struct commit_scope *scope);
/* The volume's head no longer protects anything. */
void pins_lose_guard(struct volume *volume);
