/*
 * Makes sure that only one data directory acts as a node, although directories are copied, cloned and put
 * back from backups. Two directories with one id are twins. docs/collection.md has the protocol.
 *
 * Each write of the node's record carries a random stamp, which is synced to the log first. A node that finds
 * another stamp in the record, or finds that its heads have changed without it, gives up its id and goes on
 * as a new node. All that it held is then orphaned, and is fenced. The same happens when a node is retired,
 * except that it takes a new id only when it is told to.
 */
#pragma once

#include "blkd/volume/node.h"

/*
 * Called at the start, once the log can be written. It confirms the identity in the background. It waits for
 * that only at a data directory's first use, or briefly if the files look as if they were restored.
 */
int membership_start(struct node *node, struct err *err);
/* Saves that the daemon is stopping, and lets nothing new go to the store. It never waits. */
void membership_stop(struct node *node);

/*
 * Waits until the node may write to the store. Returns -EPERM if it is retired, or why it could not find out.
 */
int membership_wait(struct node *node, struct err *err);
/* Returns -EPERM if the node is known to be retired. It never waits. */
int membership_check(const struct node *node, struct err *err);

/* Starts a read of the record, so that it can run beside another request. Returns the read's number. */
uint64_t membership_start_read(struct node *node);
/* Waits for that read, and then does what membership_wait does. */
int membership_wait_for_read(struct node *node, uint64_t read_number, struct err *err);
/*
 * Reads the record, but waits only briefly for it, and not at all in an outage. Returns whether it waited in
 * vain.
 */
bool membership_read_briefly(struct node *node);

/*
 * Reads the node's record from the store, and acts on what it shows. Returns -EPERM if the node is retired,
 * and -ESTALE if it has a new id now. A record that has never been written comes back empty. The caller frees
 * out->gc_roots.items.
 */
int membership_read(struct node *node, struct node_record *out, struct err *err);
/* Remembers how an attempt to read or write the record ended, for `status` and for those who wait. */
void membership_record_result(struct node *node, int rc, const struct err *err);
/* Gives up the node's id for a new one. The reason completes "this node has a new id, because". */
void membership_renounce(struct node *node, const char *reason);
/* If the node is retired, or the store has no record of it, joins under a new id. May wait for the store. */
int membership_rejoin(struct node *node, bool *rejoined, struct err *err);

enum membership_state membership_reported(const struct node *node);
/* Why the node has a new id and what to do about the old one; empty if it has had one id since it started. */
void membership_notice(const struct node *node, char *out, size_t size);
