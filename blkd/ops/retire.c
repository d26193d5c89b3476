/*
 * Retiring has three steps, and a repeat resumes them: set the node's record to retiring, take every head
 * from the node, and set the record to retired. The node's GC roots and watermark must hold until the last
 * step, because until then one of its commits could still land.
 */
#include "blkd/ops/retire.h"

#include <inttypes.h>
#include <string.h>

#include "base/diag.h"
#include "blkd/schema/collector_record.h"
#include "blkd/schema/heads.h"
#include "blkd/schema/takeover_root.h"
#include "blkd/volume/lookup.h"
#include "blkd/volume/membership.h"

enum {
	CALLS_AT_ONCE = 32 /* requests in parallel, to overlap their round trips */
};

struct retirement {
	struct node *node;
	struct retire_report *report;
	VEC(uint64_t) ids; /* several only if all are already retired or retiring */
	struct store_reply listing;
};

/* A late write may give a head to a node whose record has been deleted, so its id can be retired again. */
static int add_deleted_record(struct node *node, const char *who, struct node_records *records,
			      struct err *err)
{
	AUTO_FREE char *key = str_format(NODES_PREFIX "%s", who);
	struct node_record record = { 0 };
	int rc;

	for (size_t i = 0; i < records->list.len; i++) {
		if (node_record_is_called(&records->list.items[i], who))
			return 0;
	}
	if (!node_record_key_parse(key, &record.id))
		return 0;
	rc = node_record_get(node->bucket, record.id, &record, err);
	if (rc == 0)
		vec_push(&records->list, record);
	else
		free(record.gc_roots.items);
	return rc == -ENOENT ? 0 : rc;
}

/* A host that is rebuilt under its old name is a new node, so a name may have several records. */
static int find_nodes(struct retirement *retirement, const struct node_records *records, const char *who,
		      struct err *err)
{
	AUTO_BUF struct buf active = { 0 };
	uint64_t active_id = 0;
	size_t active_count = 0;
	bool is_self = false, is_half_done = false, means_retired;
	int rc = node_name_was_retired(retirement->node->bucket, who, &means_retired, err);

	if (rc < 0)
		return rc;
	for (size_t i = 0; i < records->list.len; i++) {
		const struct node_record *record = &records->list.items[i];

		if (!node_record_is_called(record, who))
			continue;
		if (record->id == retirement->node->id) {
			is_self = true;
		} else if (record->state == RECORD_ACTIVE) {
			active_id = record->id;
			buf_printf(&active, "%s`blkctl retire %016" PRIx64 "`", active_count++ ? " or " : "",
				   record->id);
		} else {
			vec_push(&retirement->ids, record->id);
			is_half_done |= record->state == RECORD_RETIRING;
		}
	}
	means_retired |= retirement->ids.len > 0;
	retirement->report->was_retired = means_retired && !is_half_done;
	if (means_retired && active_count)
		warnings_add(&retirement->report->warnings,
			     "another node called %s is active, and was left alone; if it is gone too, "
			     "retire it by its id: %s",
			     who, (char *)active.data);
	if (!means_retired && active_count == 1)
		vec_push(&retirement->ids, active_id);
	if (means_retired || active_count == 1)
		return 0;
	if (active_count)
		return err_set(err, -EINVAL, "several nodes are called %s; name the dead one by its id: %s",
			       who, (char *)active.data);
	if (is_self)
		return err_set(err, -EINVAL, "%s is this node; drain and stop it, and retire it from another",
			       who);
	return no_such_node(who, err);
}

/*
 * A running collector may have read a head before one of these roots moved into it. So while one runs, the
 * roots are only tagged with its run, and that run still honours them.
 */
static int release_gc_roots(struct node *node, struct node_record *record, struct err *err)
{
	struct collector collector;
	int rc = collector_get(node->bucket, &collector, err);

	if (!collector.running)
		record->gc_roots.len = 0;
	for (size_t i = 0; i < record->gc_roots.len; i++) {
		if (!record->gc_roots.items[i].released_in)
			record->gc_roots.items[i].released_in = collector.run;
	}
	return rc;
}

/* Moves a node's record forward to this state, unless it is there already. */
static int advance_record(struct node *node, uint64_t id, enum record_state state, struct err *err)
{
	struct node_record record = { 0 };
	int rc = -ESTALE;

	while (rc == -ESTALE && (rc = node_record_get(node->bucket, id, &record, err)) == 0 &&
	       record.state < state) {
		record.state = state;
		rc = state == RECORD_RETIRED ? release_gc_roots(node, &record, err) : 0;
		if (rc == 0)
			rc = node_record_swap(node->bucket, &record, err);
	}
	free(record.gc_roots.items);
	return rc;
}

static bool is_retiring(const struct retirement *retirement, uint64_t id)
{
	for (size_t i = 0; i < retirement->ids.len; i++) {
		if (retirement->ids.items[i] == id)
			return true;
	}
	return false;
}

static int fence_head(void *arg, size_t index, struct err *err)
{
	struct retirement *retirement = arg;
	struct head before = { .owner_id = retirement->ids.items[0] };
	struct ref_name name = { "" };
	int rc = 0;

	STR_SET(name.volume, retirement->listing.objects.items[index].key);
	/* The first try also tells who the owner is. */
	while (rc == 0 && is_retiring(retirement, before.owner_id))
		rc = head_take_from(retirement->node->bucket, name.volume, before.owner_id, &before, err);
	if (rc <= 0)
		return rc;
	retirement->report->released_volumes++;
	if (before.state == HEAD_PENDING) {
		diag_info("retire deleted %s, which had no checkpoint in the store", name.volume);
		events_add(&retirement->node->events, &(struct event){ EVENT_REMOVED, name.volume });
		vec_push(&retirement->report->deleted, name);
	}
	return 0;
}

static int fence_heads(struct retirement *retirement, struct err *err)
{
	int rc = heads_list(retirement->node->bucket, "", &retirement->listing, err);

	if (rc == 0)
		rc = fiber_each(retirement->listing.objects.len, CALLS_AT_ONCE, fence_head, retirement, err);
	store_reply_free(&retirement->listing);
	return rc;
}

static int delete_takeover_root(void *arg, size_t index, struct err *err)
{
	struct retirement *retirement = arg;

	return object_delete(retirement->node->bucket, retirement->listing.objects.items[index].key, err);
}

static int finish(struct retirement *retirement, uint64_t id, struct err *err)
{
	int rc = advance_record(retirement->node, id, RECORD_RETIRED, err);

	if (rc == 0)
		rc = takeover_roots_list(retirement->node->bucket, id, &retirement->listing, err);
	if (rc == 0)
		rc = fiber_each(retirement->listing.objects.len, CALLS_AT_ONCE, delete_takeover_root,
				retirement, err);
	store_reply_free(&retirement->listing);
	return rc;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct ref_name *)a)->volume, ((const struct ref_name *)b)->volume);
}

int ops_retire_node(struct node *node, const char *who, struct retire_report *out, struct err *err)
{
	struct retirement retirement = { node, out };
	struct node_records records = { 0 };
	int rc;

	*out = (struct retire_report){ 0 };
	rc = membership_wait(node, err);
	if (rc == 0)
		rc = node_records_read(node->bucket, &node->object_cache, &records, err);
	if (rc == 0)
		rc = add_deleted_record(node, who, &records, err);
	if (rc == 0)
		rc = find_nodes(&retirement, &records, who, err);
	node_records_free(&records);
	for (size_t i = 0; i < retirement.ids.len && rc == 0; i++)
		rc = advance_record(node, retirement.ids.items[i], RECORD_RETIRING, err);
	if (rc == 0 && retirement.ids.len)
		rc = fence_heads(&retirement, err);
	for (size_t i = 0; i < retirement.ids.len && rc == 0; i++)
		rc = finish(&retirement, retirement.ids.items[i], err);
	vec_sort(&out->deleted, compare_names);
	free(retirement.ids.items);
	return rc;
}

void retire_report_free(struct retire_report *report)
{
	free(report->deleted.items);
}
