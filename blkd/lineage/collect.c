/*
 * The order is the protocol: take the collector's record; read the nodes' watermarks and pins; list the
 * objects; mark from the heads; read holds and pins again; make sure that no other collector has started;
 * compact, and make sure again; delete. Any failure ends the run before anything is deleted.
 */
#include "blkd/lineage/collect.h"

#include "base/check.h"
#include "blkd/lineage/compact.h"
#include "blkd/volume/head.h"

enum {
	CALLS_AT_ONCE = 32,
	VICTIMS_AT_ONCE = 2048
};

struct run {
	struct node *node;
	struct collection *collection;
	struct collector collector;
	struct node_records nodes; /* as first read */
	struct store_reply heads;
	struct survey survey;
	struct marks marks;
	VEC(struct stored_pack *) victims;
	VEC(struct object_key) garbage;
};

static void phase(struct run *run, const char *name, uint64_t total)
{
	*run->collection->progress = (struct progress){ .phase = name, .total = total };
}

static int swap_collector(struct run *run, bool running, struct err *err)
{
	int rc;

	run->collector.running = running;
	rc = run->collection->dry_run ? 0 : collector_swap(run->node->bucket, &run->collector, err);
	return rc == -ESTALE ? err_set(err, rc, "another collector has started, and takes over from this one")
			     : rc;
}

/* A collector that was killed cannot say so, so a new one always takes over. */
static int begin(struct run *run, struct err *err)
{
	int rc = collector_get(run->node->bucket, &run->collector, err);

	run->collector.run++;
	return rc < 0 ? rc : swap_collector(run, true, err);
}

static void mark_pins(struct run *run, const struct node_record *record)
{
	for (const struct pin *pin = record->pins.items; pin && pin < record->pins.items + record->pins.len;
	     pin++) {
		if ((!pin->released_in || pin->released_in >= run->collector.run) &&
		    !PLANTED("gc ignores pins"))
			marks_add_root(&run->marks, &pin->root, pin->is_index);
	}
}

/* Holds first, since a hold is deleted only after its node has pinned what it needs. */
static int read_pins(struct run *run, struct node_records *nodes, struct err *err)
{
	struct node_record holds = { 0 };
	int rc = holds_get(run->node->bucket, &holds, err);

	if (rc == 0)
		rc = records_get(run->node->bucket, nodes, err);
	mark_pins(run, &holds);
	free(holds.pins.items);
	for (size_t i = 0; i < nodes->list.len; i++)
		mark_pins(run, &nodes->list.items[i]);
	return rc;
}

static int mark_head(void *arg, size_t index, struct err *err)
{
	struct run *run = arg;
	struct ref_name name = { "" };
	struct head head;
	int rc;

	STR_SET(name.volume, run->heads.objects.items[index].key);
	rc = head_get(run->node->bucket, name.volume, &head, NULL, err);
	if (rc < 0)
		return rc;
	if (head.epoch == 0)
		return err_set(err, -EBADMSG, "the head of %s is listed but missing", name.volume);
	marks_add_head(&run->marks, &head);
	if (!head.owner_id && head.about.settings.expires_unix_ns &&
	    head.about.settings.expires_unix_ns <= loop_wall_ns(run->node->loop))
		vec_push(&run->collection->expired, name);
	run->collection->progress->done++;
	return 0;
}

static int mark_all(struct run *run, struct err *err)
{
	struct node_records again = { 0 };
	int rc = read_pins(run, &run->nodes, err);

	if (rc == 0)
		rc = survey_read(&run->survey, run->node->bucket, err);
	if (rc == 0)
		rc = heads_list(run->node->bucket, "", &run->heads, err);
	phase(run, "reading heads", run->heads.objects.len);
	if (rc == 0)
		rc = fiber_each(run->heads.objects.len, CALLS_AT_ONCE, mark_head, run, err);
	if (rc == 0)
		rc = read_pins(run, &again, err);
	records_free(&again);
	phase(run, "marking", 0);
	if (rc == 0)
		rc = marks_follow(&run->marks, err);
	marks_end(&run->marks);
	return rc;
}

static int compare_records(const void *a, const void *b)
{
	return compare_u64(((const struct node_record *)a)->id, ((const struct node_record *)b)->id);
}

/* A node that had no record yet started during this run, so all its packs are new. */
static bool is_spared(const struct run *run, const struct stored_pack *pack)
{
	const struct node_record key = { .id = pack->id.node };
	const struct node_record *record = run->nodes.list.len
						   ? bsearch(&key, run->nodes.list.items, run->nodes.list.len,
							     sizeof(key), compare_records)
						   : NULL;
	uint64_t grace_ns = run->collection->grace_ns;

	if (!record || (record->state != RECORD_RETIRED && pack->id.counter >= record->watermark))
		return true;
	return grace_ns && pack->modified_unix_ns + grace_ns > loop_wall_ns(run->node->loop);
}

static void plan(struct run *run)
{
	struct collection *collection = run->collection;

	survey_weigh(&run->survey, &run->marks);
	for (size_t i = 0; i < run->survey.packs.len; i++) {
		struct stored_pack *pack = &run->survey.packs.items[i];

		collection->packs++;
		collection->stored_bytes += pack->size_bytes;
		collection->live_bytes += pack->live_bytes = MIN(pack->live_bytes, pack->size_bytes);
		if (pack->is_suspect || is_spared(run, pack))
			continue;
		pack->is_doomed = pack->tenants.len == 0;
		if (!pack->is_doomed &&
		    (pack->must_move || pack->live_bytes + KIB < pack->size_bytes / 4 * 3))
			vec_push(&run->victims, pack);
	}
}

static int compact_all(struct run *run, uint64_t *written_bytes, struct err *err)
{
	int rc = 0;

	phase(run, "compacting", run->victims.len);
	for (size_t i = 0; run->collection->dry_run && i < run->victims.len; i++) {
		run->victims.items[i]->is_doomed = true;
		*written_bytes += run->victims.items[i]->live_bytes;
	}
	for (size_t i = 0; !run->collection->dry_run && i < run->victims.len && rc == 0; i += VICTIMS_AT_ONCE)
		rc = compact_packs(&run->marks, &run->survey, run->victims.items + i,
				   MIN(run->victims.len - i, VICTIMS_AT_ONCE), written_bytes,
				   run->collection->progress, err);
	return rc;
}

static int delete_one(void *arg, size_t index, struct err *err)
{
	struct run *run = arg;

	run->collection->progress->done++;
	return object_delete(run->node->bucket, run->garbage.items[index].text, err);
}

static int sweep(struct run *run, uint64_t written_bytes, struct err *err)
{
	struct collection *collection = run->collection;
	uint64_t deleted_bytes = 0;

	for (const struct stored_pack *pack = run->survey.packs.items;
	     pack && pack < run->survey.packs.items + run->survey.packs.len; pack++) {
		if (!pack->is_doomed)
			continue;
		vec_push(&run->garbage, pack_key(PACKS_PREFIX, pack->id));
		deleted_bytes += pack->size_bytes;
		*(pack->tenants.len ? &collection->compacted_packs : &collection->deleted_packs) += 1;
	}
	for (size_t i = 0; i < run->survey.forwards.len; i++) {
		if (!marks_find(&run->marks, run->survey.forwards.items[i].id))
			vec_push(&run->garbage, pack_key(FORWARDS_PREFIX, run->survey.forwards.items[i].id));
	}
	collection->freed_bytes += deleted_bytes - MIN(deleted_bytes, written_bytes);
	phase(run, "deleting", run->garbage.len);
	return collection->dry_run ? 0 : fiber_each(run->garbage.len, CALLS_AT_ONCE, delete_one, run, err);
}

/* A new version makes an earlier run's write fail, which could point it at a pack that this run deletes. */
static int fence_forward(void *arg, size_t index, struct err *err)
{
	struct run *run = arg;
	struct stored_forward *stored = &run->survey.forwards.items[index];

	return *stored->forward.etag.text && marks_find(&run->marks, stored->id)
		       ? forward_swap(run->node->bucket, stored->id, &stored->forward, err)
		       : 0;
}

static int collect_marked(struct run *run, struct err *err)
{
	bool follows_unfinished = run->collector.compacting && !run->collection->dry_run;
	uint64_t written_bytes = 0;
	int rc = mark_all(run, err), confirmed;

	if (rc == 0)
		plan(run);
	run->collector.compacting |= run->victims.len > 0;
	/* Nodes keep released pins only for the latest run, so an older one's marks prove nothing. */
	confirmed = swap_collector(run, true, err);
	if (confirmed < 0)
		return confirmed;
	if (rc == 0 && follows_unfinished)
		rc = fiber_each(run->survey.forwards.len, CALLS_AT_ONCE, fence_forward, run, err);
	if (rc == 0)
		rc = compact_all(run, &written_bytes, err);
	/* A later run that has missed the new forwarding objects may delete the copies. */
	if (rc == 0 && run->collector.compacting) {
		run->collector.compacting = false;
		rc = swap_collector(run, true, err);
	}
	return rc < 0 ? err_prefix(err, "gc has deleted nothing") : sweep(run, written_bytes, err);
}

int collect(struct node *node, struct collection *collection, struct err *err)
{
	struct run run = { .node = node, .collection = collection, .marks.node = node };
	int rc;

	phase(&run, "listing", 0);
	rc = begin(&run, err);
	if (rc == 0) {
		rc = collect_marked(&run, err);
		swap_collector(&run, false, NULL);
	}
	records_free(&run.nodes);
	store_reply_free(&run.heads);
	survey_free(&run.survey);
	marks_free(&run.marks);
	free(run.victims.items);
	free(run.garbage.items);
	return rc;
}
