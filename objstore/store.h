/*
 * The interface to an object store: one attempt at one request. The daemon links the directory and S3 stores
 * behind it, and the simulator links a seeded fake. Most code should use bucket.h, which adds retries. A
 * store belongs to the thread of the loop that it was opened with.
 */
#pragma once

#include "base/err.h"
#include "base/loop.h"
#include "base/mem.h"
#include "base/wire.h"

enum {
	STORE_KEY_MAX = 256,
	STORE_ETAG_MAX = 128,
	STORE_TOKEN_MAX = 2048 /* of the token that continues a listing */
};
/* An object is held whole in memory, so this bounds what one reply can make the daemon allocate. */
#define STORE_OBJECT_MAX (64 * MIB)

struct store;

enum store_verb {
	STORE_GET,
	STORE_PUT,
	STORE_DELETE, /* succeeds on a missing key */
	STORE_LIST,   /* one page of the keys that start with `key` */
	STORE_VERBS,
};

enum store_condition {
	STORE_ALWAYS,
	STORE_IF_ABSENT,
	STORE_IF_MATCH, /* stores differ on a missing key, and on a DELETE; see struct store_traits */
};

/*
 * Keys are relative to the store's prefix: letters of either case, digits and "/._-", in fewer than
 * STORE_KEY_MAX bytes. No part between slashes is empty or starts with a dot, and no key is another's
 * folder. A listing leaves out foreign objects whose names are not keys.
 */
struct store_request {
	enum store_verb verb;
	const char *key;
	uint64_t offset, len; /* GET: exactly this range, or the whole object if len is 0. PUT: len of data */
	const void *data;
	enum store_condition condition;
	const char *etag;
	const char *after; /* LIST: the store may leave out this key and those before it; or NULL */
	const char *token; /* LIST: the previous page's token, or NULL */
	/* Avoid kept connections: an earlier try failed or is slow, perhaps because of its server. */
	bool new_connection;
	/* It must not be applied twice. So after a failure that leaves that open, it ends with -EAGAIN. */
	bool at_most_once;
};

struct store_object {
	char *key;
	uint64_t size_bytes;
	uint64_t modified_unix_ns;
	uint64_t version; /* store_version of its ETag, or 0 if the listing has none */
};

/* How far the store's clock is ahead of this machine's, to about a second. A directory has no clock. */
struct store_clock {
	bool is_known;
	int64_t ahead_s;
};

/* The receiver releases it with store_reply_free, whatever the result. */
struct store_reply {
	struct buf body;
	char etag[STORE_ETAG_MAX]; /* of a PUT, or a GET of a whole object */
	VEC(struct store_object) objects;
	char *token;		  /* continues a listing; NULL on the last page */
	bool is_unordered;	  /* this store does not list keys in order */
	struct store_clock clock; /* is set even if the store refused the request */
	bool is_throttled;	  /* with -EAGAIN: the store works, but asks for fewer requests */
	bool had_no_effect;	  /* it failed, and has certainly not been applied and will not be */
	struct err err;
};

void store_reply_free(struct store_reply *reply);
/* A hash of an ETag, which is never 0. */
uint64_t store_version(const char *etag);
const char *store_verb_name(enum store_verb verb);

#define AUTO_REPLY __attribute__((cleanup(store_reply_free)))

/*
 * One attempt at a request. `done` gets one of these results:
 *   0
 *   -ENOENT   the key is certainly absent
 *   -ESTALE   the condition is false, perhaps because of our own earlier attempt
 *   -ERANGE   the object is shorter than the range
 *   -EAGAIN   a transient failure; a PUT or DELETE may have been applied, or may yet be
 *   other     needs an operator: -EACCES credentials, -ENXIO no such bucket, -ENOSPC, -ENOMEDIUM archived,
 *             -EREMOTEIO any other refusal, and so on. A store's refusal must not become a code
 *             to which the API gives another meaning, such as -EPROTO or -EINVAL.
 */
struct store_op {
	struct store_request request; /* what it points to stays alive until done */
	struct store_reply reply;
	void (*done)(struct store_op *op, int res);
	void *attempt; /* private to the store */
};

#define STORE_PROBE_PREFIX "probe/"

struct store_config {
	const char *url;	/* file:///DIR or s3://BUCKET/PREFIX */
	bool instance_metadata; /* may ask the cloud's metadata service for credentials */
	bool read_only;		/* no request will write, so a directory store is not prepared for that */
	/* This node has run before, so a missing folder may be an unmounted one. Only the probe makes it. */
	bool may_be_known;
};

/* Checks the URL and the settings, and makes a directory store's folder. Makes no request. */
int store_open(struct loop *loop, const struct store_config *config, struct store **out, struct err *err);
/* Call it only when no op is pending. */
void store_close(struct store *store);
/* Starts an attempt. op->done is called once, later, on the loop's thread, and within a bounded time. */
void store_submit(struct store *store, struct store_op *op);
/* Ends a pending op early if possible. op->done is still called, perhaps with -ECANCELED. */
void store_abort(struct store *store, struct store_op *op);
