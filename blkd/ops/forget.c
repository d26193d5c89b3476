/*
 * A retired node's record stops the node if it was only paused. A missing record does so too, but only in a
 * store where If-Match fails on a missing key.
 */
#include "blkd/ops/forget.h"

#include "base/check.h"
#include "blkd/schema/collector_record.h"
#include "blkd/schema/takeover_root.h"
#include "blkd/volume/formats.h"
#include "blkd/volume/traits.h"

enum {
	DELETES_AT_ONCE = 32 /* hides the store's latency, and leaves most of its slots to guests */
};

struct forgetting {
	struct node *node;
	uint64_t grace_ns;
	struct node_records records;
	struct store_reply takeover_roots;
	VEC(const char *) garbage; /* keys of takeover roots */
	VEC(const struct node_record *) retired;
};

static void choose(struct forgetting *forgetting)
{
	uint64_t grace_ns = forgetting->grace_ns, now_ns = loop_wall_ns(forgetting->node->loop);

	for (size_t i = 0; i < forgetting->records.list.len; i++) {
		const struct node_record *record = &forgetting->records.list.items[i];

		if (record->state == RECORD_RETIRED &&
		    (!grace_ns || record->written_unix_ns + grace_ns <= now_ns))
			vec_push(&forgetting->retired, record);
	}
}

/*
 * `retire` deletes a node's takeover roots, but one may land later. The node had a record when its volume was
 * taken, so if it has none after the takeover roots were listed, it has been retired.
 */
static void find_garbage(struct forgetting *forgetting)
{
	const struct node_records *records = &forgetting->records;

	for (size_t i = 0; i < forgetting->takeover_roots.objects.len && records->list.len; i++) {
		const char *key = forgetting->takeover_roots.objects.items[i].key;
		const struct node_record *record;
		uint64_t id;

		if (!takeover_root_node(key, &id))
			continue;
		record = node_records_find(records, id);
		if (!record || record->state == RECORD_RETIRED)
			vec_push(&forgetting->garbage, key);
	}
}

static int delete_garbage(void *arg, size_t index, struct err *err)
{
	const struct forgetting *forgetting = arg;

	return object_delete(forgetting->node->bucket, forgetting->garbage.items[index], err);
}

static int forget_one(void *arg, size_t index, struct err *err)
{
	struct forgetting *forgetting = arg;
	const struct node_record *record = forgetting->retired.items[index];

	COVER("a retired node's record was deleted");
	return node_record_delete(forgetting->node->bucket, record, err);
}

static int forget_chosen(struct forgetting *forgetting, struct err *err)
{
	struct node *node = forgetting->node;
	struct collector collector = { 0 };
	int rc = formats_allow(node, FORMAT_DELETED_NAMES, err);

	if (rc == 0)
		rc = traits_wait(node, err);
	if (rc < 0 || !node->traits.found.refuses_missing)
		return rc;
	rc = fiber_each(forgetting->garbage.len, DELETES_AT_ONCE, delete_garbage, forgetting, err);
	if (rc == 0)
		rc = collector_get(node->bucket, &collector, err);
	/*
	 * A run that began before a node was retired may need its record. One that writes says that it is
	 * running, and one that cannot starts over if the collector's record changes.
	 */
	if (rc < 0 || collector.running || !forgetting->retired.len)
		return rc;
	rc = collector_swap(node->bucket, &collector, err);
	if (rc == 0)
		rc = fiber_each(forgetting->retired.len, DELETES_AT_ONCE, forget_one, forgetting, err);
	return rc == -ESTALE ? 0 : rc;
}

int forget_retired_nodes(struct node *node, uint64_t grace_ns, struct err *err)
{
	struct forgetting forgetting = { node, grace_ns };
	int rc = bucket_list(node->bucket, TAKEOVER_ROOTS_PREFIX, &forgetting.takeover_roots, err);

	if (rc == 0)
		rc = node_records_read(node->bucket, &node->object_cache, &forgetting.records, err);
	find_garbage(&forgetting);
	choose(&forgetting);
	if (rc == 0 && (forgetting.retired.len || forgetting.garbage.len))
		rc = forget_chosen(&forgetting, err);
	free(forgetting.retired.items);
	free(forgetting.garbage.items);
	store_reply_free(&forgetting.takeover_roots);
	node_records_free(&forgetting.records);
	return rc;
}
