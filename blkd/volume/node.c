/* The node's own note in the log, and the small calls that all of blkd/volume shares. */
#include "blkd/volume/node.h"

#include <string.h>

#include "base/checksum.h"

enum {
	FLAG_REGISTERED = 1,
	FLAG_STOPPED_CLEANLY = 2,
	FLAG_MAY_OWN_UNKNOWN_HEADS = 4
};

/*
 * A reader of version 1 stops after the store's URL, and takes the id from the cache file. The note says
 * version 2, which such a reader refuses, only when that would mislead it; so an upgrade can be undone.
 */
void node_save(struct node *node)
{
	const struct identity *identity = &node->identity;
	AUTO_BUF struct buf record = { 0 };

	buf_put_u8(&record, CATALOGUE_NODE);
	buf_put_u8(&record, identity->is_registered && !identity->first_seq ? CATALOGUE_VERSION
									    : CATALOGUE_NODE_VERSION_MAX);
	buf_put_u64(&record, node->counter_limit);
	buf_put_u64(&record, node->handled_gap);
	buf_put_str(&record, store_identity(&node->config));
	buf_put_u64(&record, node->id);
	buf_put_u64(&record, identity->stamp);
	buf_put_u64(&record, identity->next_stamp);
	buf_put_u64(&record, identity->first_seq);
	buf_put_u64(&record, identity->name_hash);
	buf_put_u64(&record, identity->files.created_ns);
	buf_put_u64(&record, identity->files.changed_ns);
	buf_put_u8(&record, (identity->is_registered ? FLAG_REGISTERED : 0) |
				    (identity->stopped_cleanly ? FLAG_STOPPED_CLEANLY : 0) |
				    (identity->may_own_unknown_heads ? FLAG_MAY_OWN_UNKNOWN_HEADS : 0));
	log_catalogue_put(node->log, CATALOGUE_NODE_KEY, &record);
}

int node_load(struct node *node, struct reader *record, struct err *err)
{
	struct identity *identity = &node->identity;
	uint8_t flags = FLAG_REGISTERED;
	char url[CATALOGUE_RECORD_BYTES_MAX];

	node->counter_limit = read_u64(record);
	node->handled_gap = read_u64(record);
	read_str(record, url, sizeof(url));
	if (record->left) {
		node->id = read_u64(record);
		identity->stamp = read_u64(record);
		identity->next_stamp = read_u64(record);
		identity->first_seq = read_u64(record);
		identity->name_hash = read_u64(record);
		identity->files.created_ns = read_u64(record);
		identity->files.changed_ns = read_u64(record);
		flags = read_u8(record);
	}
	identity->is_registered = flags & FLAG_REGISTERED;
	identity->stopped_cleanly = flags & FLAG_STOPPED_CLEANLY;
	identity->may_own_unknown_heads = flags & FLAG_MAY_OWN_UNKNOWN_HEADS;
	if (!node_has_joined(node) || strcmp(url, store_identity(&node->config)) == 0)
		return 0;
	return err_set(
		err, -EINVAL,
		"this data directory belongs to the store %s, not %s; use that store, or another --data-dir",
		url, node->config.store_url);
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
