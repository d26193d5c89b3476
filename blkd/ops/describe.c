/*
 * `info` and `list`. They describe the store's heads, but for a volume on this node, its newer local state.
 */
#include <string.h>

#include "base/bulk.h"
#include "blkd/io/attachment.h"
#include "blkd/ops/describe.h"
#include "blkd/ops/retry_after_gc.h"
#include "blkd/schema/heads.h"
#include "blkd/volume/source.h"

enum {
	GETS_AT_ONCE = 64 /* heads read in parallel; half of the store's default 128 slots */
};
/* After this long, `list` gives up on the store and shows this node's volumes. */
#define LISTING_TIMEOUT_NS (10 * NS_PER_S)

static void describe_attachment(const struct attachment *attachment, struct item *item)
{
	struct vhost_server_status status = attachment_status(attachment);

	if (!attachment)
		return;
	STR_SET(item->socket, attachment->path);
	item->read_only = !attachment->volume;
	item->connections = status.connections;
	item->write_through = status.write_through;
	item->io_thread = attachment_io_thread(attachment);
	item->stats = attachment_stats(attachment);
	if (!*item->problem)
		STR_SET(item->problem,
			attachment->failure.code ? attachment->failure.text : status.last_fault);
}

static void describe_head(const struct node *node, const char *name, const struct head *head,
			  struct item *out)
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

static void describe_local(const struct volume *volume, struct item *out)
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
			      .expires_unix_ns = attrs->settings.expires_unix_ns },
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

/* The local volume with this name, unless it is still being acquired or created. */
static struct volume *find_shown(const struct node *node, const char *name)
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
	struct volume *volume = find_shown(node, name);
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
	struct volume *volume = find_shown(node, ref->volume);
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
	record.durable = !change;
	if (rc == 0)
		describe_record(node, ref->volume, &head.attrs, &record, out);
	return rc;
}

int ops_info(struct node *node, const struct ref_name *ref, struct item *out, struct err *err)
{
	const struct attachment *attachment = attachment_find(node->io, ref);
	const struct volume *volume = find_shown(node, ref->volume);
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

struct listing {
	struct node *node;
	const struct list_options *options;
	struct items *out;
	struct store_reply heads;
	VEC(char *) names;
	size_t first; /* the first of the names that are being read */
};

/* labels has one KEY=VALUE on each line, and wanted is KEY or KEY=VALUE. */
static bool has_label(const char *labels, const char *wanted)
{
	size_t len = strlen(wanted);

	for (const char *line = labels; *line; line += strcspn(line, "\n"), line += *line == '\n') {
		if (strncmp(line, wanted, len) == 0 &&
		    (strchr(wanted, '=') ? line[len] == '\n' || !line[len] : line[len] == '='))
			return true;
	}
	return false;
}

static bool name_is_wanted(const struct list_options *options, const char *name)
{
	return (!options->prefix || str_starts(name, options->prefix)) &&
	       (!options->after || strcmp(name, options->after) > 0);
}

static void add_if_wanted(struct listing *listing, const struct item *item)
{
	if (item->kind == KIND_SANDBOX && !item->number)
		return;
	if (!listing->options->label || has_label(item->settings.labels, listing->options->label))
		vec_push(&listing->out->list, *item);
}

static int compare_strings(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static int compare_items(const void *a, const void *b)
{
	const struct ref_name *x = &((const struct item *)a)->name, *y = &((const struct item *)b)->name;

	return strcmp(*x->snapshot ? x->snapshot : x->volume, *y->snapshot ? y->snapshot : y->volume);
}

/*
 * An outage must not hide this node's volumes. So the store gets at most half of the caller's time, and only
 * one second if it is already failing.
 */
static int list_heads(struct listing *listing, struct err *err)
{
	struct node *node = listing->node;
	struct deadline deadline = { .at_ns = loop_now_ns(node->loop) + LISTING_TIMEOUT_NS },
			*before = fiber_deadline();
	const char *prefix = listing->options->prefix;
	int rc;

	if (before && before->at_ns)
		deadline.at_ns = MIN(deadline.at_ns, (before->at_ns + loop_now_ns(node->loop)) / 2);
	if (bucket_stats(node->bucket)->failing_since_ns)
		deadline.at_ns = MIN(deadline.at_ns, loop_now_ns(node->loop) + NS_PER_S);
	fiber_set_deadline(&deadline);
	rc = heads_list(node->bucket, prefix && name_check(prefix, "volume", NULL) == 0 ? prefix : "",
			&listing->heads, err);
	fiber_set_deadline(before);
	return rc;
}

/* Adds the store's names to this node's, sorts them and removes repeats. */
static void merge_names(void *arg)
{
	struct listing *listing = arg;
	size_t kept = 0;

	for (size_t i = 0; i < listing->heads.objects.len; i++) {
		const char *name = listing->heads.objects.items[i].key;

		if (name_is_wanted(listing->options, name))
			vec_push(&listing->names, str_dup(name));
	}
	store_reply_free(&listing->heads);
	vec_sort(&listing->names, compare_strings);
	for (size_t i = 0; i < listing->names.len; i++) {
		if (kept && strcmp(listing->names.items[kept - 1], listing->names.items[i]) == 0)
			free(listing->names.items[i]);
		else
			listing->names.items[kept++] = listing->names.items[i];
	}
	listing->names.len = kept;
}

static void free_names(void *arg)
{
	struct listing *listing = arg;

	for (size_t i = 0; i < listing->names.len; i++)
		free(listing->names.items[i]);
	free(listing->names.items);
}

static void sort_items(void *arg)
{
	struct items *items = arg;

	vec_sort(&items->list, compare_items);
}

static int add_volume(void *arg, size_t index, struct err *err)
{
	struct listing *listing = arg;
	const char *name = listing->names.items[listing->first + index];
	const struct volume *volume = find_shown(listing->node, name);
	struct head head;
	struct item item;
	int rc;

	if (volume) {
		describe_local(volume, &item);
		if (!volume_is_removing(volume))
			add_if_wanted(listing, &item);
		return 0;
	}
	rc = listing->out->local_only ? -ENOENT : head_get_live(listing->node, name, &head, NULL, err);
	if (rc == 0) {
		describe_head(listing->node, name, &head, &item);
		add_if_wanted(listing, &item);
	}
	return rc == -ENOENT ? 0 : rc;
}

static int list_volumes(struct listing *listing, size_t limit, struct err *err)
{
	int rc = 0;

	listing->out->local_only = listing->options->local_only || list_heads(listing, err) < 0;
	list_each(volume, &listing->node->volumes, struct volume, link) {
		if (*volume->name && name_is_wanted(listing->options, volume->name) &&
		    find_shown(listing->node, volume->name))
			vec_push(&listing->names, str_dup(volume->name));
	}
	bulk_run(listing->names.len + listing->heads.objects.len, merge_names, listing);
	for (size_t count; rc == 0 && listing->first < listing->names.len && listing->out->list.len <= limit;
	     listing->first += count) {
		/*
		 * Read enough heads to fill the page and tell whether another follows. Read at least 16,
		 * because a filter may reject most of them.
		 */
		count = MIN(listing->names.len - listing->first,
			    MIN(MAX(limit + 1 - listing->out->list.len, 16), 4 * GETS_AT_ONCE));
		rc = fiber_each(count, GETS_AT_ONCE, add_volume, listing, err);
		fiber_yield();
	}
	bulk_run(listing->names.len, free_names, listing);
	return rc;
}

static int list_snapshots(struct listing *listing, struct err *err)
{
	AUTO_SNAPSHOT_LIST struct snapshot_list snapshots = { 0 };
	const char *name = listing->options->volume;
	int rc = snapshot_list_read(listing->node, name, &snapshots, err);

	if (rc == 0 && attributes_are_reservation(&snapshots.head.attrs))
		return no_such_volume(name, err);
	for (size_t i = 0; i < snapshots.list.len && rc == 0; i++) {
		struct item item;

		if (!name_is_wanted(listing->options, snapshots.list.items[i].snapshot.name))
			continue;
		describe_record(listing->node, name, &snapshots.head.attrs, &snapshots.list.items[i], &item);
		add_if_wanted(listing, &item);
		if ((i + 1) % BULK_INLINE_ITEMS_MAX == 0)
			fiber_yield();
	}
	return rc;
}

int ops_list(struct node *node, const struct list_options *options, struct items *out, struct err *err)
{
	struct listing listing = { node, options, out };
	size_t limit = options->limit ? options->limit : SIZE_MAX - 1;
	int rc;

	*out = (struct items){ 0 };
	rc = options->volume ? list_snapshots(&listing, err) : list_volumes(&listing, limit, err);
	bulk_run(out->list.len, sort_items, out);
	if (out->list.len > limit) {
		const struct ref_name *last = &out->list.items[limit - 1].name;

		out->list.len = limit;
		STR_SET(out->next, options->volume ? last->snapshot : last->volume);
	}
	return rc;
}
