/* `gc` and `retire`. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/diag.h"
#include "blkd/lineage/collect.h"
#include "blkd/ops/common.h"
#include "blkd/volume/pins.h"

enum {
	CALLS_AT_ONCE = 32
};

static uint64_t remove_expired(struct node *node, const struct collection *collection)
{
	uint64_t removed = 0;
	struct item item;
	struct err err;

	for (size_t i = 0; i < collection->expired.len; i++) {
		const struct ref_name *name = &collection->expired.items[i];

		/* The collector read its head a while ago, and the time may have been put off since. */
		if (ops_info(node, name, &item, &err) < 0 || !item.settings.expires_unix_ns ||
		    item.settings.expires_unix_ns > loop_wall_ns(node->loop))
			continue;
		if (collection->dry_run || ops_remove(node, name, 1, false, true, &err) == 0)
			removed++;
		else
			diag_warn("cannot remove the expired volume %s: %s", name->volume, err.text);
	}
	return removed;
}

static int collect_once(struct node *node, struct collection *collection, struct err *err)
{
	/* This writes the node's own record too, so that nothing is spared for its sake in vain. */
	int rc = collection->dry_run ? 0 : pins_clear_holds(node, err);

	return rc < 0 ? rc : collect(node, collection, err);
}

int ops_gc(struct node *node, uint64_t grace_ns, bool dry_run, struct gc_report *out,
	   struct progress *progress, struct err *err)
{
	struct progress unwatched;
	struct collection collection = { grace_ns, dry_run, progress ? progress : &unwatched };
	int rc = collect_once(node, &collection, err);

	*out = (struct gc_report){ collection.packs, collection.stored_bytes, collection.live_bytes };
	if (rc == 0)
		out->expired_volumes = remove_expired(node, &collection);
	if (rc == 0 && out->expired_volumes && !dry_run)
		rc = collect_once(node, &collection, err);
	out->deleted_packs = collection.deleted_packs;
	out->compacted_packs = collection.compacted_packs;
	out->freed_bytes = collection.freed_bytes;
	free(collection.expired.items);
	if (rc == 0 && !dry_run)
		pins_settle(node, true);
	return rc;
}

/* A wiped node that came back under its old name has two records; the one that is this node never counts. */
static int find_node(struct node *node, const struct node_records *records, const char *who, uint64_t *id,
		     struct err *err)
{
	AUTO_BUF struct buf active = { 0 };
	size_t active_count = 0;
	bool is_self = false;

	*id = 0;
	for (size_t i = 0; i < records->list.len; i++) {
		const struct node_record *record = &records->list.items[i];
		char digits[17];

		snprintf(digits, sizeof(digits), "%016" PRIx64, record->id);
		if (strcmp(record->name, who) != 0 && strcasecmp(digits, who) != 0)
			continue;
		is_self |= record->id == node->id;
		if (record->id == node->id || (record->state == RECORD_RETIRED && *id))
			continue;
		*id = record->id;
		if (record->state != RECORD_RETIRED)
			buf_printf(&active, "%s%s", active_count++ ? ", " : "", digits);
	}
	if (active_count > 1)
		return err_set(err, -EINVAL, "several nodes are called %s; name the dead one by its id: %s",
			       who, (char *)active.data);
	if (!*id && is_self)
		return err_set(err, -EINVAL, "%s is this node; drain and stop it, and retire it from another",
			       who);
	return *id ? 0 : err_set(err, -ENOENT, "the store knows no node %s", who);
}

/* A running collector may have read a head before one of these roots moved into it. */
static int release_pins(struct node *node, struct node_record *record, struct err *err)
{
	struct collector collector;
	int rc = collector_get(node->bucket, &collector, err);

	if (!collector.running)
		record->pins.len = 0;
	for (size_t i = 0; i < record->pins.len; i++) {
		if (!record->pins.items[i].released_in)
			record->pins.items[i].released_in = collector.run;
	}
	return rc;
}

static int advance_record(struct node *node, uint64_t id, enum record_state state, struct err *err)
{
	struct node_record record = { 0 };
	int rc = -ESTALE;

	while (rc == -ESTALE && (rc = record_get(node->bucket, id, &record, err)) == 0 &&
	       record.state < state) {
		record.state = state;
		rc = state == RECORD_RETIRED ? release_pins(node, &record, err) : 0;
		if (rc == 0)
			rc = record_swap(node->bucket, &record, err);
	}
	free(record.pins.items);
	return rc;
}

struct retirement {
	struct node *node;
	uint64_t id, released;
	struct store_reply listing;
};

static int fence_head(void *arg, size_t index, struct err *err)
{
	struct retirement *retirement = arg;
	const char *name = retirement->listing.objects.items[index].key;
	struct head head;
	struct etag etag;
	int rc = -ESTALE;

	while (rc == -ESTALE && (rc = head_get(retirement->node->bucket, name, &head, &etag, err)) == 0 &&
	       head.owner_id == retirement->id) {
		head_next_epoch(&head);
		if (head.state == HEAD_PENDING)
			head_entomb(&head);
		rc = head_swap(retirement->node->bucket, name, &head, &etag, err);
		retirement->released += rc == 0;
	}
	return rc;
}

static int delete_hold(void *arg, size_t index, struct err *err)
{
	struct retirement *retirement = arg;

	return object_delete(retirement->node->bucket, retirement->listing.objects.items[index].key, err);
}

/* Its pins and its watermark count until none of its heads can take another commit from it. */
int ops_retire(struct node *node, const char *who, uint64_t *released_volumes, struct err *err)
{
	struct retirement retirement = { .node = node };
	struct node_records records = { 0 };
	int rc = records_get(node->bucket, &records, err);

	if (rc == 0)
		rc = find_node(node, &records, who, &retirement.id, err);
	records_free(&records);
	if (rc == 0)
		rc = advance_record(node, retirement.id, RECORD_RETIRING, err);
	if (rc == 0)
		rc = heads_list(node->bucket, "", &retirement.listing, err);
	if (rc == 0)
		rc = fiber_each(retirement.listing.objects.len, CALLS_AT_ONCE, fence_head, &retirement, err);
	store_reply_free(&retirement.listing);
	if (rc == 0)
		rc = advance_record(node, retirement.id, RECORD_RETIRED, err);
	if (rc == 0)
		rc = holds_list(node->bucket, retirement.id, &retirement.listing, err);
	if (rc == 0)
		rc = fiber_each(retirement.listing.objects.len, CALLS_AT_ONCE, delete_hold, &retirement, err);
	store_reply_free(&retirement.listing);
	*released_volumes = retirement.released;
	return rc;
}
