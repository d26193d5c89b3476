/*
 * Import and export. Until its last byte has come, an import is a volume with no name, which a restart
 * discards. It uploads in rounds while it receives, and several rounds overlap, so that the link is not idle
 * while one of them ends. The volume's committer uploads whatever they leave.
 */
#include "base/check.h"
#include "base/checksum.h"
#include "base/units.h"
#include "blkd/io/write.h"
#include "blkd/layer/build.h"
#include "blkd/layer/probe.h"
#include "blkd/layer/read.h"
#include "blkd/layer/survey.h"
#include "blkd/ops/cordon.h"
#include "blkd/ops/export.h"
#include "blkd/ops/new_volume.h"
#include "blkd/ops/ops.h"
#include "blkd/schema/heads.h"
#include "blkd/volume/donors.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/orphans.h"
#include "blkd/volume/own_record.h"
#include "blkd/volume/quota.h"
#include "blkd/volume/source.h"

/* The most in one write to the volume. Each write waits separately for room in the log. */
#define IMPORT_CHUNK_BYTES (512 * KIB)
/*
 * With this much in the log, an import starts a round. Each round that is under way doubles it, since the
 * link has work then, and every round costs a map.
 */
#define IMPORT_ROUND_BYTES (16 * MIB)
/* An export's read is split, so that its fetches overlap and it yields to guests between chunks. */
#define EXPORT_CHUNK_BYTES MIB
enum {
	EXPORT_CHUNKS_AT_ONCE = 8
};

struct import {
	struct volume *volume;
	char name[NAME_SIZE];
	uint64_t data_end;
	struct quota_hold hold;
	struct source base;	  /* zeroed if it has none */
	struct deadline deadline; /* of the rounds */
	unsigned rounds;	  /* under way */
	struct waitq round_ended;
};

struct import_round {
	struct import *import;
	struct layer *layer;
	uint64_t frozen_blocks; /* its part of the volume's */
};

static int check_name_free(struct node *node, const char *name, struct err *err)
{
	struct volume *volume;
	int rc = volume_lookup(node, name, &volume, err);

	return volume ? err_set(err, -EEXIST,
				"the volume %s exists already; choose another name, or rm it first", name)
		      : rc;
}

int ops_import_begin(struct node *node, const char *name, const struct settings *settings,
		     struct import **out, struct err *err)
{
	struct attributes attrs;
	struct layer *empty;
	struct head head;
	uint64_t read_number = membership_start_read(node);
	int rc = cordon_check(node, err);

	if (rc == 0)
		rc = check_name_free(node, name, err);
	if (rc == 0)
		rc = head_get(node->bucket, name, &head, NULL, err);
	if (rc == 0)
		rc = membership_wait_for_read(node, read_number, err);
	if (rc == 0 && head.state != HEAD_TOMBSTONE)
		rc = err_set(err, -EEXIST,
			     "the volume %s exists already; choose another name, or rm it first", name);
	if (rc == 0)
		rc = attributes_new(node, name, settings, &attrs, err);
	if (rc == 0)
		rc = log_reserve(node->log, err);
	if (rc < 0)
		return rc;
	*out = NEW(struct import);
	STR_SET((*out)->name, name);
	(*out)->hold.node = node;
	(*out)->volume = volume_incref(
		volume_new_pending(node, NULL, (struct volume_state){ OWNERSHIP_IMPORT, LIFE_LIVE }, &attrs));
	(*out)->volume->import_name = (*out)->name;
	empty = layer_new_root(&node->layers, &(struct map_root){ 0 });
	volume_set_active((*out)->volume, empty);
	layer_decref(&node->layers, empty);
	return 0;
}

int ops_import_expect(struct import *import, uint64_t size_bytes, struct err *err)
{
	int rc = quota_hold(&import->hold, import->name, size_bytes, err);

	import->hold.is_urgent = true;
	return rc;
}

static int check_base(const struct import *import, const char *name, struct err *err)
{
	const struct settings *settings = &import->volume->head.attrs.settings;
	const struct source *base = &import->base;

	if (settings->no_dedup)
		return err_set(err, -EINVAL, "an import with deduplication off cannot have a base");
	if (base->no_dedup)
		return err_set(err, -EINVAL, "%s has deduplication off, so it cannot be a base", name);
	if (base->key_id != settings->key_id)
		return err_set(
			err, -EINVAL,
			"%s is not under the same encryption key as the import, so they can share nothing; "
			"import with its key, or with no base",
			name);
	return orphan_refuse(base->node, base->layer, name, err);
}

int ops_import_set_base(struct import *import, const struct ref_name *ref, struct err *err)
{
	struct attributes *attrs = &import->volume->head.attrs;
	struct node *node = import->volume->node;
	struct source *base = &import->base;
	int rc = source_open(node, ref, SOURCE_PROTECTED, base, err);

	if (rc == 0)
		rc = check_base(import, ref_text(ref).text, err);
	if (rc == 0)
		rc = membership_wait(node, err);
	if (rc == 0)
		rc = own_record_reserve_counters(node, err);
	if (rc == 0)
		rc = layer_publish(&node->layers, base->layer, err);
	if (rc == 0 &&
	    survey_layer(&node->layers, base->layer, sharing_lineage(node, import->name, base->lineage),
			 base->key_id, err) < 0)
		rc = err_prefix(err, "cannot read the base %s", ref_text(ref).text);
	if (rc < 0)
		return rc;
	attrs->id = id_in_lineage(attrs->id, base->lineage);
	import->volume->base = base->layer;
	return 0;
}

static void import_free(struct import *import)
{
	import->volume->base = NULL;
	import->volume->import_name = NULL;
	quota_release(&import->hold);
	source_close(&import->base);
	volume_decref(import->volume);
	free(import);
}

static void run_round(void *arg)
{
	AUTO_FREE struct import_round *round = arg;
	struct import *import = round->import;
	struct volume *volume = import->volume;
	struct err err;
	int rc;

	fiber_set_owner(volume);
	fiber_set_deadline(&import->deadline);
	rc = membership_wait(volume->node, &err);
	if (rc == 0)
		rc = own_record_reserve_counters(volume->node, &err);
	if (rc == 0)
		rc = layer_publish_early(&volume->node->layers, round->layer, &err);
	volume_count_shared(volume, round->layer);
	layer_decref(&volume->node->layers, round->layer);
	/* After a failure the committer tries again, and reports what is wrong. */
	if (rc == 0)
		volume->frozen_blocks -= MIN(round->frozen_blocks, volume->frozen_blocks);
	else if (!import->deadline.cancelled)
		volume_want_space(volume);
	import->rounds--;
	waitq_wake(&import->round_ended);
}

/* Starts to upload what has been written since the last round. It may wait for room in the log. */
static int start_round(struct import *import, struct err *err)
{
	struct volume *volume = import->volume;
	struct import_round round = { import };
	int rc = log_reserve(volume->node->log, err);

	if (rc < 0 || !volume->active || !volume->active->changed_ns)
		return rc;
	round.frozen_blocks = volume->active->stream->live_blocks + volume->active->stream->live_zeroes;
	round.layer = volume_freeze(volume);
	import->rounds++;
	fiber_start(volume->node->loop, run_round, mem_dup(&round, sizeof(round)));
	return 0;
}

/* A round ends with a whole pack if it can, so that packs line up with the steps of later reads. */
static bool is_round_due(const struct import *import)
{
	uint64_t blocks = import->volume->active->stream->live_blocks;
	bool is_whole = blocks % import->volume->node->layers.packs.pack_blocks == 0;

	return (blocks * BLOCK_BYTES >> import->rounds) >= (is_whole ? 1 : 2) * IMPORT_ROUND_BYTES ||
	       (import->rounds < 4 && ONE_TIME_IN(16));
}

/* Cancels the rounds that are under way, and waits until they have ended. */
static void end_rounds(struct import *import)
{
	import->deadline.cancelled = true;
	while (import->rounds)
		fiber_wait(&import->round_ended);
}

/* The length of the run of blocks from here that are all zero, or all not zero. */
static size_t run_len(uint64_t offset, const uint8_t *data, size_t len, bool *is_zero)
{
	size_t run = MIN(len, BLOCK_BYTES - offset % BLOCK_BYTES);

	*is_zero = mem_is_zero(data, run);
	while (run < MIN(len, IMPORT_CHUNK_BYTES) &&
	       mem_is_zero(data + run, MIN(len - run, BLOCK_BYTES)) == *is_zero)
		run += MIN(len - run, BLOCK_BYTES);
	return run;
}

int ops_import_write(struct import *import, uint64_t offset_bytes, const void *data, size_t len,
		     struct err *err)
{
	struct volume *volume = import->volume;
	/* It waits only for earlier data, so the device writes this while the caller receives more. */
	uint64_t earlier_lsn = log_lsn(volume->node->log);
	int rc = 0;

	if (offset_bytes % SECTOR_BYTES || len % SECTOR_BYTES ||
	    !range_fits(offset_bytes, len, VOLUME_BYTES_MAX))
		return err_set(err, -EINVAL, "an image is written in whole sectors, and has at most 64 TiB");
	rc = ops_import_expect(import, offset_bytes + len, err);
	for (size_t done = 0, run; done < len && rc == 0; done += run) {
		const uint8_t *bytes = (const uint8_t *)data + done;
		bool is_zero;

		run = run_len(offset_bytes + done, bytes, len - done, &is_zero);
		/* Zeroes need to be written only where they might overwrite earlier data. */
		if (!is_zero || offset_bytes + done < import->data_end)
			rc = write_and_wait(volume->node->io, volume, offset_bytes + done,
					    is_zero ? NULL : bytes, run, earlier_lsn, err);
		if (!is_zero)
			import->data_end = MAX(import->data_end, offset_bytes + done + run);
	}
	if (rc == 0)
		rc = membership_check(volume->node, err);
	return rc == 0 && is_round_due(import) ? start_round(import, err) : rc;
}

void ops_import_abort(struct import *import)
{
	end_rounds(import);
	log_reserve_without_deadline(import->volume->node->log);
	volume_start_removal(import->volume);
	import_free(import);
}

static int take_name(struct import *import, uint64_t size_bytes, struct err *err)
{
	struct volume *volume = import->volume;
	int rc = check_size(size_bytes, err);

	if (rc == 0 && size_bytes < import->data_end)
		rc = err_set(err, -EINVAL, "the image has data beyond the size of %s",
			     size_text(size_bytes).text);
	if (rc == 0)
		rc = ops_import_expect(import, size_bytes, err);
	do {
		if (rc == 0)
			rc = check_name_free(volume->node, import->name, err);
		if (rc == 0)
			rc = log_reserve(volume->node->log, err);
	} while (rc == 0 && volume_find(volume->node, import->name));
	if (rc == 0)
		rc = membership_check(volume->node, err);
	if (rc == 0 && volume_is_orphan(volume))
		rc = err_set(err, -ESTALE, "this node lost its id during the import; run it again");
	if (rc < 0)
		return rc;
	volume_rename(volume, import->name);
	volume->head.attrs.size_bytes = size_bytes;
	volume_move(volume, MOVE_NAME);
	volume_amend(volume);
	return wait_for_claim(volume, err);
}

int ops_import_finish(struct import *import, uint64_t size_bytes, struct err *err)
{
	struct volume *volume = import->volume;
	/* The last round overlaps with the claim of the name. */
	int rc = import->rounds ? start_round(import, err) : 0;

	if (rc == 0)
		rc = take_name(import, size_bytes, err);
	if (rc == 0) {
		volume_report(volume);
		rc = volume_wait_durable(volume, err);
	}
	end_rounds(import);
	/* Reserving may wait, so it comes before the check that nobody uses the volume. */
	if (rc < 0)
		log_reserve_without_deadline(volume->node->log);
	/*
	 * Undo a failed import, unless somebody has begun to use the volume. Then it is committed in the
	 * background.
	 */
	if (rc < 0 && volume_is_unused(volume) && !commit_releases(volume->state.commit) &&
	    volume->head.state == HEAD_PENDING) {
		ops_import_abort(import);
		return rc;
	}
	import_free(import);
	return rc;
}

int ops_export_open(struct node *node, const struct ref_name *ref, struct export **out, uint64_t *size_bytes,
		    struct err *err)
{
	struct export *export = NEW(struct export);
	int rc = source_open(node, ref, SOURCE_PROTECTED, &export->source, err);

	if (rc < 0) {
		free(export);
		return rc;
	}
	export->refcount = 1;
	export->is_snapshot = *ref->snapshot;
	/* Without its volume, the layer was made for this export, and only its map tells what it holds. */
	export->layer_id =
		!export->is_snapshot && volume_find(node, ref->volume) ? export->source.layer->id : 0;
	*size_bytes = export->source.size_bytes;
	*out = export;
	return 0;
}

struct export *ops_export_share(struct export *export)
{
	export->refcount++;
	return export;
}

uint64_t ops_export_size(const struct export *export)
{
	return export->source.size_bytes;
}

uint64_t ops_export_version(const struct export *export, uint64_t run_id)
{
	const struct source *source = &export->source;
	uint64_t version = checksum_seeded(&source->id, sizeof(source->id), source->size_bytes);
	struct block_addr map = source->layer->base.ptr.addr;

	if (export->is_snapshot)
		return version;
	if (export->layer_id)
		return checksum_seeded((uint64_t[]){ run_id, export->layer_id }, 2 * sizeof(uint64_t),
				       version);
	return checksum_seeded((uint64_t[]){ map.node, map.number }, 2 * sizeof(uint64_t), version);
}

struct data_run {
	uint64_t first, count, max_count;
};

static int find_data(void *arg, uint64_t block, const struct probe *probe, struct err *err)
{
	struct data_run *run = arg;

	(void)err;
	if (probe->tier == TIER_ZERO)
		return run->count > 0;
	if (run->count == 0)
		run->first = block;
	return ++run->count == run->max_count;
}

int ops_export_seek(struct export *export, uint64_t *offset_bytes, uint64_t max_bytes, uint64_t *len_bytes,
		    struct err *err)
{
	const struct source *source = &export->source;
	struct data_run run = { .max_count = div_round_up(max_bytes, BLOCK_BYTES) };
	int rc = *offset_bytes >= source->size_bytes
			 ? 0
			 : layer_walk(&source->node->layers, source->layer, *offset_bytes / BLOCK_BYTES,
				      div_round_up(source->size_bytes, BLOCK_BYTES), find_data, &run, err);

	*offset_bytes = run.count ? MAX(*offset_bytes, run.first * BLOCK_BYTES) : source->size_bytes;
	*len_bytes =
		run.count
			? MIN(MIN((run.first + run.count) * BLOCK_BYTES, source->size_bytes) - *offset_bytes,
			      max_bytes)
			: 0;
	return rc;
}

struct export_read {
	const struct source *source;
	uint64_t offset;
	uint8_t *out;
	size_t len;
};

static int read_chunk(void *arg, size_t index, struct err *err)
{
	const struct export_read *read = arg;
	size_t at = index * EXPORT_CHUNK_BYTES;

	fiber_yield();
	return layer_read(&read->source->node->layers, read->source->layer, read->offset + at, read->out + at,
			  MIN(read->len - at, EXPORT_CHUNK_BYTES), BUCKET_DEMAND, err);
}

int ops_export_read(struct export *export, uint64_t offset_bytes, void *out, size_t len, struct err *err)
{
	if (offset_bytes % SECTOR_BYTES || len % SECTOR_BYTES ||
	    !range_fits(offset_bytes, len, export->source.size_bytes))
		return err_set(err, -EINVAL, "a disk is read in whole sectors, within its size");
	return fiber_each(div_round_up(len, EXPORT_CHUNK_BYTES), EXPORT_CHUNKS_AT_ONCE, read_chunk,
			  &(struct export_read){ &export->source, offset_bytes, out, len }, err);
}

void ops_export_close(struct export *export)
{
	ASSERT(export->refcount > 0);
	if (--export->refcount)
		return;
	source_close(&export->source);
	free(export);
}
