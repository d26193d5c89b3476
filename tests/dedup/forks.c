/* The node checkpoints only when it is told to. */
#include "tests/dedup/forks.h"

struct forks forks_start(struct cluster *cluster, const char *const *options)
{
	struct node *node = cluster_node(cluster, options);

	CTL_OK(node, "create", "origin", "--size", DISK_SIZE);
	CTL_OK(node, "fork", "origin", "a", "b", "c");
	return (struct forks){ cluster, node };
}

uint64_t forks_store(const struct forks *forks, const char *volume, uint64_t offset, const uint8_t *data,
		     size_t len)
{
	uint64_t before = uploaded_bytes(forks->node);

	disk_write(forks->node, volume, offset, data, len);
	CTL_OK(forks->node, "checkpoint", volume);
	return uploaded_bytes(forks->node) - before;
}
