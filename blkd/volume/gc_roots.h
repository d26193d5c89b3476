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

void gc_roots_init(struct node *node);
/* Waits until the record has all that is needed as of now, and first until the node may write to the store.
 */
int gc_roots_update(struct node *node, struct err *err);
/* Likewise, but without that first wait. The first write after a start also reserves pack counters. */
int gc_roots_write(struct node *node, struct err *err);
/* Before new packs are made. Waits for an update if few reserved pack counters are left. */
int gc_roots_reserve_counters(struct node *node, struct err *err);
/* Waits a little for an update if that would let the collector free something. thorough: however little. */
void gc_roots_settle(struct node *node, bool thorough);
/* From now on the volume's head may be written only after a new write of the record. */
void gc_roots_want_vouching(struct volume *volume);
/* Whether that write has landed, which shows that the node was not retired and had no twin. */
bool gc_roots_have_vouched(const struct volume *volume);
/* Waits. If that write has not landed, reads the record, which is enough before a tombstone. */
int gc_roots_check_by_reading(struct volume *volume, struct err *err);
/* Waits. Deletes the holds that other nodes left for this one, once it has pinned what it needs. */
int gc_roots_clear_takeovers(struct node *node, struct err *err);

/* Whether the record must be updated before this commit is sent. */
bool gc_roots_block(const struct commit_scope *scope);
void gc_roots_committed(const struct commit_scope *scope);

enum guard_place {
	IN_ROOT,
	IN_SNAPSHOT,
};

/* For a new published layer whose map the volume's head has. */
void gc_roots_guard(struct volume *volume, struct layer *layer, enum guard_place place);
/* The node has lost its id, so neither its heads nor its record protect anything. */
void gc_roots_forget(struct node *node);
/* The volume's head no longer protects anything. */
void gc_roots_lose_guard(struct volume *volume);
