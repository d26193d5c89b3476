/* Encodes and decodes manifests. The decoder trusts nothing, because its input comes from the disk. */
#include "cache/batch.h"

#include <endian.h>
#include <string.h>

#include "base/checksum.h"

#define MANIFEST_MAGIC UINT32_C(0x314c4b42) /* "BKL1"; the last byte is the version */
/* 512 TiB, which is more than any volume. A record that reaches further is malformed. */
#define SECTORS_MAX (UINT64_C(1) << 40)

/* The offsets of the first two fields. The checksum covers everything after itself. */
enum {
	AT_SUM = 0,
	AT_MAGIC = 8
};

static uint8_t *put(uint8_t *to, uint64_t value, size_t len)
{
	value = htole64(value);
	memcpy(to, &value, len);
	return to + len;
}

void manifest_begin(struct manifest_writer *writer, uint8_t *bytes)
{
	*writer = (struct manifest_writer){ .bytes = bytes, .len = MANIFEST_HEADER_BYTES };
}

static void add_record_header(struct manifest_writer *writer, const struct record *record)
{
	uint8_t *to = writer->last_header = writer->bytes + writer->len;

	writer->last = *record;
	to = put(to, record->count, 2);
	to = put(to, record->kind, 1);
	to = put(to, record->sectors, 1);
	to = put(to, record->stream, 8);
	to = put(to, record->seq, 8);
	put(to, record->at, 8);
	writer->len += RECORD_HEADER_BYTES;
}

static void add_word(struct manifest_writer *writer, uint64_t word)
{
	put(writer->bytes + writer->len, word, 8);
	writer->len += 8;
}

void manifest_add_block(struct manifest_writer *writer, const struct record *record, uint64_t sum)
{
	struct record *last = &writer->last;

	if (last->seq == record->seq && last->kind == record->kind && last->sectors == record->sectors &&
	    last->at + last->count == record->at) {
		put(writer->last_header, ++last->count, 2);
	} else {
		add_record_header(writer, record);
		put(writer->last_header, last->count = 1, 2);
	}
	add_word(writer, sum);
}

void manifest_add_zero(struct manifest_writer *writer, const struct record *record, uint64_t sector_count)
{
	add_record_header(writer, record);
	add_word(writer, sector_count);
}

void manifest_add_catalogue(struct manifest_writer *writer, uint64_t key, const void *value, size_t len)
{
	add_record_header(
		writer, &(struct record){ .kind = RECORD_CATALOGUE, .count = (uint16_t)len, .stream = key });
	if (len)
		memcpy(writer->bytes + writer->len, value, len);
	writer->len += len;
}

void manifest_finish(struct manifest_writer *writer, const struct manifest *manifest, uint64_t secret)
{
	uint8_t *to = put(writer->bytes + AT_MAGIC, MANIFEST_MAGIC, 4);

	to = put(to, writer->len, 2);
	to = put(to, manifest->data_blocks, 2);
	to = put(to, manifest->boot, 4);
	to = put(to, manifest->segment, 4);
	to = put(to, manifest->next_segment, 8);
	to = put(to, manifest->position, 8);
	to = put(to, manifest->synced, 8);
	put(to, manifest->next_seq, 8);
	put(writer->bytes + AT_SUM, checksum_seeded(writer->bytes + AT_MAGIC, writer->len - AT_MAGIC, secret),
	    8);
}

struct reader manifest_records(const uint8_t *bytes, const struct manifest *manifest)
{
	return reader_of(bytes + MANIFEST_HEADER_BYTES, manifest->len - MANIFEST_HEADER_BYTES);
}

uint64_t record_word(const struct record *record, size_t index)
{
	uint64_t word;

	memcpy(&word, record->payload + 8 * index, 8);
	return le64toh(word);
}

static bool record_is_sound(const struct record *record)
{
	if (record_has_blocks(record))
		return record->count && record->sectors &&
		       range_fits(record->at, record->count, SECTORS_MAX / BLOCK_SECTORS);
	if (record->kind == RECORD_ZERO)
		return record_word(record, 0) && range_fits(record->at, record_word(record, 0), SECTORS_MAX);
	return record->kind == RECORD_CATALOGUE;
}

bool record_next(struct reader *records, struct record *out)
{
	if (records->left == 0)
		return false;
	out->count = read_u16(records);
	out->kind = read_u8(records);
	out->sectors = read_u8(records);
	out->stream = read_u64(records);
	out->seq = read_u64(records);
	out->at = read_u64(records);
	out->payload = read_span(records, out->kind == RECORD_CATALOGUE ? out->count
					  : out->kind == RECORD_ZERO	? 8
									: 8 * (size_t)out->count);
	records->bad |= !out->payload || !record_is_sound(out);
	return !records->bad;
}

bool manifest_decode(const uint8_t *bytes, size_t available, uint64_t secret, struct manifest *out)
{
	struct reader in = reader_of(bytes, available);
	uint64_t sum = read_u64(&in);
	size_t blocks = 0;
	struct record record;

	if (read_u32(&in) != MANIFEST_MAGIC)
		return false;
	out->len = read_u16(&in);
	if (out->len < MANIFEST_HEADER_BYTES || out->len > MIN(available, MANIFEST_BYTES_MAX) ||
	    sum != checksum_seeded(bytes + AT_MAGIC, out->len - AT_MAGIC, secret))
		return false;
	out->data_blocks = read_u16(&in);
	out->boot = read_u32(&in);
	out->segment = read_u32(&in);
	out->next_segment = (uint32_t)read_u64(&in);
	out->position = read_u64(&in);
	out->synced = read_u64(&in);
	out->next_seq = read_u64(&in);
	in = manifest_records(bytes, out);
	while (record_next(&in, &record))
		blocks += record_has_blocks(&record) ? record.count : 0;
	return !in.bad && blocks == out->data_blocks;
}
