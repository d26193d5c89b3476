/*
 * The log's stored form; docs/formats.md has the bytes. The log is a chain of batches, each one header block
 * followed by its data blocks. The first half of the header holds the batch's manifest, which lists its
 * records. The second half holds a copy of the previous batch's manifest, so that losing one block never
 * hides which data was lost.
 *
 * A position in the log counts blocks: segment number * segment_blocks + offset in the segment.
 */
#pragma once

#include "base/wire.h"
#include "cache/disk.h"

enum {
	MANIFEST_BYTES_MAX = BLOCK_BYTES / 2,
	MANIFEST_HEADER_BYTES = 56,
	RECORD_HEADER_BYTES = 28,
	CATALOGUE_RECORD_BYTES_MAX = MANIFEST_BYTES_MAX - MANIFEST_HEADER_BYTES - RECORD_HEADER_BYTES,
	BATCH_BLOCKS_MAX = 128, /* of data; their checksums take half of a manifest */
	ALL_SECTORS = 0xff,
};

static inline uint8_t sector_mask(uint64_t first, uint64_t count)
{
	return (uint8_t)(((1U << count) - 1) << first);
}

enum record_kind {
	RECORD_DATA = 1,  /* count blocks from block `at`; the payload has their checksums */
	RECORD_LOST,	  /* the same, for blocks found damaged when they were moved */
	RECORD_ZERO,	  /* zeroes from sector `at`; the payload has the number of sectors */
	RECORD_CATALOGUE, /* count bytes under the key in `stream`; a count of 0 erases the key */
};

struct record {
	enum record_kind kind;
	uint8_t sectors; /* a mask of the sectors that are valid in each block */
	uint16_t count;
	uint64_t stream, seq, at;
	const uint8_t *payload;
};

struct manifest {
	/* Counts the daemon's starts. It never falls along the log, which exposes leftovers of a crash. */
	uint32_t boot;
	uint32_t segment, next_segment; /* places in the file, of this batch's segment and the next */
	uint16_t data_blocks;
	uint64_t position;
	uint64_t synced; /* the log was durable up to here when the batch was written */
	uint64_t next_seq;
	size_t len;
};

/* Builds a manifest in place, without allocating. */
struct manifest_writer {
	uint8_t *bytes;
	size_t len;
	uint8_t *last_header;
	struct record last;
};

static inline size_t manifest_room(const struct manifest_writer *writer)
{
	return MANIFEST_BYTES_MAX - writer->len;
}

void manifest_begin(struct manifest_writer *writer, uint8_t *bytes);
/*
 * Adds one block, by extending the previous record if the block continues it. The manifest must have room for
 * a record header and a checksum.
 */
void manifest_add_block(struct manifest_writer *writer, const struct record *record, uint64_t sum);
void manifest_add_zero(struct manifest_writer *writer, const struct record *record, uint64_t sector_count);
void manifest_add_catalogue(struct manifest_writer *writer, uint64_t key, const void *value, size_t len);
void manifest_finish(struct manifest_writer *writer, const struct manifest *manifest, uint64_t secret);

/* True only if the checksum holds and every record is well formed. */
bool manifest_decode(const uint8_t *bytes, size_t available, uint64_t secret, struct manifest *out);
struct reader manifest_records(const uint8_t *bytes, const struct manifest *manifest);
/* Returns false at the end, or at a malformed record, for which it also sets records->bad. */
bool record_next(struct reader *records, struct record *out);
/* Returns the checksum of the record's block at index. For RECORD_ZERO, index 0 is the number of sectors. */
uint64_t record_word(const struct record *record, size_t index);

static inline bool record_has_blocks(const struct record *record)
{
	return record->kind == RECORD_DATA || record->kind == RECORD_LOST;
}
