/*
 * The framing of the small objects in the store, such as heads, and how they are read and replaced. Each has
 * a magic, a version, a body, and a checksum that is seeded with the object's key, so that an object under
 * the wrong key counts as damaged. The calls that take a bucket may wait.
 */
#pragma once

#include "objstore/bucket.h"

struct object_format {
	char magic[4]; /* three letters */
	char version;
	const char *what; /* for messages */
};

/* The version of an object that was read, which a later write must match. Empty means that it was absent. */
struct etag {
	char text[STORE_ETAG_MAX];
};

/* To encode an object, call object_begin, append the body, and call object_end. */
void object_begin(struct buf *out, const struct object_format *format);
void object_end(struct buf *out, const char *key);
bool object_is_intact(const struct buf *bytes, const char *key);
/* Checks the framing, and points out at the body. Fails with -EBADMSG, or -EPROTO for a newer format. */
int object_open(const struct buf *bytes, const struct object_format *format, const char *key,
		struct reader *out, struct err *err);
/* Sets err to say that the object is damaged, and returns -EBADMSG. */
int object_damaged(const struct object_format *format, const char *key, struct err *err);

/* Fetches an object, trying again if it arrives damaged. The caller frees bytes. etag may be NULL. */
int object_fetch(struct bucket *bucket, const char *key, struct buf *bytes, struct etag *etag,
		 struct err *err);
/* Fetches and opens an object. out points into bytes. */
int object_get(struct bucket *bucket, const struct object_format *format, const char *key, struct buf *bytes,
	       struct reader *out, struct etag *etag, struct err *err);
/*
 * Writes the object if the store still has the version in *etag, and updates *etag. Fails with -ESTALE if
 * another writer came first. The bytes must differ from those of any other write: after a refusal the object
 * is read back, and equal bytes show that an earlier attempt landed although its reply was lost.
 */
int object_swap(struct bucket *bucket, const char *key, const struct buf *bytes, struct etag *etag,
		struct err *err);
/* The request that object_swap sends. */
struct store_request object_swap_request(const char *key, const struct buf *bytes, const struct etag *etag);
int object_delete(struct bucket *bucket, const char *key, struct err *err);
