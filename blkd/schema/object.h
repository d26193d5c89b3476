/*
 * Small whole objects in the store, such as heads. Each is wrapped in a magic, a version and a checksum
 * bound to its key. The calls that take a bucket wait.
 */
#pragma once

#include "objstore/bucket.h"

struct object_format {
	char magic[4]; /* three letters */
	char version;
	const char *what; /* for messages */
};

/* The version that was read, to write against. Empty stands for an absent object. */
struct etag {
	char text[STORE_ETAG_MAX];
};

void object_begin(struct buf *out, const struct object_format *format);
/* Adds the checksum. */
void object_end(struct buf *out, const char *key);
/* Yields what is between the two. */
int object_open(const struct buf *bytes, const struct object_format *format, const char *key,
		struct reader *out, struct err *err);
int object_damaged(const struct object_format *format, const char *key, struct err *err);

/* Fetches it again if it arrives damaged. out points into bytes, which the caller frees. */
int object_get(struct bucket *bucket, const struct object_format *format, const char *key, struct buf *bytes,
	       struct reader *out, struct etag *etag, struct err *err);
/*
 * Replaces the version in *etag, and updates that. The bytes must be unique, for after a refusal it reads
 * the object back to see whether they are there from an attempt whose reply was lost. Else -ESTALE.
 */
int object_swap(struct bucket *bucket, const char *key, const struct buf *bytes, struct etag *etag,
		struct err *err);
int object_delete(struct bucket *bucket, const char *key, struct err *err);
