/*
 * Taking a sandbox snapshot. Its catalogue records go to the log in this order: the parts, the manifest, the
 * volume with its new latest number, and the removals of old numbers. So after a crash, any record with a
 * number above the volume's latest is incomplete, and nothing has been removed to make way for it.
 */
#include <stdio.h>
#include <string.h>

#include "blkd/io/attachment.h"
#include "blkd/ops/describe.h"
#include "blkd/ops/sandbox_internal.h"
#include "blkd/volume/announce.h"
#include "blkd/volume/orphans.h"
#include "blkd/volume/ownership.h"
#include "blkd/volume/quota.h"
#include "blkd/volume/source.h"

/* What blkvm calls the part that has the guest's memory. */
#define MEMORY_PART "memory"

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
	struct attachment *attachment = sandbox_find_attachment(node, spec);
	int rc;

	if (spec->socket && !attachment)
		return sandbox_no_such_socket(spec, err);
	part->ref = attachment ? attachment->name : spec->ref;
	rc = source_open(node, &part->ref, SOURCE_PROTECTED, &part->source, err);
	attachment = sandbox_find_attachment(node, spec);
	if (rc == 0 && attachment && attachment_is_read_only(attachment)) {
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

/* A shared template's memory is left as it is, since its owner decides what it shares. */
static bool is_own_memory(const struct taking *taking, size_t index)
{
	const struct part_spec *spec = &taking->spec->parts[index];

	return strcmp(spec->name, MEMORY_PART) == 0 &&
	       tenant_owns(spec->tenant, taking->parts[index].ref.volume);
}

static void freeze_parts(struct taking *taking)
{
	const struct sandbox_spec *spec = taking->spec;

	for (size_t i = 0; i < spec->part_count; i++) {
		if (is_own_memory(taking, i))
			turn_dedup_off_if_needed(taking, taking->parts[i].volume);
	}
	for (size_t i = 0; i < spec->part_count; i++)
		freeze_part(&taking->parts[i]);
	for (size_t i = 0; i < spec->part_count; i++) {
		if (is_own_memory(taking, i))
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

/* Adds those of the earlier labels whose keys are not given again, as far as they fit. */
static void keep_labels(char labels[LABELS_SIZE], const char *earlier)
{
	AUTO_FREE char *given = str_format("\n%s", labels), *lines = str_dup(earlier);

	for (char *rest = lines, *line; (line = strsep(&rest, "\n")) && *line;) {
		AUTO_FREE char *key = str_format("\n%.*s=", (int)strcspn(line, "="), line);
		size_t len = strlen(labels);

		if (!strstr(given, key) && len + strlen(line) + 1 < LABELS_SIZE)
			snprintf(labels + len, LABELS_SIZE - len, "%s\n", line);
	}
}

static void update_writer(struct attributes *attrs, const struct sandbox_spec *spec)
{
	struct series_writer writer = series_writer_of(attrs);

	writer.epoch += spec->is_first;
	STR_SET(writer.id, spec->terms.writer);
	writer.state = spec->terms.state;
	if (*spec->terms.to)
		STR_SET(writer.to, spec->terms.to);
	writer.keep = spec->keep;
	series_writer_put(attrs, &writer);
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
	if (*spec->terms.writer)
		keep_labels(manifest.labels, attrs->settings.labels);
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
	update_writer(attrs, spec);
	STR_SET(attrs->settings.labels, manifest.labels);
	volume_amend(volume);
	if (number == 1)
		announce_created(volume);
	announce_snapshot(volume, manifest.name, EVENT_SNAPSHOT);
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

static uint64_t size_of_parts(const struct taking *taking)
{
	uint64_t size_bytes = 0;

	for (size_t i = 0; i < taking->spec->part_count; i++)
		size_bytes += taking->parts[i].source.size_bytes;
	return MIN(size_bytes, VOLUME_BYTES_MAX);
}

static int take(struct taking *taking, const char *name, struct sandbox_item *out, struct err *err)
{
	const struct sandbox_spec *spec = taking->spec;
	AUTO_QUOTA_HOLD struct quota_hold hold = { taking->node, .is_urgent = true };
	int rc = sandbox_open_head(taking->node, name, spec, &taking->volume, err);

	if (rc == 0)
		rc = snapshot_list_read(taking->node, name, &taking->earlier, err);
	if (rc == 0)
		rc = fiber_each(spec->part_count, SANDBOX_PARTS_MAX, open_part, taking, err);
	if (rc == 0)
		rc = quota_hold_growth(&hold, taking->volume, size_of_parts(taking), err);
	if (rc == 0)
		rc = volume_ready(taking->volume, err);
	if (rc == 0)
		rc = sandbox_check_extensible(name, &taking->volume->head.attrs, spec, err);
	if (rc == 0)
		rc = check_parts(taking, err);
	if (rc < 0)
		return rc;
	freeze_all(taking, out);
	drop_oldest(taking);
	sandbox_end_reservation(taking->volume);
	return 0;
}

/* Turns the error into -EIDRM if the head was lost to a later writer. */
static int explain_fencing(struct node *node, const char *name, const struct sandbox_spec *spec,
			   struct err *err)
{
	struct err found;

	if (series_check_stored(node, name, &spec->terms, &found) == -EIDRM)
		*err = found;
	return err->code;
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
	return rc == -ESTALE && sandbox_needs_a_series(spec) ? explain_fencing(node, name, spec, err) : rc;
}
