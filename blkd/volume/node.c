/* The node's own catalogue record, and the small calls that all of blkd/volume shares. */
#include "blkd/volume/node.h"

#include <string.h>

#include "base/checksum.h"

void node_save(struct node *node)
{
	struct saved record = { .kind = CATALOGUE_NODE,
				.node = { .id = node->id, .identity = node->identity } };

	STR_SET(record.node.store, store_identity(&node->config));
	catalogue_put(node->log, &record);
}

int node_load(struct node *node, const struct saved_node *saved, struct err *err)
{
	node->identity = saved->identity;
	if (saved->id)
		node->id = saved->id;
	if (!node_has_joined(node) || strcmp(saved->store, store_identity(&node->config)) == 0)
		return 0;
	return err_set(
		err, -EINVAL,
		"this data directory belongs to the store %s, not %s; use that store, or another --data-dir",
		saved->store, node->config.store_url);
}

uint64_t store_identity_sum(const struct node_config *config)
{
	const char *name = config->read_only ? "" : store_identity(config);

	return checksum(name, strlen(name));
}

int node_wait_for_store(struct node *node, struct waitq *queue, struct err *err)
{
	int rc = fiber_wait_until_deadline(queue, "the store", err);
	const struct bucket_stats *store = bucket_stats(node->bucket);

	if (rc < 0 && err && store->failing_since_ns)
		err_format(err, rc, "%s (%s)", err->text, store->last_error.text);
	return rc;
}

struct id node_new_id(struct node *node)
{
	struct id id;

	loop_random(node->loop, &id, sizeof(id));
	return id;
}
