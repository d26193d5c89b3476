/* `info`. It describes the head in the store, but for a volume on this node, its newer local state. */
#include <string.h>

#include "blkd/io/attachment.h"
#include "blkd/ops/describe.h"
#include "blkd/ops/retry_after_gc.h"
#include "blkd/schema/series.h"
#include "blkd/volume/source.h"

static void describe_attachment(const struct attachment *attachment, struct item *item)
{
	struct vhost_server_status status = attachment_status(attachment);

	if (!attachment)
		return;
	STR_SET(item->socket, attachment->path);
	item->read_only = attachment_is_read_only(attachment);
	item->standby = attachment->standby;
	item->connections = status.connections;
	item->write_through = status.write_through;
	item->io_thread = attachment_io_thread(attachment);
	item->stats = attachment_stats(attachment);
	if (!*item->problem)
		STR_SET(item->problem,
			attachment->failure.code ? attachment->failure.text : status.last_fault);
}

void describe_head(const struct node *node, const char *name, const struct head *head, struct item *out)
{
	*out = (struct item){
		.id = head->attrs.id,
		.parent_id = head->attrs.parent_id,
		.state = head_item_state(head),
		.size_bytes = head->attrs.size_bytes,
		.created_unix_ns = head->attrs.created_unix_ns,
		.committed_unix_ns = head->committed_unix_ns,
		.owner_id = head->owner_id,
		.epoch = head->epoch,
		.snapshot_count = head->snapshot_count,
		.settings = head->attrs.settings,
	};
	STR_SET(out->name.volume, name);
	STR_SET(out->parent, head->attrs.parent);
	STR_SET(out->owner, head->owner);
	if (head->attrs.is_sandbox) {
		out->kind = KIND_SANDBOX;
		*out->parent = '\0'; /* the field holds a series' writer */
		out->settings.snapshot_keep = series_writer_of(&head->attrs).keep;
		out->number = sandbox_latest_number(&head->attrs);
		out->state = head->state == HEAD_LIVE ? ITEM_DURABLE : ITEM_PENDING;
	}
	describe_attachment(attachment_find(node->io, &out->name), out);
}

static enum item_state local_state(const struct volume *volume)
{
	if (volume_is_fenced(volume))
		return ITEM_FENCED;
	if (volume->head.attrs.is_sandbox)
		return snapshot_change_find(volume, volume->head.attrs.basis) ? ITEM_LOCAL : ITEM_DURABLE;
	if (volume->state.life == LIFE_DETACHING)
		return ITEM_DETACHING;
	if (volume->attachment)
		return ITEM_ATTACHED;
	return volume->head.state == HEAD_PENDING ? ITEM_LOCAL : ITEM_OWNED;
}

/* The later numbers of a series include the unsent data of earlier ones, so only the latest is counted. */
static uint64_t unsent_in_parts(const struct volume *volume)
{
	uint64_t bytes = 0, since_ns;

	list_each(change, &volume->snapshot_changes, struct snapshot_change, link) {
		if (sandbox_record_is_latest(&volume->head.attrs, change->snapshot.name))
			bytes += layer_unsent_bytes(change->layer, &since_ns);
	}
	return bytes;
}

void describe_local(const struct volume *volume, struct item *out)
{
	uint64_t now_ns = loop_now_ns(volume->node->loop), since_ns;

	describe_head(volume->node, volume->name, &volume->head, out);
	out->state = local_state(volume);
	out->local = true;
	out->ephemeral = volume->ephemeral;
	out->snapshot_count = volume_snapshot_count(volume);
	out->unsent_bytes = layer_unsent_bytes(volume->active, &since_ns);
	if (out->kind == KIND_SANDBOX)
		out->unsent_bytes = unsent_in_parts(volume);
	if (volume_is_dirty(volume))
		out->unsent_age_ns =
			now_ns - (since_ns ? MIN(since_ns, volume->dirty_since_ns) : volume->dirty_since_ns);
	STR_SET(out->fenced_from, volume->fenced_from);
	if (volume->failure.code)
		STR_SET(out->problem, volume->failure.text);
	describe_attachment(volume->attachment, out);
}

void describe_record(const struct node *node, const char *name, const struct attributes *attrs,
		     const struct listed_snapshot *record, struct item *out)
{
	const struct snapshot *snapshot = &record->snapshot;
	const struct volume *volume = volume_find(node, name);
	const struct snapshot_change *change =
		volume && !record->durable ? snapshot_change_find(volume, snapshot->name) : NULL;
	uint64_t since_ns;

	*out = (struct item){
		.kind = !attrs->is_sandbox		      ? KIND_SNAPSHOT
			: sandbox_record_part(snapshot->name) ? KIND_PART
							      : KIND_SANDBOX,
		.number = attrs->is_sandbox ? sandbox_record_number(snapshot->name) : 0,
		.id = snapshot->id,
		.parent_id = snapshot->parent_id,
		.state = record->durable ? ITEM_DURABLE : ITEM_LOCAL,
		.size_bytes = snapshot->size_bytes,
		.created_unix_ns = snapshot->created_unix_ns,
		.settings = { .key_id = snapshot->key_id,
			      .expires_unix_ns = attrs->settings.expires_unix_ns,
			      .no_dedup = attrs->settings.no_dedup || snapshot->no_dedup },
		.local = volume != NULL,
		.unsent_bytes = change ? layer_unsent_bytes(change->layer, &since_ns) : 0,
	};
	if (change)
		out->unsent_age_ns =
			loop_wall_ns(node->loop) - MIN(loop_wall_ns(node->loop), snapshot->created_unix_ns);
	STR_SET(out->name.volume, name);
	STR_SET(out->name.snapshot, snapshot->name);
	STR_SET(out->parent, snapshot->parent);
	STR_SET(out->settings.labels, snapshot->labels);
	describe_attachment(attachment_find(node->io, &out->name), out);
}

struct volume *volume_find_shown(const struct node *node, const char *name)
{
	struct volume *volume = volume_find(node, name);

	return volume && volume->state.ownership != OWNERSHIP_ACQUIRING && volume->state.life != LIFE_CREATING
		       ? volume
		       : NULL;
}

static void add_record(void *arg, const struct snapshot *snapshot, bool durable)
{
	vec_push(&((struct snapshot_list *)arg)->list, (struct listed_snapshot){ *snapshot, durable });
}

static void add_durable_record(void *arg, const struct snapshot *snapshot)
{
	add_record(arg, snapshot, true);
}

static int read_stored_snapshots(struct node *node, const char *name, struct snapshot_list *out,
				 struct err *err)
{
	int rc = head_get_live(node, name, &out->head, NULL, err);

	out->list.len = 0;
	return rc < 0 ? rc
		      : index_each(node->layers.pages, &out->head.snapshots, add_durable_record, out, err);
}

int snapshot_list_read(struct node *node, const char *name, struct snapshot_list *out, struct err *err)
{
	struct volume *volume = volume_find_shown(node, name);
	int rc;

	if (volume && volume_is_removing(volume))
		return no_such_volume(name, err);
	if (volume) {
		rc = volume_each_snapshot(volume_incref(volume), add_record, out, err);
		out->head = volume->head;
		volume_decref(volume);
		return rc;
	}
	return RETRY_AFTER_GC(read_stored_snapshots(node, name, out, err));
}

void snapshot_list_free(struct snapshot_list *snapshots)
{
	free(snapshots->list.items);
}

static int info_snapshot(struct node *node, const struct ref_name *ref, struct item *out, struct err *err)
{
	struct volume *volume = volume_find_shown(node, ref->volume);
	char name[NAME_SIZE];
	struct listed_snapshot record;
	struct snapshot_change *change = NULL;
	struct head head;
	int rc = -EAGAIN;

	if (volume) {
		head = volume->head;
		sandbox_record_resolve(&head.attrs, ref->snapshot, name);
		rc = volume_find_snapshot(volume_incref(volume), name, &record.snapshot, &change, err);
		volume_decref(volume);
	}
	if (rc == -EAGAIN && (rc = head_get_live(node, ref->volume, &head, NULL, err)) == 0) {
		sandbox_record_resolve(&head.attrs, ref->snapshot, name);
		rc = index_find(node->layers.pages, &head.snapshots, name, &record.snapshot, err);
		rc = rc == -ENOENT ? no_such_ref(ref, err) : rc;
	}
	record.durable = !change || change->is_revision;
	if (rc == 0)
		describe_record(node, ref->volume, &head.attrs, &record, out);
	return rc;
}

int ops_info(struct node *node, const struct ref_name *ref, struct item *out, struct err *err)
{
	const struct attachment *attachment = attachment_find(node->io, ref);
	const struct volume *volume = volume_find_shown(node, ref->volume);
	struct head head;
	int rc;

	if (volume && volume_is_removing(volume))
		return no_such_volume(ref->volume, err);
	if (*ref->snapshot)
		return RETRY_AFTER_GC(info_snapshot(node, ref, out, err));
	if (!volume && attachment)
		volume = attachment->volume; /* the volume has been fenced, and so has another name */
	if (volume) {
		describe_local(volume, out);
		return 0;
	}
	rc = head_get_live(node, ref->volume, &head, NULL, err);
	if (rc == 0)
		describe_head(node, ref->volume, &head, out);
	return rc;
}
