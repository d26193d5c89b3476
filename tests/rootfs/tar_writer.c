/* Entries are ustar. Whatever does not fit there goes in a pax header before the entry. */
#include "tests/rootfs/tar_writer.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <tar.h>

#define BLOCK 512
#define SHORT_NUMBER_MAX 07777777
#define LONG_NUMBER_MAX 077777777777

struct header {
	char path[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type, target[100];
	char magic[6], version[2], user[32], group[32], major[8], minor[8], rest[167];
};

static void put_zeroes(struct buf *tar, size_t len)
{
	memset(buf_reserve(tar, len), 0, len);
	tar->len += len;
}

static void put_record(struct buf *pax, const char *key, const void *value, size_t len)
{
	size_t rest = strlen(key) + len + 3, total = rest;

	/* The length counts its own digits. */
	while (total != rest + (size_t)snprintf(NULL, 0, "%zu", total))
		total++;
	buf_printf(pax, "%zu %s=", total, key);
	buf_put(pax, value, len);
	buf_put_u8(pax, '\n');
}

static void put_text(struct buf *pax, const char *key, char field[100], const char *text)
{
	bool is_plain = strlen(text) <= 100;

	for (size_t i = 0; i < 100 && text[i]; i++) {
		field[i] = text[i];
		is_plain &= (unsigned char)text[i] < 0x80;
	}
	if (!is_plain)
		put_record(pax, key, text, strlen(text));
}

static void set_octal(char *field, size_t size, uint64_t value)
{
	for (size_t i = size - 1; i-- > 0; value >>= 3)
		field[i] = (char)('0' + (value & 7));
}

#define SET_OCTAL(field, value) set_octal(field, sizeof(field), value)

static void put_if_large(struct buf *pax, const char *key, uint64_t value, uint64_t max)
{
	char text[24];

	if (value > max)
		put_record(pax, key, text, (size_t)snprintf(text, sizeof(text), "%" PRIu64, value));
}

static void put_member(struct buf *tar, struct header *header, const void *data, uint64_t len)
{
	unsigned sum = 0;

	SET_OCTAL(header->size, len);
	memcpy(header->magic, TMAGIC, TMAGLEN);
	memcpy(header->version, TVERSION, TVERSLEN);
	memset(header->checksum, ' ', sizeof(header->checksum));
	for (size_t i = 0; i < BLOCK; i++)
		sum += ((unsigned char *)header)[i];
	snprintf(header->checksum, sizeof(header->checksum), "%06o", sum);
	buf_put(tar, header, BLOCK);
	if (data && len) {
		buf_put(tar, data, len);
		put_zeroes(tar, -len % BLOCK);
	}
}

void tar_put(struct buf *tar, const struct tar_entry *entry)
{
	struct header header = { .type = (char)(entry->type ?: REGTYPE) };
	uint64_t len = entry->len ?: entry->data ? strlen(entry->data) : 0;
	AUTO_BUF struct buf pax = { 0 };

	put_text(&pax, "path", header.path, entry->path);
	put_text(&pax, "linkpath", header.target, entry->target ?: "");
	SET_OCTAL(header.mode, entry->mode ?: entry->type == DIRTYPE ? 0755 : 0644);
	SET_OCTAL(header.uid, entry->uid);
	SET_OCTAL(header.gid, entry->gid);
	SET_OCTAL(header.mtime, TAR_MTIME);
	SET_OCTAL(header.major, entry->major);
	SET_OCTAL(header.minor, entry->minor);
	put_if_large(&pax, "uid", entry->uid, SHORT_NUMBER_MAX);
	put_if_large(&pax, "gid", entry->gid, SHORT_NUMBER_MAX);
	put_if_large(&pax, "size", len, LONG_NUMBER_MAX);
	if (entry->mtime)
		put_record(&pax, "mtime", entry->mtime, strlen(entry->mtime));
	for (size_t i = 0; i < ARRAY_LEN(entry->records) && entry->records[i].key; i++) {
		const struct tar_record *record = &entry->records[i];

		put_record(&pax, record->key, record->value, record->len ?: strlen(record->value));
	}
	if (pax.len)
		put_member(tar, &(struct header){ .path = "pax", .type = 'x' }, pax.data, pax.len);
	put_member(tar, &header, entry->data, len);
}

void tar_end(struct buf *tar)
{
	put_zeroes(tar, 2 * BLOCK);
}
