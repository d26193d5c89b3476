/*
 * Taking a sandbox snapshot. Its catalogue records go to the log in this order: the parts, the manifest, the
 * volume with its new latest number, and the removals of old numbers. So after a crash, any record with a
 * number above the volume's latest is incomplete, and nothing has been removed to make way for it.
 */
#include <string.h>

#include "base/check.h"
#include "blkd/io/attachment.h"
#include "blkd/ops/describe.h"
#include "blkd/ops/new_volume.h"
#include "blkd/ops/sandbox_internal.h"
#include "blkd/schema/heads.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/orphans.h"
#include "blkd/volume/ownership.h"
#include "blkd/volume/source.h"

/*
 * How long a reserved head stays on this node. It has to cover saving a guest's memory, and yet free the name
 * if the caller has died.
 */
#define RESERVATION_NS (600 * NS_PER_S)
/* What blkvm calls the part that has the guest's memory. */
#define MEMORY_PART "memory"
enum {
	OPEN_TRIES = 20 /* each lost race for the head costs one */
};

/* A snapshot can be taken under a reserved name, or be added to a series. */
static int check_extensible(const char *name, const struct attributes *attrs, uint32_t keep, struct err *err)
{
	if (attributes_are_reservation(attrs) || (attrs->is_sandbox && keep && attrs->settings.snapshot_keep))
		return 0;
	return err_set(err, -EEXIST, "the %s %s exists already; choose another name, or rm it first",
		       !attrs->is_sandbox	       ? "volume"
		       : attrs->settings.snapshot_keep ? "series of sandbox snapshots"
						       : "sandbox snapshot",
		       name);
}

/* Claims a new name. Leaves *out NULL, and returns 0, if another node or command got there first. */
static int claim(struct node *node, const char *name, struct volume **out, struct err *err)
{
	struct volume *volume;
	struct attributes attrs;
	int rc = attributes_new(node, NULL, &attrs, err);

	if (rc == 0)
		rc = log_reserve(node->log, err);
	if (rc < 0 || volume_find(node, name))
		return rc;
	attrs.is_sandbox = true;
	volume = volume_incref(volume_new_empty(
		node, name, (struct volume_state){ OWNERSHIP_CLAIMING, LIFE_CREATING }, &attrs));
	volume->users = 1;
	rc = wait_for_claim(volume, err);
	volume_report(volume);
	if (rc == 0)
		*out = volume;
	else
		volume_done(volume);
	return rc == -EEXIST ? 0 : rc;
}

/*
 * The head's owner may be dead, and its sandbox must then be able to go on elsewhere. So a series is taken by
 * force, and a name that has never been durable is taken from the node that claimed it.
 */
static int take_from_store(struct node *node, const char *name, uint32_t keep, struct volume **out,
			   struct err *err)
{
	struct head head = { 0 };
	struct etag etag;
	int rc = membership_wait(node, err);

	if (rc == 0)
		rc = head_get(node->bucket, name, &head, &etag, err);
	if (rc < 0 || volume_find(node, name))
		return rc;
	if (head.state == HEAD_TOMBSTONE)
		return claim(node, name, out, err);
	if (head.state == HEAD_PENDING && head.attrs.is_sandbox) {
		COVER("a reservation was taken from another node");
		rc = head_remove(node->bucket, name, &head, &etag, err);
	} else if ((rc = check_extensible(name, &head.attrs, keep, err)) == 0) {
		rc = volume_use(node, name, &(struct takeover){ true, true, head.epoch }, out, err);
	}
	return rc == -ESTALE || rc == -ENOENT ? 0 : rc;
}

/*
 * Gets the sandbox snapshot's head onto this node. The caller calls volume_done on *out, whatever the result.
 */
static int open_head(struct node *node, const char *name, const struct sandbox_spec *spec,
		     struct volume **out, struct err *err)
{
	int rc = check_catalogue(node, 2 + spec->part_count, err);

	*out = NULL;
	for (int tries = 0; rc == 0 && !*out; tries++) {
		if (tries == OPEN_TRIES)
			return err_set(err, -EBUSY, "other nodes keep changing %s; try again", name);
		rc = volume_lookup(node, name, out, err);
		if (*out)
			volume_incref(*out)->users++;
		else if (rc == 0)
			rc = take_from_store(node, name, spec->keep, out, err);
	}
	if (rc == 0)
		rc = wait_for_claim(*out, err);
	return rc < 0 ? rc : check_extensible(name, &(*out)->head.attrs, spec->keep, err);
}

static struct attachment *find_attachment(const struct node *node, const struct part_spec *spec)
{
	if (!spec->socket)
		return attachment_find(node->io, &spec->ref);
	list_each(attachment, &node->io->attachments, struct attachment, link) {
		if (strcmp(attachment->path, spec->socket) == 0)
			return attachment;
	}
	return NULL;
}

static int no_such_socket(const struct part_spec *spec, struct err *err)
{
	return err_set(err, -ENOENT, "this daemon serves no disk at %s", spec->socket);
}

int ops_sandbox_reserve(struct node *node, const char *name, const struct sandbox_spec *spec, struct err *err)
{
	AUTO_SNAPSHOT_LIST struct snapshot_list snapshots = { 0 };
	struct volume *volume = NULL;
	struct item item;
	int rc = 0;

	for (const struct part_spec *part = spec->parts; part < spec->parts + spec->part_count && rc == 0;
	     part++) {
		if (!find_attachment(node, part))
			rc = part->socket ? no_such_socket(part, err)
					  : ops_info(node, &part->ref, &item, err);
	}
	if (rc == 0)
		rc = open_head(node, name, spec, &volume, err);
	if (rc == 0)
		rc = snapshot_list_read(node, name, &snapshots, err);
	if (rc == 0) {
		volume->users += !volume->upkeep.reserved_until_ns;
		volume->upkeep.reserved_until_ns = loop_now_ns(node->loop) + RESERVATION_NS;
	}
	volume_done(volume);
	return rc;
}

void sandbox_end_reservation(struct volume *volume)
{
	if (volume->upkeep.reserved_until_ns) {
		volume->upkeep.reserved_until_ns = 0;
		volume_done(volume_incref(volume));
	}
}

bool sandbox_tidy(struct volume *volume)
{
	bool is_fenced = volume_is_fenced(volume);

	if (is_fenced || volume->upkeep.reserved_until_ns <= loop_now_ns(volume->node->loop))
		sandbox_end_reservation(volume);
	if (!volume->active || volume->users || !log_try_reserve(volume->node->log) ||
	    !(attributes_are_reservation(&volume->head.attrs) ||
	      (is_fenced && !snapshot_change_find(volume, volume->head.attrs.basis))))
		return false;
	volume_start_removal(volume);
	return true;
}

void sandbox_recover(struct volume *volume)
{
	list_each(change, &volume->snapshot_changes, struct snapshot_change, link) {
		if (sandbox_record_number(change->snapshot.name) <=
		    sandbox_latest_number(&volume->head.attrs))
			continue;
		COVER("a crash tore a sandbox snapshot");
		log_reserve_without_deadline(volume->node->log);
		snapshot_change_drop(change);
	}
}

struct part {
	struct ref_name ref;
	struct source source;
	struct volume *volume; /* with a reference; NULL unless guests on this node can write to it */
};

struct taking {
	struct node *node;
	const struct sandbox_spec *spec;
	struct volume *volume;
	struct part parts[SANDBOX_PARTS_MAX];
	struct snapshot_list earlier;
};

/*
 * An attached disk is saved as its guest sees it. For a read-only attachment, that may be an earlier state of
 * the volume.
 */
static int open_part(void *arg, size_t index, struct err *err)
{
	struct taking *taking = arg;
	struct node *node = taking->node;
	const struct part_spec *spec = &taking->spec->parts[index];
	struct part *part = &taking->parts[index];
	struct attachment *attachment = find_attachment(node, spec);
	int rc;

	if (spec->socket && !attachment)
		return no_such_socket(spec, err);
	part->ref = attachment ? attachment->name : spec->ref;
	rc = source_open(node, &part->ref, SOURCE_PROTECTED, &part->source, err);
	attachment = find_attachment(node, spec);
	if (rc == 0 && attachment && !attachment->volume) {
		source_close(&part->source);
		part->source.layer = layer_incref(attachment->layer);
		part->source.size_bytes = attachment->size_bytes;
	} else if (rc == 0 && !*part->ref.snapshot) {
		part->volume = attachment ? attachment->volume : volume_find(node, part->ref.volume);
		if (part->volume)
			volume_incref(part->volume);
	}
	return rc;
}

static int check_parts(const struct taking *taking, struct err *err)
{
	for (size_t i = 0; i < taking->spec->part_count; i++) {
		const struct volume *volume = taking->parts[i].volume;

		if (volume && *volume->fenced_from && strcmp(volume->name, taking->parts[i].ref.volume) != 0)
			return ownership_fenced_error(volume, err);
		if (orphan_refuse(taking->node, taking->parts[i].source.layer,
				  ref_text(&taking->parts[i].ref).text, err) < 0)
			return -ESTALE;
	}
	return 0;
}

/* A volume that has left the node since open_part had no guest, so the layer from then is still its state. */
static void freeze_part(struct part *part)
{
	struct source *source = &part->source;
	struct volume *volume = part->volume;

	if (volume && volume->active) {
		struct layer *frozen = volume_freeze(volume);

		source_close(source);
		source->layer = frozen;
		source->size_bytes = volume->head.attrs.size_bytes;
		source->key_id = volume->head.attrs.settings.key_id;
		source->no_dedup = volume->head.attrs.settings.no_dedup;
	}
}

/*
 * A guest's page cache is a copy of its disks. So its memory may share their blocks, and shares nothing at
 * all if one of them has deduplication off.
 */
static void share_memory(struct taking *taking, struct source *memory)
{
	struct layer *layer = memory->layer;

	for (size_t i = 0; i < taking->spec->part_count; i++)
		memory->no_dedup |= taking->parts[i].source.no_dedup;
	if (memory->no_dedup) {
		layer->sharing.lineage = 0;
		return;
	}
	layer->sharing.is_memory = true;
	for (size_t i = 0; i < taking->spec->part_count; i++) {
		if (taking->parts[i].source.key_id == layer->key_id)
			layer_add_donor(layer, taking->parts[i].source.layer);
	}
}

static bool has_dedup_off(const struct part *part)
{
	return part->volume ? part->volume->head.attrs.settings.no_dedup : part->source.no_dedup;
}

/* A VMM's scratch volume for memory keeps the setting, for its next uploads and for a restart. */
static void turn_dedup_off_if_needed(const struct taking *taking, struct volume *memory)
{
	for (size_t i = 0; memory && memory->ephemeral && i < taking->spec->part_count; i++)
		memory->head.attrs.settings.no_dedup |= has_dedup_off(&taking->parts[i]);
}

static void freeze_parts(struct taking *taking)
{
	const struct sandbox_spec *spec = taking->spec;

	for (size_t i = 0; i < spec->part_count; i++) {
		if (strcmp(spec->parts[i].name, MEMORY_PART) == 0)
			turn_dedup_off_if_needed(taking, taking->parts[i].volume);
	}
	for (size_t i = 0; i < spec->part_count; i++)
		freeze_part(&taking->parts[i]);
	for (size_t i = 0; i < spec->part_count; i++) {
		if (strcmp(spec->parts[i].name, MEMORY_PART) == 0)
			share_memory(taking, &taking->parts[i].source);
	}
}

static void describe_part(const struct part *part, struct snapshot *record)
{
	const struct source *source = &part->source;
	const struct volume *volume = part->volume;

	/* The first release may drop no_dedup, so such a part also begins a lineage of its own. */
	if (!source->no_dedup)
		record->id = id_in_lineage(record->id, source->lineage);
	record->no_dedup = source->no_dedup;
	record->parent_id = volume && volume->ephemeral ? volume->head.attrs.parent_id : source->id;
	STR_SET(record->parent, ref_text(&part->ref).text);
	record->size_bytes = source->size_bytes;
	record->key_id = source->key_id;
	record->hot = source->hot;
	record->policy = source->policy;
	STR_SET(record->labels, source->labels);
	record->store_durability = source->durability == DURABILITY_STORE;
}

/* Freezes every part and records the snapshot. It never waits, so that all parts are from one instant. */
static void freeze_all(struct taking *taking, struct sandbox_item *out)
{
	const struct sandbox_spec *spec = taking->spec;
	struct volume *volume = taking->volume;
	struct node *node = taking->node;
	struct attributes *attrs = &volume->head.attrs;
	uint64_t number = sandbox_latest_number(attrs) + 1;
	struct snapshot manifest = { .id = node_new_id(node),
				     .created_unix_ns = loop_wall_ns(node->loop),
				     .key_id = attrs->settings.key_id,
				     .part_count = (uint8_t)spec->part_count };

	freeze_parts(taking);
	sandbox_record_name(number, NULL, manifest.name);
	STR_SET(manifest.labels, spec->labels);
	for (size_t i = 0; i < spec->part_count; i++) {
		struct snapshot record = { .id = node_new_id(node),
					   .created_unix_ns = manifest.created_unix_ns };

		sandbox_record_name(number, spec->parts[i].name, record.name);
		describe_part(&taking->parts[i], &record);
		snapshot_change_add(volume, &record, layer_incref(taking->parts[i].source.layer));
		if (taking->parts[i].source.is_unconfirmed)
			volume_want(volume, WANT_SOURCE_CONFIRMED);
		manifest.parts[i] = record.id;
		manifest.size_bytes = MIN(manifest.size_bytes + record.size_bytes, VOLUME_BYTES_MAX);
	}
	snapshot_change_add(volume, &manifest, volume_freeze(volume));
	attrs->basis_id = manifest.id;
	STR_SET(attrs->basis, manifest.name);
	attrs->size_bytes = manifest.size_bytes;
	attrs->settings.snapshot_keep = spec->keep;
	STR_SET(attrs->settings.labels, spec->labels);
	volume_amend(volume);
	sandbox_describe_new(volume, &manifest, out);
}

/*
 * Applies a series' retention. Manifests are removed before parts, so that none is left without its parts.
 * What the log has no room for now is removed the next time.
 */
static void drop_oldest(const struct taking *taking)
{
	struct volume *volume = taking->volume;
	uint64_t latest = sandbox_latest_number(&volume->head.attrs);

	for (int parts = 0; parts < 2; parts++) {
		for (size_t i = 0; i < taking->earlier.list.len; i++) {
			const struct snapshot *record = &taking->earlier.list.items[i].snapshot;

			if ((sandbox_record_part(record->name) != NULL) == parts &&
			    sandbox_record_number(record->name) + taking->spec->keep <= latest &&
			    log_try_reserve(taking->node->log))
				volume_remove_snapshot(volume, record);
		}
	}
}

static int take(struct taking *taking, const char *name, struct sandbox_item *out, struct err *err)
{
	const struct sandbox_spec *spec = taking->spec;
	int rc = open_head(taking->node, name, spec, &taking->volume, err);

	if (rc == 0)
		rc = snapshot_list_read(taking->node, name, &taking->earlier, err);
	if (rc == 0)
		rc = fiber_each(spec->part_count, SANDBOX_PARTS_MAX, open_part, taking, err);
	if (rc == 0)
		rc = volume_ready(taking->volume, err);
	if (rc == 0)
		rc = check_extensible(name, &taking->volume->head.attrs, spec->keep, err);
	if (rc == 0)
		rc = check_parts(taking, err);
	if (rc < 0)
		return rc;
	freeze_all(taking, out);
	drop_oldest(taking);
	sandbox_end_reservation(taking->volume);
	return 0;
}

int ops_sandbox_take(struct node *node, const char *name, const struct sandbox_spec *spec,
		     struct sandbox_item *out, struct err *err)
{
	AUTO_FREE struct taking *taking = NEW(struct taking);
	int rc;

	taking->node = node;
	taking->spec = spec;
	rc = take(taking, name, out, err);
	for (size_t i = 0; i < spec->part_count; i++) {
		source_close(&taking->parts[i].source);
		volume_decref(taking->parts[i].volume);
	}
	snapshot_list_free(&taking->earlier);
	if (!taking->volume)
		return rc;
	volume_done(volume_incref(taking->volume));
	if (rc == 0)
		rc = log_sync(node->log, err);
	if (rc == 0 && spec->wait && (rc = volume_wait_durable(taking->volume, err)) == 0) {
		out->item.state = ITEM_DURABLE;
		out->item.unsent_bytes = out->item.unsent_age_ns = 0;
	}
	volume_decref(taking->volume);
	return rc;
}
