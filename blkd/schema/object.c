/* The bucket retries requests that fail. This file handles replies that are damaged or lost. */
#include "blkd/schema/object.h"

#include <string.h>

#include "base/check.h"
#include "base/checksum.h"
#include "base/table.h"

enum {
	TAG_BYTES = 4, /* the magic and the version */
	GET_TRIES =
		6 /* damage in transit passes, so what is still wrong after these is damage in the store */
};

void object_begin(struct buf *out, const struct object_format *format)
{
	buf_put(out, format->magic, strlen(format->magic));
	buf_put_u8(out, (uint8_t)format->version);
}

void object_end(struct buf *out, const char *key)
{
	buf_put_u64(out, checksum_seeded(out->data, out->len, hash_str(key)));
}

int object_damaged(const struct object_format *format, const char *key, struct err *err)
{
	return err_set(err, -EBADMSG, "the %s %s in the store is damaged", format->what, key);
}

bool object_is_intact(const struct buf *bytes, const char *key)
{
	size_t summed = bytes->len - sizeof(uint64_t);
	struct reader trailer;

	if (bytes->len < TAG_BYTES + sizeof(uint64_t))
		return false;
	trailer = reader_of(bytes->data + summed, sizeof(uint64_t));
	return read_u64(&trailer) == checksum_seeded(bytes->data, summed, hash_str(key));
}

int object_open(const struct buf *bytes, const struct object_format *format, const char *key,
		struct reader *out, struct err *err)
{
	if (!object_is_intact(bytes, key) || memcmp(bytes->data, format->magic, strlen(format->magic)) != 0)
		return object_damaged(format, key, err);
	if (bytes->data[3] != (uint8_t)format->version)
		return err_set(err, -EPROTO, "the %s %s has format version %d, which needs a newer blkd",
			       format->what, key, bytes->data[3] - '0');
	*out = reader_of(bytes->data + TAG_BYTES, bytes->len - TAG_BYTES - sizeof(uint64_t));
	return 0;
}

int object_fetch(struct bucket *bucket, const char *key, struct buf *bytes, struct etag *etag,
		 struct err *err)
{
	int rc = 0;

	for (int tries = 0; tries < GET_TRIES && rc == 0; tries++) {
		struct store_reply reply = { 0 };

		rc = bucket_call(bucket, &(struct store_request){ .verb = STORE_GET, .key = key },
				 BUCKET_DEMAND, &reply, err);
		buf_free(bytes);
		*bytes = reply.body;
		reply.body = (struct buf){ 0 };
		if (etag)
			STR_SET(etag->text, rc == 0 ? reply.etag : "");
		store_reply_free(&reply);
		if (object_is_intact(bytes, key))
			break;
	}
	return rc;
}

int object_get(struct bucket *bucket, const struct object_format *format, const char *key, struct buf *bytes,
	       struct reader *out, struct etag *etag, struct err *err)
{
	int rc = object_fetch(bucket, key, bytes, etag, err);

	return rc < 0 ? rc : object_open(bytes, format, key, out, err);
}

struct store_request object_swap_request(const char *key, const struct buf *bytes, const struct etag *etag)
{
	return (struct store_request){
		.verb = STORE_PUT,
		.key = key,
		.data = bytes->data,
		.len = bytes->len,
		.condition = *etag->text ? STORE_IF_MATCH : STORE_IF_ABSENT,
		.etag = *etag->text ? etag->text : NULL,
	};
}

int object_swap(struct bucket *bucket, const char *key, const struct buf *bytes, struct etag *etag,
		struct err *err)
{
	struct store_request request = object_swap_request(key, bytes, etag);
	struct store_reply reply = { 0 };
	AUTO_BUF struct buf found = { 0 };
	struct etag now;
	int rc = bucket_call(bucket, &request, BUCKET_DEMAND, &reply, err);

	STR_SET(now.text, reply.etag);
	store_reply_free(&reply);
	if (rc == -ESTALE || rc == -ENOENT) {
		rc = object_fetch(bucket, key, &found, &now, err);
		if (rc == -ENOENT ||
		    (rc == 0 && (found.len != bytes->len || memcmp(found.data, bytes->data, found.len) != 0)))
			return err_set(err, -ESTALE, "another node changed %s", key);
		COVER("a write whose reply was lost was recognised");
	}
	if (rc == 0)
		*etag = now;
	return rc;
}

int object_delete(struct bucket *bucket, const char *key, struct err *err)
{
	return bucket_call(bucket, &(struct store_request){ .verb = STORE_DELETE, .key = key }, BUCKET_BULK,
			   NULL, err);
}
