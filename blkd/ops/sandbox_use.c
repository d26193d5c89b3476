/* Describing and forking a sandbox snapshot, and applying other commands to each of its parts. */
#include <string.h>

#include "blkd/ops/describe.h"
#include "blkd/ops/sandbox_internal.h"
#include "blkd/volume/template.h"

enum {
	FORK_TRIES = 5 /* each failure means that the series has moved on again */
};

static const struct listed_snapshot *find_record(const struct snapshot_list *snapshots, struct id id)
{
	for (size_t i = 0; i < snapshots->list.len; i++) {
		if (id_equal(snapshots->list.items[i].snapshot.id, id))
			return &snapshots->list.items[i];
	}
	return NULL;
}

static int describe_manifest(const struct node *node, const struct ref_name *ref,
			     const struct snapshot_list *snapshots, const struct listed_snapshot *manifest,
			     struct sandbox_item *out, struct err *err)
{
	describe_record(node, ref->volume, &snapshots->head.attrs, manifest, &out->item);
	out->item.name = *ref;
	out->item.settings.snapshot_keep = series_writer_of(&snapshots->head.attrs).keep;
	out->item.settings.expires_unix_ns = snapshots->head.attrs.settings.expires_unix_ns;
	out->part_count = manifest->snapshot.part_count;
	for (size_t i = 0; i < out->part_count; i++) {
		const struct listed_snapshot *part = find_record(snapshots, manifest->snapshot.parts[i]);

		if (!part || !sandbox_record_part(part->snapshot.name))
			return err_set(err, -EBADMSG, "a part of the sandbox snapshot %s is missing",
				       ref_text(ref).text);
		describe_record(node, ref->volume, &snapshots->head.attrs, part, &out->parts[i]);
		out->item.unsent_bytes += out->parts[i].unsent_bytes;
	}
	return 0;
}

void sandbox_describe_new(const struct volume *volume, const struct snapshot *manifest,
			  struct sandbox_item *out)
{
	AUTO_SNAPSHOT_LIST struct snapshot_list snapshots = { .head = volume->head };
	struct ref_name ref = { "" };

	STR_SET(ref.volume, volume->name);
	list_each(change, &volume->snapshot_changes, struct snapshot_change, link) {
		if (sandbox_record_number(change->snapshot.name) == sandbox_record_number(manifest->name))
			vec_push(&snapshots.list, (struct listed_snapshot){ change->snapshot });
	}
	describe_manifest(volume->node, &ref, &snapshots, &(struct listed_snapshot){ *manifest }, out, NULL);
}

/* Describes the number that ref names. rc is the result of reading the snapshot list. */
static int describe_in(struct node *node, const struct ref_name *ref, const struct snapshot_list *snapshots,
		       int rc, struct sandbox_item *out, struct err *err)
{
	const struct attributes *attrs = &snapshots->head.attrs;
	const struct volume *volume;

	if (rc == -ENOENT || (rc == 0 && attributes_are_reservation(attrs)))
		return err_set(err, -ENOENT,
			       "there is no sandbox snapshot %s; `blkctl list` shows those that exist",
			       ref->volume);
	if (rc == 0 && (!attrs->is_sandbox || (*ref->snapshot && !sandbox_record_is_manifest(ref->snapshot))))
		return err_set(err, -EINVAL, "%s is a disk, not a sandbox snapshot", ref_text(ref).text);
	for (size_t i = 0; i < snapshots->list.len && rc == 0; i++) {
		if (strcmp(snapshots->list.items[i].snapshot.name,
			   *ref->snapshot ? ref->snapshot : attrs->basis) != 0)
			continue;
		rc = describe_manifest(node, ref, snapshots, &snapshots->list.items[i], out, err);
		volume = volume_find(node, ref->volume);
		if (volume && volume->failure.code)
			STR_SET(out->item.problem, volume->failure.text);
		return rc;
	}
	return rc < 0 ? rc : no_such_ref(ref, err);
}

int ops_sandbox_info(struct node *node, const struct ref_name *ref, struct sandbox_item *out, struct err *err)
{
	AUTO_SNAPSHOT_LIST struct snapshot_list snapshots = { 0 };

	return describe_in(node, ref, &snapshots, snapshot_list_read(node, ref->volume, &snapshots, err), out,
			   err);
}

struct pinned_filter {
	struct node *node;
	const char *name;
	struct snapshot_list *snapshots;
};

static void add_if_pinned(void *arg, const struct snapshot *snapshot)
{
	const struct pinned_filter *filter = arg;

	if (!sandbox_record_part(snapshot->name) ||
	    template_find_layer(filter->node, filter->name, &snapshot->root))
		vec_push(&filter->snapshots->list, (struct listed_snapshot){ *snapshot, true });
}

/*
 * Like ops_sandbox_info. But in an outage, a sandbox snapshot whose parts are all pinned in the cache is
 * described as the node last saw it.
 */
static int template_info(struct node *node, const struct ref_name *ref, struct sandbox_item *out,
			 struct err *err)
{
	AUTO_SNAPSHOT_LIST struct snapshot_list snapshots = { 0 };

	if (template_get_head(node, ref->volume, &snapshots.head) != TEMPLATE_HEAD_NONE &&
	    index_each(node->layers.pages, &snapshots.head.snapshots, add_if_pinned,
		       &(struct pinned_filter){ node, ref->volume, &snapshots }, err) == 0 &&
	    describe_in(node, ref, &snapshots, 0, out, err) == 0)
		return 0;
	return ops_sandbox_info(node, ref, out, err);
}

int each_part(struct node *node, const struct ref_name *ref,
	      int (*visit)(void *arg, const struct ref_name *disk, struct err *err), void *arg,
	      struct err *err)
{
	AUTO_FREE struct sandbox_item *manifest = NULL;
	int rc = visit(arg, ref, err);

	if (rc != -EISDIR)
		return rc;
	manifest = NEW(struct sandbox_item);
	rc = template_info(node, ref, manifest, err);
	for (size_t i = 0; i < manifest->part_count && rc == 0; i++)
		rc = visit(arg, &manifest->parts[i].name, err);
	return rc;
}

struct forking {
	struct node *node;
	struct sandbox_fork *fork;
};

static bool is_for(const struct part_fork *kind, const struct item *part)
{
	return strcmp(kind->part, sandbox_record_part(part->name.snapshot)) == 0;
}

static int fork_part(void *arg, size_t index, struct err *err)
{
	const struct forking *forking = arg;
	struct sandbox_fork *fork = forking->fork;
	const struct item *part = &fork->source.parts[index];
	const struct part_fork *kind = fork->kinds;
	char name[NAME_SIZE] = "";
	int rc;

	for (size_t i = 1; i < fork->kind_count; i++)
		kind = is_for(&fork->kinds[i], part) ? &fork->kinds[i] : kind;
	rc = ops_fork(forking->node, &part->name,
		      &(struct fork_options){ .count = 1,
					      .names = &name,
					      .labels = fork->labels,
					      .expires_unix_ns = kind->expires_unix_ns,
					      .ephemeral = kind->ephemeral,
					      .inherits = true,
					      .source_id = &part->id,
					      .tenant = fork->tenant },
		      err);
	if (rc == 0)
		STR_SET(fork->names[index], name);
	return rc;
}

static void undo_forks(struct node *node, struct sandbox_fork *fork)
{
	for (size_t i = 0; i < SANDBOX_PARTS_MAX; i++) {
		struct volume *volume;

		log_reserve_without_deadline(node->log);
		volume = volume_find(node, fork->names[i]);
		if (volume && !volume->attachment)
			volume_start_removal(volume);
		*fork->names[i] = '\0';
	}
}

int ops_sandbox_fork(struct node *node, const struct ref_name *ref, struct sandbox_fork *fork,
		     struct err *err)
{
	int rc = -ENOENT;

	/* During the forks, a series may get a new number and drop the one that is being forked. */
	for (int tries = 0; rc == -ENOENT && tries < FORK_TRIES; tries++) {
		rc = template_info(node, ref, &fork->source, err);
		if (rc < 0)
			return rc;
		rc = fiber_each(fork->source.part_count, SANDBOX_PARTS_MAX, fork_part,
				&(struct forking){ node, fork }, err);
		if (rc < 0)
			undo_forks(node, fork);
	}
	return rc;
}
