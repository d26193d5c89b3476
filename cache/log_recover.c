/*
 * Finds the log after a restart, on a fiber. It follows the chain of segments from the superblock's tail and
 * collects candidate batches: from RocksDB where that has their manifests, and otherwise by reading the
 * segment. It then accepts them in order.
 *
 * A bad or missing batch is the end of the log, as after a torn write. But if a later batch says that the log
 * was synced beyond it, it is damage, and is reported as a gap.
 */
#include <inttypes.h>
#include <string.h>

#include "base/check.h"
#include "base/checksum.h"
#include "base/diag.h"
#include "cache/log_state.h"

enum {
	LOOKUPS_AT_ONCE = 64, /* segments in one request to RocksDB, or headers read side by side */
	SCAN_TRIES = 3	      /* garbled reads of a segment to put up with */
};

struct candidate {
	struct manifest manifest;
	const uint8_t *bytes;
	bool is_saved;	 /* from RocksDB, so the segment was not read for it */
	bool is_missing; /* it is in RocksDB, but the file does not have its header */
	bool data_is_whole;
	bool is_copy; /* from the next batch's header, so it counts only if it was synced */
};

struct recovery {
	struct log *log;
	VEC(struct candidate) candidates;
	VEC(struct manifest) unchained; /* first batches of segments that the chain does not reach */
	uint64_t synced;		/* the highest position that anything found says was durable */
	uint32_t boot;
	bool meta_was_lost;
	bool *visited;
	uint8_t *segment_data;
	struct buf saved[LOOKUPS_AT_ONCE];
};

static uint64_t end_of(const struct log *log, const struct manifest *manifest)
{
	return log_align(log, manifest->position + 1 + manifest->data_blocks);
}

static bool decode(const struct log *log, const uint8_t *bytes, size_t len, struct manifest *out)
{
	uint32_t blocks = log->space->segment_blocks, segments = log->space->file_segments;

	return manifest_decode(bytes, len, log->super.secret, out) && out->segment &&
	       out->segment < segments && out->next_segment && out->next_segment < segments &&
	       out->position % blocks + out->data_blocks < blocks;
}

static struct candidate *add(struct recovery *recovery, const struct manifest *manifest, const uint8_t *bytes)
{
	uint8_t *copy = mem_dup(bytes, manifest->len);

	vec_push(&recovery->log->found_manifests, copy);
	vec_push(&recovery->candidates, (struct candidate){ .manifest = *manifest, .bytes = copy });
	recovery->synced = MAX(recovery->synced, manifest->synced);
	recovery->boot = manifest->boot;
	return &recovery->candidates.items[recovery->candidates.len - 1];
}

static const struct manifest *last_found(const struct recovery *recovery)
{
	return recovery->candidates.len ? &recovery->candidates.items[recovery->candidates.len - 1].manifest
					: NULL;
}

/*
 * Adds the manifests that RocksDB has for one segment, and returns the position from which the segment must
 * still be read. The manifests may skip a gap that an earlier start found. They are used beyond it too,
 * because reading from the gap could miss a header's copy in the next segment, and so widen the gap.
 */
static uint64_t add_saved(struct recovery *recovery, const struct buf *saved, uint64_t position)
{
	uint64_t end = position + recovery->log->space->segment_blocks;
	struct manifest manifest;

	for (size_t at = 0;
	     at < saved->len && decode(recovery->log, saved->data + at, saved->len - at, &manifest) &&
	     manifest.position >= position && manifest.position < end;
	     at += manifest.len) {
		add(recovery, &manifest, saved->data + at)->is_saved = true;
		position = end_of(recovery->log, &manifest);
		recovery->synced = MAX(recovery->synced, position);
	}
	return position;
}

static bool data_is_whole(const uint8_t *header, const struct manifest *manifest)
{
	struct reader records = manifest_records(header, manifest);
	const uint8_t *block = header + BLOCK_BYTES;
	struct record record;

	while (record_next(&records, &record)) {
		for (size_t i = 0; record_has_blocks(&record) && i < record.count;
		     i++, block += BLOCK_BYTES) {
			if (record.kind == RECORD_DATA &&
			    checksum(block, BLOCK_BYTES) != record_word(&record, i))
				return false;
		}
	}
	return true;
}

/* If the batch before this header was not found, takes its manifest from the copy in this header. */
static void add_copy_if_missed(struct recovery *recovery, const uint8_t *header, uint64_t position)
{
	const struct log *log = recovery->log;
	const struct manifest *last = last_found(recovery);
	uint64_t expected = last ? end_of(log, last) : log->super.tail_number * log->space->segment_blocks;
	struct manifest copy;

	if (decode(log, header + MANIFEST_BYTES_MAX, MANIFEST_BYTES_MAX, &copy) &&
	    copy.position >= expected && end_of(log, &copy) == position && copy.boot >= recovery->boot)
		add(recovery, &copy, header + MANIFEST_BYTES_MAX)->is_copy = true;
}

/* Reads the segment until two reads agree, so that a garbled read is not taken for the end of the log. */
static void read_until_stable(struct recovery *recovery, uint32_t place)
{
	struct log *log = recovery->log;
	uint64_t before = 0;

	for (int tries = 0; tries < SCAN_TRIES + 2; tries++) {
		uint64_t sum;

		space_read_segment(log->space, log->disk, place, recovery->segment_data);
		sum = checksum(recovery->segment_data, space_segment_bytes(log->space));
		if (sum == before)
			return;
		before = sum;
	}
}

/* Adds the batches in segment_data from position on. Returns whether they are intact and fill the segment. */
static bool scan(struct recovery *recovery, uint64_t position)
{
	const struct log *log = recovery->log;
	uint32_t blocks = log->space->segment_blocks;
	bool whole = true;

	for (uint64_t end = (position / blocks + 1) * blocks; position < end;) {
		const uint8_t *header = recovery->segment_data + position % blocks * BLOCK_BYTES;
		struct manifest manifest;

		if (!decode(log, header, MANIFEST_BYTES_MAX, &manifest) || manifest.position != position ||
		    manifest.boot < recovery->boot) {
			whole = false;
			position++;
			continue;
		}
		add_copy_if_missed(recovery, header, position);
		whole &= add(recovery, &manifest, header)->data_is_whole = data_is_whole(header, &manifest);
		position = end_of(log, &manifest);
	}
	return whole;
}

static void add_scanned(struct recovery *recovery, uint32_t place, uint64_t position)
{
	struct log *log = recovery->log;
	size_t known = recovery->candidates.len;
	uint32_t boot = recovery->boot;

	space_read_segment(log->space, log->disk, place, recovery->segment_data);
	if (scan(recovery, position))
		return;
	recovery->candidates.len = known;
	recovery->boot = boot;
	read_until_stable(recovery, place);
	scan(recovery, position);
}

static const struct buf *saved_manifests(struct recovery *recovery, uint64_t number)
{
	size_t index = (number - recovery->log->super.tail_number) % LOOKUPS_AT_ONCE;
	struct meta_key keys[LOOKUPS_AT_ONCE];

	/* A RocksDB that an earlier start could not read may describe a log that has been replaced since. */
	if (index == 0 && !recovery->meta_was_lost) {
		for (size_t i = 0; i < LOOKUPS_AT_ONCE; i++)
			keys[i] = meta_key_of(META_LOG, number + i, 0, 0);
		meta_get(recovery->log->meta, keys, recovery->saved, LOOKUPS_AT_ONCE);
	}
	return &recovery->saved[index];
}

static void find_candidates(struct recovery *recovery)
{
	struct log *log = recovery->log;
	uint32_t blocks = log->space->segment_blocks, place = log->super.tail_segment;

	for (uint64_t number = log->super.tail_number;; number++) {
		size_t known = recovery->candidates.len;
		uint64_t position = add_saved(recovery, saved_manifests(recovery, number), number * blocks);

		if (recovery->candidates.len > known)
			place = last_found(recovery)->segment;
		if (!place || recovery->visited[place]) {
			recovery->candidates.len = known;
			return;
		}
		recovery->visited[place] = true;
		if (position < (number + 1) * blocks)
			add_scanned(recovery, place, position);
		place = recovery->candidates.len > known ? last_found(recovery)->next_segment : 0;
	}
}

/* Records the segment as unchained if its first batch lies beyond all that the chain led to. */
static int look_at_segment(void *arg, size_t place, struct err *err)
{
	struct recovery *recovery = arg;
	const struct log *log = recovery->log;
	const struct manifest *last = last_found(recovery);
	AUTO_FREE uint8_t *header = mem_alloc_pages(BLOCK_BYTES);
	struct manifest first;

	(void)err;
	if (!recovery->visited[place] &&
	    disk_call(log->disk, DISK_READ, header, BLOCK_BYTES,
		      slot_offset((uint32_t)place * log->space->segment_blocks)) == 0 &&
	    decode(log, header, MANIFEST_BYTES_MAX, &first) && first.segment == place &&
	    (!last || first.position > last->position))
		vec_push(&recovery->unchained, first);
	return 0;
}

/*
 * A segment without a sound header breaks the chain, and only RocksDB could bridge the break. Without
 * RocksDB, the whole file is searched for later segments, only to learn how far the log was synced.
 */
static void scan_unchained_segments(struct recovery *recovery)
{
	size_t known = recovery->candidates.len;
	uint32_t boot = recovery->boot;

	fiber_each(recovery->log->space->file_segments, LOOKUPS_AT_ONCE, look_at_segment, recovery, NULL);
	for (size_t i = 0; i < recovery->unchained.len; i++) {
		add_scanned(recovery, recovery->unchained.items[i].segment,
			    recovery->unchained.items[i].position);
		recovery->candidates.len = known;
		recovery->boot = boot;
	}
	free(recovery->unchained.items);
}

static void accept_records(struct log *log, const struct candidate *batch)
{
	struct reader records = manifest_records(batch->bytes, &batch->manifest);
	uint32_t blocks = log->space->segment_blocks;
	uint64_t position = batch->manifest.position;
	struct record record;

	while (record_next(&records, &record)) {
		uint64_t at = position + record_has_blocks(&record);

		if (record.kind == RECORD_CATALOGUE && record.count)
			log_catalogue_remember(log, log->newest, record.stream, record.payload, record.count);
		else if (record.kind == RECORD_CATALOGUE)
			log_catalogue_forget(log, record.stream);
		else
			vec_push(&log->found,
				 (struct found_record){
					 record, at, log->newest->place * blocks + (uint32_t)(at % blocks) });
		position += record_has_blocks(&record) ? record.count : 0;
	}
}

static void accept(struct log *log, const struct candidate *batch)
{
	const struct manifest *manifest = &batch->manifest;
	uint64_t number = manifest->position / log->space->segment_blocks;

	if (number != log->newest->number)
		log_segment_add(log, number, manifest->segment);
	accept_records(log, batch);
	buf_put(&log->newest->manifests, batch->bytes, manifest->len);
	memcpy(log->last_manifest, batch->bytes, manifest->len);
	log->last_manifest_len = manifest->len;
	log->next_place = manifest->next_segment;
	log->next_seq = MAX(log->next_seq, manifest->next_seq);
	log->end = end_of(log, manifest);
}

static void report_gap(struct log *log, uint64_t end)
{
	COVER("the log has a gap");
	diag_error("the log is damaged: records are missing at block %" PRIu64, log->end);
	log->gap = end;
}

static void accept_candidates(struct recovery *recovery)
{
	struct log *log = recovery->log;

	log->end =
		log_segment_start(log, log_segment_add(log, log->super.tail_number, log->super.tail_segment));
	for (size_t i = 0; i < recovery->candidates.len; i++) {
		const struct candidate *batch = &recovery->candidates.items[i];
		bool follows = batch->manifest.position == log->end;

		if (!follows && log->end < recovery->synced)
			report_gap(log, batch->manifest.position);
		else if (log->end >= recovery->synced && !(follows && batch->data_is_whole))
			break;
		if (batch->is_copy) {
			COVER("a header was taken from its copy");
			diag_warn("a header in the log is damaged; using its copy");
		}
		accept(log, batch);
	}
	/* The tail only moves to a segment that has a synced batch, so an empty log there is damage. */
	if (log->end < recovery->synced || (log->super.tail_number > 1 && !log->last_manifest_len))
		report_gap(log, log->end);
}

/*
 * Finds the batches that RocksDB has and the file lacks. It looks back only to where the file's own headers
 * say that the log was synced, which is seldom more than a segment.
 */
static void find_missing_headers(struct recovery *recovery)
{
	struct log *log = recovery->log;
	uint64_t synced_in_file = log->super.synced;
	uint32_t place_read = 0;

	for (size_t i = recovery->candidates.len; i-- > 0;) {
		struct candidate *batch = &recovery->candidates.items[i];
		size_t offset = batch->manifest.position % log->space->segment_blocks * BLOCK_BYTES;

		if (batch->manifest.position < synced_in_file)
			break;
		if (batch->is_saved && batch->manifest.segment != place_read) {
			place_read = batch->manifest.segment;
			space_read_segment(log->space, log->disk, place_read, recovery->segment_data);
		}
		batch->is_missing = batch->is_saved && memcmp(recovery->segment_data + offset, batch->bytes,
							      batch->manifest.len) != 0;
		if (!batch->is_missing)
			synced_in_file = MAX(synced_in_file, batch->manifest.synced);
	}
}

static int write_header(const struct recovery *recovery, const struct candidate *batch)
{
	const struct log *log = recovery->log;
	uint32_t blocks = log->space->segment_blocks;
	uint32_t slot = batch->manifest.segment * blocks + (uint32_t)(batch->manifest.position % blocks);
	uint8_t *header = memset(recovery->segment_data, 0, BLOCK_BYTES);

	COVER("a header was written again from RocksDB");
	memcpy(header, batch->bytes, batch->manifest.len);
	if (batch > recovery->candidates.items)
		memcpy(header + MANIFEST_BYTES_MAX, batch[-1].bytes, batch[-1].manifest.len);
	return disk_call(log->disk, DISK_WRITE, header, BLOCK_BYTES, slot_offset(slot));
}

/*
 * A RocksDB that was copied later than the cache file knows batches that the file lacks. The log continues
 * after them, and must still be found if RocksDB is lost, so their headers are written into the file. Their
 * data stays lost, and fails its checksums. Before a header is written, all that it claims to be synced is
 * synced, so that a start after a crash here finds the remaining headers missing.
 */
static int restore_missing_headers(struct recovery *recovery)
{
	uint64_t first_unsynced = UINT64_MAX;
	int rc = 0;

	find_missing_headers(recovery);
	for (size_t i = 0; i < recovery->candidates.len && rc == 0; i++) {
		const struct candidate *batch = &recovery->candidates.items[i];

		if (!batch->is_missing)
			continue;
		if (batch->manifest.synced > first_unsynced) {
			rc = disk_call(recovery->log->disk, DISK_SYNC, NULL, 0, 0);
			first_unsynced = UINT64_MAX;
		}
		first_unsynced = MIN(first_unsynced, batch->manifest.position);
		if (rc == 0)
			rc = write_header(recovery, batch);
	}
	return rc;
}

static int compare_found(const void *a, const void *b)
{
	const struct found_record *x = a, *y = b;

	if (x->record.stream != y->record.stream)
		return compare_u64(x->record.stream, y->record.stream);
	return x->record.seq != y->record.seq ? compare_u64(x->record.seq, y->record.seq)
					      : compare_u64(x->position, y->position);
}

int log_recover(struct log *log, bool meta_was_lost)
{
	struct recovery recovery = {
		.log = log,
		.synced = log->super.synced,
		.meta_was_lost = meta_was_lost,
		.visited = mem_zalloc(log->space->file_segments, sizeof(bool)),
		.segment_data = mem_alloc_pages(space_segment_bytes(log->space)),
	};
	int rc;

	find_candidates(&recovery);
	if (meta_was_lost || *meta_problem(log->meta))
		scan_unchained_segments(&recovery);
	accept_candidates(&recovery);
	rc = restore_missing_headers(&recovery);
	/*
	 * A newer RocksDB may know of later boots too, and new batches must not have a lower boot than those.
	 */
	log->super.boot = MAX(log->super.boot, recovery.boot + 1);
	/* Newer damage may have cut the log before the remembered gap. */
	log->gap = MAX(log->gap, MIN(log->super.gap, log->end));
	log->written = log->lsn = log->end;
	vec_sort(&log->found, compare_found);
	for (size_t i = 0; i < LOOKUPS_AT_ONCE; i++)
		buf_free(&recovery.saved[i]);
	free(recovery.candidates.items);
	free(recovery.segment_data);
	free(recovery.visited);
	return rc;
}

uint64_t log_last_gap(const struct log *log)
{
	return log->gap;
}

static size_t first_of_stream(const struct log *log, uint64_t id)
{
	size_t low = 0, high = log->found.len;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (log->found.items[middle].record.stream < id)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* An entry that was moved may come twice. The later copy then replaces the earlier, like any overwrite. */
void log_replay(struct log *log, struct log_stream *stream, void (*apply)(void *arg, struct log_entry *entry),
		void *arg)
{
	for (size_t i = first_of_stream(log, stream->id); i < log->found.len; i++) {
		struct record record = log->found.items[i].record;
		uint32_t count = record_has_blocks(&record) ? record.count : 1;

		if (record.stream != stream->id)
			break;
		for (uint32_t block = 0; block < count; block++, record.at++) {
			struct log_entry *entry =
				log_entry_new(log, stream, &record, record_word(&record, block));

			log_entry_place(log, entry, log->found.items[i].slot + block);
			apply(arg, entry);
		}
	}
}

void log_recovery_end(struct log *log)
{
	/* Reclaim deletes old manifests one by one, but a crash or a failing RocksDB drops some deletions. */
	meta_delete_range(log->meta, meta_key_of(META_LOG, 0, 0, 0),
			  meta_key_of(META_LOG, log->super.tail_number, 0, 0));
	for (size_t i = 0; i < log->found_manifests.len; i++)
		free(log->found_manifests.items[i]);
	free(log->found_manifests.items);
	free(log->found.items);
	memset(&log->found_manifests, 0, sizeof(log->found_manifests));
	memset(&log->found, 0, sizeof(log->found));
}
