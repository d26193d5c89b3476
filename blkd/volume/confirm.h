/* What a node does with the store at each start, before it writes anything else there; see membership.h. */
#pragma once

#include "blkd/volume/volume.h"

/* Marks the volumes whose heads have to be checked. It never waits. */
void confirm_prepare(struct node *node);
/*
 * Waits. One attempt, which may end in a new id or in retirement whatever it returns. A head that cannot be
 * read or written is left to its volume's committer, so that it holds up no other volume.
 */
int confirm_identity(struct node *node, struct err *err);
/* Whether some head is still to be checked. Until then the record must keep its pins and its watermark. */
bool confirm_has_work(const struct node *node);
/* Whether there is no such head, and no claim from before the start that could turn into one. */
bool confirm_is_complete(const struct node *node);
/*
 * Before a commit; it never waits. If this directory is older than the store, the map of an unconfirmed
 * volume may have been collected. So a fork or a sandbox snapshot that may have such a map is put off: with
 * -ECANCELED, which nobody is told of, or with that volume's own failure if it has one.
 */
int confirm_check_borrower(struct volume *volume, struct err *err);
