/*
 * A cordoned node takes no new volumes, and goes on serving those that it has. ops.h says how commands run
 * and fail.
 */
#pragma once

#include "blkd/ops/ops.h"

struct attributes;

/* It needs only the log. The node's record follows once the store works. */
int ops_cordon(struct node *node, bool is_cordoned, struct err *err);
/*
 * Fails with -EHOSTDOWN if the node is cordoned. Call it before a command changes anything, since one that
 * has begun is allowed to finish. It never waits.
 */
int cordon_check(const struct node *node, struct err *err);
/*
 * Whether an ephemeral volume may be made and attached in spite of a cordon. A VMM saves a running guest's
 * memory in such a one: it starts empty, and expires.
 */
bool cordon_exempts(const struct attributes *attrs);
