/*
 * A reader is an instant that the daemon keeps open, and each read is a Range request for it. The daemon
 * forgets an instant that is long idle, and all of them when it restarts. The reader then opens another, and
 * goes on only if the ETag shows that the disk is still the same.
 */
#include "client/disk.h"

#include <inttypes.h>
#include <string.h>

#include "base/mem.h"
#include "base/units.h"

/* The daemon reads this much before it answers, so it can still tell the cause of a failure. */
#define REQUEST_BYTES_MAX (4 * MIB)

struct disk_reader {
	struct client *client;
	struct ref_name ref;
	struct disk_instant instant;
	bool owns_instant;
};

static int instant_open(const struct disk_reader *reader, struct disk_instant *out, struct err *err)
{
	AUTO_JSON json_t *reply = NULL;
	int rc = client_call(reader->client, "POST", NULL, &reply, err, "/v1/volumes/%s/instants",
			     ref_text(&reader->ref).text);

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
static void instant_close(const struct disk_reader *reader, const struct disk_instant *instant)
{
	struct err ignored;

	client_call(reader->client, "DELETE", NULL, NULL, &ignored, "/v1/volumes/%s/instants/%s",
		    ref_text(&reader->ref).text, instant->id);
}

/* Replaces an instant that the daemon has forgotten. */
static int renew(struct disk_reader *reader, struct err *err)
{
	struct disk_instant fresh;
	int rc = instant_open(reader, &fresh, err);

	if (rc == 0 && strcmp(fresh.etag, reader->instant.etag) == 0) {
		reader->instant = fresh;
		reader->owns_instant = true;
		return 0;
	}
	if (rc < 0 && rc != -ENOENT)
		return rc;
	if (rc == 0)
		instant_close(reader, &fresh);
	return err_set(err, -ESTALE,
		       "the daemon no longer has %s as it was when reading began, after a restart or a long "
		       "pause; try again",
		       ref_text(&reader->ref).text);
}

int disk_reader_open(struct client *client, const struct ref_name *ref, struct disk_reader **out,
		     struct err *err)
{
	struct disk_reader reader = { client, *ref, .owns_instant = true };
	int rc = instant_open(&reader, &reader.instant, err);

	if (rc == 0)
		*out = mem_dup(&reader, sizeof(reader));
	return rc;
}

struct disk_reader *disk_reader_join(struct client *client, const struct ref_name *ref,
				     const struct disk_instant *instant)
{
	return mem_dup(&(struct disk_reader){ client, *ref, *instant }, sizeof(struct disk_reader));
}

const struct disk_instant *disk_reader_instant(const struct disk_reader *reader)
{
	return &reader->instant;
}

void disk_reader_close(struct disk_reader *reader)
{
	if (reader && reader->owns_instant)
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
	AUTO_FREE char *path = str_format("/v1/volumes/%s/image?instant=%s", ref_text(&reader->ref).text,
					  reader->instant.id);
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
			       offset_bytes, ref_text(&reader->ref).text,
			       size_text(disk_reader_size(reader)).text);
	for (size_t done = 0, step; rc == 0 && done < len; done += step) {
		step = MIN(len - done, REQUEST_BYTES_MAX);
		rc = get_range(reader, offset_bytes + done, (uint8_t *)out + done, step, err);
		if (rc == -ENOENT && (rc = renew(reader, err)) == 0)
			rc = get_range(reader, offset_bytes + done, (uint8_t *)out + done, step, err);
	}
	return rc;
}

int disk_reader_extents(struct disk_reader *reader, const struct extent_query *query, struct err *err)
{
	AUTO_JSON json_t *page = NULL;
	int rc = extents_get(reader->client, &reader->ref, reader->instant.id, query, &page, err);

	if (rc == -ENOENT && (rc = renew(reader, err)) == 0)
		rc = extents_get(reader->client, &reader->ref, reader->instant.id, query, &page, err);
	if (rc == 0)
		extents_visit(page, query);
	return rc;
}

/* An empty range has no extents, so the daemon answers without the store. */
int disk_reader_check(struct disk_reader *reader, struct err *err)
{
	return disk_reader_extents(reader, &(struct extent_query){ .limit = 1 }, err);
}

static int get_changes(struct disk_reader *from, struct disk_reader *to, uint64_t offset_bytes, json_t **page,
		       struct err *err)
{
	return client_call(from->client, "GET", NULL, page, err,
			   "/v1/volumes/%s/diff?instant=%s&to=%s&to_instant=%s&offset_bytes=%" PRIu64,
			   ref_text(&from->ref).text, from->instant.id, ref_text(&to->ref).text,
			   to->instant.id, offset_bytes);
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

		if (rc == -ENOENT && (rc = disk_reader_check(from, err)) == 0 &&
		    (rc = disk_reader_check(to, err)) == 0)
			rc = get_changes(from, to, offset_bytes, &page, err);
		if (rc < 0)
			return rc;
		json_array_foreach(json_object_get(page, "changes"), i, change)
			visit(arg, reply_count(change, "offset_bytes"), reply_count(change, "length_bytes"));
		offset_bytes = reply_count(page, "next_bytes");
	} while (offset_bytes);
	return 0;
}
