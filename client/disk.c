/*
 * A reader is an instant that the daemon keeps open, and each read is a Range request for it. The daemon
 * forgets an instant that is long idle, and all of them when it restarts. The reader then opens another, and
 * goes on only if the ETag shows that the disk is still the same.
 */
#include "client/disk.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/units.h"

/* The daemon reads this much before it answers, so it can still tell the cause of a failure. */
#define REQUEST_BYTES_MAX (4 * MIB)

struct instant {
	char id[NAME_SIZE], etag[NAME_SIZE];
	uint64_t size_bytes;
};

struct disk_reader {
	struct client *client;
	struct ref_text ref;
	struct instant instant;
};

static int instant_open(const struct disk_reader *reader, struct instant *out, struct err *err)
{
	AUTO_JSON json_t *reply = NULL;
	int rc = client_call(reader->client, "POST", NULL, &reply, err, "/v1/volumes/%s/instants",
			     reader->ref.text);

	if (rc == -EBADRQC)
		return err_set(err, rc, "the daemon is too old to read parts of a disk; upgrade it");
	if (rc < 0)
		return rc;
	STR_SET(out->id, reply_text(reply, "instant"));
	STR_SET(out->etag, reply_text(reply, "etag"));
	out->size_bytes = reply_count(reply, "size_bytes");
	return 0;
}

/* If this fails, the daemon closes the instant once it has been idle. */
static void instant_close(const struct disk_reader *reader, const struct instant *instant)
{
	struct err ignored;

	client_call(reader->client, "DELETE", NULL, NULL, &ignored, "/v1/volumes/%s/instants/%s",
		    reader->ref.text, instant->id);
}

/* Replaces an instant that the daemon has forgotten. */
static int renew(struct disk_reader *reader, struct err *err)
{
	struct instant fresh;
	int rc = instant_open(reader, &fresh, err);

	if (rc == 0 && strcmp(fresh.etag, reader->instant.etag) == 0) {
		reader->instant = fresh;
		return 0;
	}
	if (rc < 0 && rc != -ENOENT)
		return rc;
	if (rc == 0)
		instant_close(reader, &fresh);
	return err_set(err, -ESTALE,
		       "the daemon no longer has %s as it was when reading began, after a restart or a long "
		       "pause; try again",
		       reader->ref.text);
}

int disk_reader_open(struct client *client, const struct ref_name *ref, struct disk_reader **out,
		     struct err *err)
{
	struct disk_reader reader = { client, ref_text(ref) };
	int rc = instant_open(&reader, &reader.instant, err);

	if (rc == 0)
		*out = mem_dup(&reader, sizeof(reader));
	return rc;
}

void disk_reader_close(struct disk_reader *reader)
{
	if (reader)
		instant_close(reader, &reader->instant);
	free(reader);
}

uint64_t disk_reader_size(const struct disk_reader *reader)
{
	return reader->instant.size_bytes;
}

struct destination {
	uint8_t *at;
	size_t left;
};

static int consume(void *arg, const void *data, size_t len, struct err *err)
{
	struct destination *to = arg;

	if (len > to->left)
		return err_set(err, -EIO, "the daemon sent more of the disk than was asked for");
	memcpy(to->at, data, len);
	to->at += len;
	to->left -= len;
	return 0;
}

static int get_range(struct disk_reader *reader, uint64_t offset_bytes, void *out, size_t len,
		     struct err *err)
{
	AUTO_FREE char *path =
		str_format("/v1/volumes/%s/image?instant=%s", reader->ref.text, reader->instant.id);
	AUTO_FREE char *range = str_format("%" PRIu64 "-%" PRIu64, offset_bytes, offset_bytes + len - 1);
	struct destination to = { out, len };
	int rc = client_transfer(reader->client, path,
				 &(struct body_stream){ .consume = consume, .arg = &to, .range = range },
				 NULL, err);

	return rc == 0 && to.left ? err_set(err, -EIO, "the daemon sent less of the disk than was asked for")
				  : rc;
}

int disk_reader_read(struct disk_reader *reader, uint64_t offset_bytes, void *out, size_t len,
		     struct err *err)
{
	int rc = 0;

	if (!range_fits(offset_bytes, len, disk_reader_size(reader)))
		return err_set(err, -EINVAL,
			       "%zu bytes at offset %" PRIu64 " lie past the end of %s, which has %s", len,
			       offset_bytes, reader->ref.text, size_text(disk_reader_size(reader)).text);
	for (size_t done = 0, step; rc == 0 && done < len; done += step) {
		step = MIN(len - done, REQUEST_BYTES_MAX);
		rc = get_range(reader, offset_bytes + done, (uint8_t *)out + done, step, err);
		if (rc == -ENOENT && (rc = renew(reader, err)) == 0)
			rc = get_range(reader, offset_bytes + done, (uint8_t *)out + done, step, err);
	}
	return rc;
}

static int get_changes(struct disk_reader *from, struct disk_reader *to, uint64_t offset_bytes, json_t **page,
		       struct err *err)
{
	return client_call(from->client, "GET", NULL, page, err,
			   "/v1/volumes/%s/diff?instant=%s&to=%s&to_instant=%s&offset_bytes=%" PRIu64,
			   from->ref.text, from->instant.id, to->ref.text, to->instant.id, offset_bytes);
}

/* Renews the reader's instant only if it is gone, since one that is open may be of a disk that has changed.
 */
static int revive(struct disk_reader *reader, struct err *err)
{
	uint8_t byte;

	return disk_reader_read(reader, 0, &byte, 1, err);
}

int disk_reader_diff(struct disk_reader *from, struct disk_reader *to,
		     void (*visit)(void *arg, uint64_t offset_bytes, uint64_t len_bytes), void *arg,
		     struct err *err)
{
	uint64_t offset_bytes = 0;

	do {
		AUTO_JSON json_t *page = NULL;
		int rc = get_changes(from, to, offset_bytes, &page, err);
		json_t *change;
		size_t i;

		if (rc == -ENOENT && (rc = revive(from, err)) == 0 && (rc = revive(to, err)) == 0)
			rc = get_changes(from, to, offset_bytes, &page, err);
		if (rc < 0)
			return rc;
		json_array_foreach(json_object_get(page, "changes"), i, change)
			visit(arg, reply_count(change, "offset_bytes"), reply_count(change, "length_bytes"));
		offset_bytes = reply_count(page, "next_bytes");
	} while (offset_bytes);
	return 0;
}
