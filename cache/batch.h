/*
 * The log's stored form. A batch is one header block and then its data blocks. The header block holds
 * the batch's manifest, and in its second half a copy of the previous batch's, so that losing one block
 * never hides which data was lost. Positions count blocks: segment number * segment_blocks + offset.
 */
#pragma once

#include "base/wire.h"
#include "cache/disk.h"

enum {
	MANIFEST_BYTES_MAX = BLOCK_BYTES / 2,
	MANIFEST_HEADER_BYTES = 56,
	RECORD_HEADER_BYTES = 28,
	CATALOGUE_RECORD_BYTES_MAX = MANIFEST_BYTES_MAX - MANIFEST_HEADER_BYTES - RECORD_HEADER_BYTES,
	BATCH_BLOCKS_MAX = 128, /* of data */
	ALL_SECTORS = 0xff,
};

static inline uint8_t sector_mask(uint64_t first, uint64_t count)
{
	return (uint8_t)(((1U << count) - 1) << first);
}

enum record_kind {
	RECORD_DATA = 1,  /* count blocks from `at`; the payload has their checksums */
	RECORD_LOST,	  /* the same, for blocks found damaged when they were moved */
	RECORD_ZERO,	  /* sectors from `at`; the payload has their number */
	RECORD_CATALOGUE, /* count bytes, under the key in `stream`; none erases it */
};

struct record {
	enum record_kind kind;
	uint8_t sectors; /* which of each block's are valid */
	uint16_t count;
	uint64_t stream, seq, at;
	const uint8_t *payload;
};

struct manifest {
	uint32_t boot; /* never falls along the log, which exposes what a crash left behind its end */
	uint32_t segment, next_segment;
	uint16_t data_blocks;
	uint64_t position;
	uint64_t synced; /* all before this position was durable when the batch was written */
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
/* One block, joined to the record before if it carries that on. Needs room for a head and a checksum. */
void manifest_add_block(struct manifest_writer *writer, const struct record *record, uint64_t sum);
void manifest_add_zero(struct manifest_writer *writer, const struct record *record, uint64_t sector_count);
void manifest_add_catalogue(struct manifest_writer *writer, uint64_t key, const void *value, size_t len);
void manifest_finish(struct manifest_writer *writer, const struct manifest *manifest, uint64_t secret);

/* True only if the checksum holds and every record is well formed. */
bool manifest_decode(const uint8_t *bytes, size_t available, uint64_t secret, struct manifest *out);
struct reader manifest_records(const uint8_t *bytes, const struct manifest *manifest);
bool record_next(struct reader *records, struct record *out);
/* A checksum, or with index 0 the number of zeroed sectors. */
uint64_t record_word(const struct record *record, size_t index);

static inline bool record_has_blocks(const struct record *record)
{
	return record->kind == RECORD_DATA || record->kind == RECORD_LOST;
}
