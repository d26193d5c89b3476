/* It reads every node's record, and then counts the heads that each node owns. */
#include "blkd/ops/nodes.h"

#include <string.h>

#include "blkd/schema/head_scan.h"
#include "blkd/volume/own_record.h"

struct count {
	struct node_records records;
	struct node_items *out; /* in the order of the records, until the end */
	struct head_scan scan;
};

static int count_head(struct head_scan *scan, const char *name, const struct head *head, struct err *err)
{
	struct count *count = container_of(scan, struct count, scan);
	const struct node_record *owner = node_records_find(&count->records, head->owner_id);
	struct node_item *item;

	(void)name;
	(void)err;
	if (!owner)
		return 0;
	item = &count->out->list.items[owner - count->records.list.items];
	item->volumes++;
	/* An offer was written by another node, and is attached nowhere. */
	if (head_is_offer(head))
		return 0;
	item->attached_volumes += head->attached;
	item->written_unix_ns = MAX(item->written_unix_ns, head->committed_unix_ns);
	return 0;
}

/* `list` and `verify` report such a head. It must not hide the nodes. */
static void skip_damaged(struct head_scan *scan, const char *name)
{
	(void)scan;
	(void)name;
}

static int compare_items(const void *a, const void *b)
{
	const struct node_item *x = a, *y = b;

	return strcmp(x->name, y->name) ?: compare_u64(x->id, y->id);
}

static struct node_item describe(const struct node *node, const struct node_record *record)
{
	struct node_item item = { record->id, .state = record->state, .profile = record->profile,
				  .is_self = record->id == node->id,
				  .written_unix_ns = record->written_unix_ns };

	STR_SET(item.name, record->name);
	if (item.is_self)
		item.profile = own_record_profile(node);
	return item;
}

int ops_nodes(struct node *node, struct node_items *out, struct err *err)
{
	struct count count = {
		.out = out, .scan = { node->bucket, &node->object_cache, count_head, .damaged = skip_damaged }
	};
	int rc = node_records_read(node->bucket, &node->object_cache, &count.records, err);

	*out = (struct node_items){ 0 };
	for (size_t i = 0; i < count.records.list.len; i++)
		vec_push(&out->list, describe(node, &count.records.list.items[i]));
	if (rc == 0)
		rc = head_scan_run(&count.scan, err);
	node_records_free(&count.records);
	vec_sort(&out->list, compare_items);
	return rc;
}
