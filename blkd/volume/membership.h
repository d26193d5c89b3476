/*
 * Makes sure that one data directory, and only one, acts as a node, although directories are copied, cloned
 * and put back from backups. Two that claim one id are twins. docs/collection.md has the protocol.
 *
 * Each write of the node's record carries a random stamp, which the log has first. A node that finds another
 * stamp there, or finds that its heads went on without it, gives up its id and goes on as a new node. All
 * that it held is then orphaned: it is set aside as after fencing. The same happens when the node is retired,
 * except that it takes a new id only when it is told to.
 */
#pragma once

#include "blkd/volume/node.h"

/*
 * At start-up, once the log takes notes. It confirms the identity in the background, and waits for that only
 * at a data directory's first use, or briefly if the files look as if they had been put back.
 */
int membership_start(struct node *node, struct err *err);
/* Notes that the daemon stops, and lets nothing new go to the store. It never waits. */
void membership_stop(struct node *node);

/* Waits until the node may write to the store. -EPERM if it is retired, or else why it could not find out. */
int membership_wait(struct node *node, struct err *err);
/* -EPERM if the node is known to be retired. It never waits. */
int membership_check(const struct node *node, struct err *err);

/* Starts a read of the record, so that it can run beside another request. Returns a ticket. */
uint64_t membership_start_read(struct node *node);
/* Waits for that read, and then as membership_wait. */
int membership_wait_for_read(struct node *node, uint64_t ticket, struct err *err);
/* Reads the record if the store answers promptly. Waits. */
void membership_read_briefly(struct node *node);

/*
 * Waits. Reads the node's record, and draws the consequences: -EPERM if it is retired, and -ESTALE if the
 * node has a new id now. One that is still to be written comes back empty. The caller frees out->pins.items.
 */
int membership_read(struct node *node, struct node_record *out, struct err *err);
/* After each attempt to write the record. */
void membership_record_result(struct node *node, int rc, const struct err *err);
/* Goes on under a new id. The reason completes "this node has a new id, because". */
void membership_renounce(struct node *node, const char *reason);
/* Waits. A node that is retired, or that the store has no record of, joins under a new id. */
int membership_rejoin(struct node *node, bool *rejoined, struct err *err);

enum membership_state membership_reported(const struct node *node);
/* Why the node has a new id and what to do about the old one; empty if it has had one id since it started. */
void membership_notice(const struct node *node, char *out, size_t size);
