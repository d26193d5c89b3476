/* What a node does with the store at each start, before it writes anything else there; see membership.h. */
#pragma once

#include "blkd/volume/volume.h"

/* Finds the volumes whose heads have to be checked, and those that may share their maps. It never waits. */
void confirm_prepare(struct node *node);
/*
 * Makes one attempt, and waits for the store. Whatever it returns, the node may be retired or have a new id
 * afterwards. A head that cannot be read or written is left to its volume's committer, so that it holds up no
 * other volume.
 */
int confirm_identity(struct node *node, struct err *err);
/*
 * Whether some head is still to be checked. Until then the record must keep its GC roots and its watermark.
 */
bool confirm_has_work(const struct node *node);
/* Whether there is no such head, and no claim from before the start that could turn into one. */
bool confirm_is_complete(const struct node *node);
/*
 * Called before a commit; it never waits. If this data directory is older than the store, the map of an
 * unconfirmed volume may have been collected. So the commit of a fork or a sandbox snapshot that may share
 * such a map is put off. That returns -ECANCELED, which is not reported, or the unconfirmed volume's failure
 * if it has one.
 */
int confirm_check_borrower(struct volume *volume, struct err *err);
