#include "blkd/daemon/discovery.h"

void discovery_start(const struct config *config, struct node *node)
{
	AUTO_FREE struct peer_address *addresses = mem_zalloc(config->peers.list.len + 1, sizeof(*addresses));

	for (size_t i = 0; i < config->peers.list.len; i++)
		addresses[i].url = config->peers.list.items[i];
	if (node->layers.peers)
		peers_set(node->layers.peers, addresses, config->peers.list.len);
}
