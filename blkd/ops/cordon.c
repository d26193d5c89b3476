/* The cordon is part of the node's catalogue record. The record in the store only tells others of it. */
#include "blkd/ops/cordon.h"

#include "base/diag.h"
#include "blkd/ops/conditions.h"
#include "blkd/volume/own_record.h"

int ops_cordon(struct node *node, bool is_cordoned, struct err *err)
{
	int rc = log_reserve_unless_failed(node->log, err);

	if (rc < 0)
		return rc;
	if (node->identity.is_cordoned != is_cordoned)
		diag_info(is_cordoned ? "this node is cordoned" : "this node is no longer cordoned");
	node->identity.is_cordoned = is_cordoned;
	conditions_review(node);
	node_save(node);
	rc = log_sync(node->log, err);
	own_record_announce(node);
	return rc < 0 ? err_prefix(err, "the change holds only until the daemon restarts") : 0;
}

int cordon_check(const struct node *node, struct err *err)
{
	if (!node_is_cordoned(node))
		return 0;
	return err_set(err, -EHOSTDOWN,
		       "node %s is cordoned, and takes no new volumes; use another node, or %s",
		       node->config.name,
		       node->identity.is_cordoned ? "run `blkctl uncordon` on this one"
						  : "cancel the drain that is under way");
}

bool cordon_exempts(const struct attributes *attrs)
{
	return attrs->settings.expires_unix_ns && !*attrs->parent;
}
