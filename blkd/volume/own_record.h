/*
 * Writes this node's record in the store. The record carries the GC roots that layer/protection.h asks for,
 * the watermark, the pack counters that the node has reserved, and the stamp by which membership.h detects a
 * twin. One fiber does the writing, so any number of callers share a write. Every call with an err may wait.
 */
#pragma once

#include "blkd/volume/volume.h"

void own_record_init(struct node *node);
/* Waits until the node may write to the store, and then until the record has all that is needed as of now. */
int own_record_update(struct node *node, struct err *err);
/* The same without that first wait, for the steps that confirm the node's identity. */
int own_record_write(struct node *node, struct err *err);
/* Call it before making new packs. It updates the record if few reserved pack counters are left. */
int own_record_reserve_counters(struct node *node, struct err *err);
/*
 * Updates the record if that would let the collector free a fair amount, or with `thorough` anything at all.
 * It waits only a few seconds for the store, and ignores a failure.
 */
void own_record_settle(struct node *node, bool thorough);
struct node_profile own_record_profile(const struct node *node);
/*
 * Call it when the profile has changed. It waits two seconds at most for the store to have the change, and
 * not at all in an outage. The write goes on in the background.
 */
void own_record_announce(struct node *node);
/*
 * Deletes the takeover roots of the volumes that this node knows it has lost. It first updates the record, so
 * that its own GC roots take their place.
 */
int own_record_clear_takeovers(struct node *node, struct err *err);

/*
 * A write of the record fails if the node is retired or has a twin, so one that lands vouches for the node.
 * After this call, the volume is not committed until a write that begins later has landed.
 */
void own_record_want_vouching(struct volume *volume);
bool own_record_has_vouched(const struct volume *volume);
/* If no write has vouched for the volume yet, reads the record instead. That is enough before a tombstone. */
int own_record_check_by_reading(struct volume *volume, struct err *err);
