/* A REF is looked for among the node's volumes, then among its templates, and then in the store. */
#include "blkd/volume/source.h"

#include "base/check.h"
#include "blkd/copy/replica_head.h"
#include "blkd/schema/series.h"
#include "blkd/volume/orphans.h"
#include "blkd/volume/own_record.h"
#include "blkd/volume/template.h"

enum {
	/*
	 * A try fails if the volume is committed elsewhere within a few round trips. So many in a row will
	 * not end soon.
	 */
	PROTECT_TRIES = 20
};

/*
 * A commit in doubt may have replaced the snapshot index that the node knows. With the pending changes on
 * top, that index still gives the right answers. So this waits for the doubt to end only if the collector has
 * deleted the index's pages.
 */
static int wait_for_index(struct volume *volume, bool is_unreadable, struct err *err)
{
	int rc = 0;

	while (rc == 0 && is_unreadable && commit_is_in_doubt(volume->state.commit) &&
	       !volume_is_gone(volume))
		rc = volume_wait(volume, err);
	return rc == 0 && (!volume->active || commit_releases(volume->state.commit)) ? -EAGAIN : rc;
}

static bool index_is(const struct volume *volume, const struct map_root *index, bool is_unreadable)
{
	return volume->active && !commit_releases(volume->state.commit) &&
	       !(is_unreadable && commit_is_in_doubt(volume->state.commit)) &&
	       root_equal(index, &volume->head.snapshots);
}

/* Returns -EAGAIN if the volume has left the node, which it cannot do while it has users. */
int volume_find_snapshot(struct volume *volume, const char *name, struct snapshot *out,
			 struct snapshot_change **change, struct err *err)
{
	struct ref_name ref;
	int rc = -ENOENT;

	while (!(*change = snapshot_change_find(volume, name))) {
		struct map_root index;

		rc = wait_for_index(volume, rc == -EBADMSG, err);
		if (rc < 0)
			return rc == -EAGAIN ? err_set(err, rc, "%s was removed meanwhile", volume->name)
					     : rc;
		index = volume->head.snapshots;
		rc = index_find(volume->node->layers.pages, &index, name, out, err);
		if (rc == -ETIMEDOUT || rc == -ECANCELED ||
		    (index_is(volume, &index, rc == -EBADMSG) && !snapshot_change_find(volume, name)))
			break;
	}
	if (*change) {
		*out = (*change)->snapshot;
		rc = (*change)->layer ? 0 : -ENOENT;
	}
	STR_SET(ref.volume, volume->name);
	STR_SET(ref.snapshot, name);
	return rc == -ENOENT ? no_such_ref(&ref, err) : rc;
}

struct snapshots {
	VEC(struct snapshot) list;
};

static void gather(void *arg, const struct snapshot *snapshot)
{
	vec_push(&((struct snapshots *)arg)->list, *snapshot);
}

int volume_each_snapshot(struct volume *volume,
			 void (*visit)(void *arg, const struct snapshot *snapshot, bool durable), void *arg,
			 struct err *err)
{
	struct snapshots stored = { 0 };
	struct map_root index;
	int rc;

	do {
		stored.list.len = 0;
		index = volume->head.snapshots;
		rc = index_each(volume->node->layers.pages, &index, gather, &stored, err);
	} while ((rc == 0 || rc == -EBADMSG) && !root_equal(&index, &volume->head.snapshots));
	for (size_t i = 0; i < stored.list.len && rc == 0; i++) {
		if (!snapshot_change_find(volume, stored.list.items[i].name))
			visit(arg, &stored.list.items[i], true);
	}
	list_each(change, &volume->snapshot_changes, struct snapshot_change, link) {
		if (rc == 0 && change->layer && snapshot_change_find(volume, change->snapshot.name) == change)
			visit(arg, &change->snapshot, change->is_revision);
	}
	free(stored.list.items);
	return rc;
}

static struct head_facts facts_of(const struct head *head)
{
	struct series_writer writer = series_writer_of(&head->attrs);
	struct head_facts facts = { .id = head->attrs.id,
				    .epoch = head->epoch,
				    .owner_id = head->owner_id,
				    .committed_unix_ns = head->committed_unix_ns,
				    .series_epoch = writer.epoch,
				    .is_replica = replica_is_marked(head),
				    .is_running = writer.epoch && writer.state != SERIES_STOPPED };

	STR_SET(facts.owner, head->owner);
	return facts;
}

static void describe_volume(struct source *source, const struct head *head)
{
	source->head = facts_of(head);
	source->id = head->attrs.id;
	source->hot = head->hot;
	source->size_bytes = head->attrs.size_bytes;
	source->key_id = head->attrs.settings.key_id;
	source->durability = head->attrs.settings.durability;
	source->lineage = id_lineage(head->attrs.id);
	source->no_dedup = head->attrs.settings.no_dedup;
	source->policy = disk_policy_of(&head->attrs.settings);
	STR_SET(source->labels, head->attrs.settings.labels);
	source->taken_unix_ns = head->committed_unix_ns;
}

/* A part of a sandbox snapshot stays in the lineage of the disk that it was taken from. */
static void describe_snapshot(struct source *source, const struct head *head, const struct snapshot *snapshot)
{
	if (head->attrs.is_sandbox) {
		source->lineage = id_lineage(snapshot->id);
		source->policy = snapshot->policy;
		STR_SET(source->labels, snapshot->labels);
	}
	source->no_dedup |= snapshot->no_dedup;
	source->id = snapshot->id;
	source->hot = snapshot->hot;
	source->size_bytes = snapshot->size_bytes;
	source->key_id = snapshot->key_id;
	source->taken_unix_ns = snapshot->created_unix_ns;
	if (snapshot->store_durability)
		source->durability = DURABILITY_STORE;
}

static int open_local(struct volume *volume, const char *given, struct source *out, struct err *err)
{
	char name[NAME_SIZE];
	struct snapshot snapshot;
	struct snapshot_change *change = NULL;
	int rc;

	sandbox_record_resolve(&volume->head.attrs, given, name);
	rc = check_is_disk(&volume->head.attrs, volume->name, name, err);
	if (rc < 0)
		return rc;
	rc = *name ? volume_find_snapshot(volume, name, &snapshot, &change, err)
		   : log_reserve_unless_failed(volume->node->log, err);
	if (rc < 0 || !volume->active || commit_releases(volume->state.commit))
		return rc < 0 ? rc : -EAGAIN;
	/* An orphan's head no longer protects the snapshots in its index. */
	if (volume_is_orphan(volume) && *name && !change)
		return orphans_wait(volume->node, err) < 0 ? err->code : -EAGAIN;
	describe_volume(out, &volume->head);
	out->is_unconfirmed = volume_is_unconfirmed(volume) || volume->wanted & WANT_SOURCE_CONFIRMED;
	if (!*name) {
		out->layer = volume_freeze(volume);
		return 0;
	}
	describe_snapshot(out, &volume->head, &snapshot);
	out->layer =
		change ? layer_incref(change->layer) : layer_new_root(&volume->node->layers, &snapshot.root);
	if (!change)
		protection_anchor(&volume->node->layers.protections, out->layer, volume->key, IN_SNAPSHOT);
	return 0;
}

static int read_from_head(const struct ref_name *ref, const struct head *head, struct source *out,
			  struct map_root *root, struct err *err)
{
	char name[NAME_SIZE];
	struct snapshot snapshot;
	int rc;

	sandbox_record_resolve(&head->attrs, ref->snapshot, name);
	rc = check_is_disk(&head->attrs, ref->volume, name, err);
	if (rc < 0 || head->state == HEAD_PENDING)
		return rc < 0 ? rc : refuse_foreign_head(out->node, ref->volume, head, err);
	describe_volume(out, head);
	*root = head->root;
	if (!*ref->snapshot)
		return 0;
	rc = index_find(out->node->layers.pages, &head->snapshots, name, &snapshot, err);
	if (rc < 0)
		return rc == -ENOENT ? no_such_ref(ref, err) : rc;
	describe_snapshot(out, head, &snapshot);
	*root = snapshot.root;
	return 0;
}

static int read_stored(const struct ref_name *ref, struct source *out, struct map_root *root, struct err *err)
{
	struct map_root failed = { 0 };

	for (;;) {
		struct head head;
		int rc = head_get_live(out->node, ref->volume, &head, NULL, err);

		if (rc < 0)
			return rc;
		rc = read_from_head(ref, &head, out, root, err);
		/* The index may have been replaced, and collected, since the head was read. */
		if (rc != -EBADMSG || root_equal(&failed, &head.snapshots))
			return rc;
		failed = head.snapshots;
	}
}

/* Leaves out->layer NULL, and returns 0, if no template can answer. */
static int open_template(const struct ref_name *ref, struct source *out, struct err *err)
{
	struct map_root root;
	struct head head;
	enum template_head found = template_get_head(out->node, ref->volume, &head);
	int rc;

	/* An attached volume changes all the time, so only its snapshots can be known from memory. */
	if (found == TEMPLATE_HEAD_NONE ||
	    (found == TEMPLATE_HEAD_REMEMBERED && head.attached && !*ref->snapshot && !head.attrs.is_sandbox))
		return 0;
	rc = read_from_head(ref, &head, out, &root, err);
	if (rc == 0 && (out->layer = template_find_layer(out->node, ref->volume, &root)))
		layer_incref(out->layer);
	return rc == -EISDIR ? rc : 0;
}

/*
 * Makes the REF's map a GC root, and then reads the REF again. If it has moved on, the collector may have
 * passed the map before the root was there, so this starts over.
 */
static int open_stored(const struct ref_name *ref, enum source_use use, struct source *out, struct err *err)
{
	struct layers *layers = &out->node->layers;
	struct map_root root;
	int rc = read_stored(ref, out, &root, err);

	if (rc == 0 && (use == SOURCE_UNPROTECTED || out->node->config.read_only)) {
		out->loose = (struct layer){ .base = root, .refcount = 1, .frozen = true };
		out->layer = &out->loose;
		return 0;
	}
	for (int tries = 0; rc == 0; tries++) {
		if (tries == PROTECT_TRIES)
			return err_set(err, -EBUSY,
				       "%s changes too fast to be read from here; use a snapshot of it",
				       ref->volume);
		out->layer =
			protection_find_gc_root(&layers->protections, &root, out->node->identity.first_seq);
		if (out->layer && root.height) {
			layer_incref(out->layer);
			return 0;
		}
		out->layer = layer_new_root(layers, &root);
		if (!root.height)
			return 0;
		rc = own_record_update(out->node, err);
		if (rc == 0)
			rc = read_stored(ref, out, &root, err);
		if (rc == 0 && root_equal(&root, &out->layer->base) &&
		    !layer_is_orphan(out->node, out->layer))
			return 0;
		COVER("a REF moved while its map was being made a GC root");
		source_close(out);
	}
	return rc;
}

static int open_source(struct node *node, const struct ref_name *ref, enum source_use use,
		       bool tries_template, struct source *out, struct err *err)
{
	int rc = -EAGAIN;

	*out = (struct source){ .node = node };
	while (rc == -EAGAIN) {
		struct volume *volume = volume_find(node, ref->volume);

		if (volume && volume_is_removing(volume))
			return no_such_volume(ref->volume, err);
		rc = volume_lookup(node, ref->volume, &volume, err);
		if (rc == 0 && volume)
			rc = open_local(volume_incref(volume), ref->snapshot, out, err);
		else if (rc == 0 && tries_template)
			rc = open_template(ref, out, err);
		if (rc == 0 && !out->layer)
			rc = open_stored(ref, use, out, err);
		volume_decref(volume);
	}
	if (rc == 0 && keyring_require(node->config.keyring, out->key_id, err) < 0)
		rc = err_prefix(err, "cannot open %s", ref_text(ref).text);
	if (rc < 0)
		source_close(out);
	return rc;
}

int source_open(struct node *node, const struct ref_name *ref, enum source_use use, struct source *out,
		struct err *err)
{
	return open_source(node, ref, use, false, out, err);
}

int source_open_template(struct node *node, const struct ref_name *ref, enum source_use use,
			 struct source *out, struct err *err)
{
	return open_source(node, ref, use, true, out, err);
}

void source_close(struct source *source)
{
	if (source->layer && source->layer != &source->loose)
		layer_decref(&source->node->layers, source->layer);
	source->layer = NULL;
}
