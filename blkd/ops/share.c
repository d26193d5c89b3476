/* The command that answers a peer, and counts the bytes that this node has shared. */
#include "blkd/fleet/share.h"

#include "blkd/ops/fleet.h"
#include "blkd/volume/node.h"

int ops_share(struct node *node, const struct peer_question *question, struct buf *answer, struct err *err)
{
	int rc = share_answer(&node->layers, question, answer, err);

	node->shared_bytes += rc == 0 ? answer->len : 0;
	return rc;
}
