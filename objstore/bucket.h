/*
 * The object store as the rest of the daemon uses it. On top of store.h's single attempts, a bucket queues
 * requests fairly, retries them with backoff until the calling fiber's deadline, and hedges a slow read by
 * sending it a second time. It makes no system call, so the simulator runs it too.
 *
 * A bucket belongs to its loop's thread. Every call that takes an err may wait for the store, and so must be
 * made on a fiber.
 */
#pragma once

#include "base/fair.h"
#include "base/fiber.h"
#include "objstore/store.h"
#include "objstore/window.h"

struct bucket;

enum bucket_priority {
	BUCKET_DEMAND, /* a guest or a command waits */
	BUCKET_PREFETCH,
	BUCKET_BULK,	   /* uploads */
	BUCKET_BACKGROUND, /* collection. Every request of a background fiber has it; see base/fiber.h. */
	BUCKET_PRIORITIES,
};

struct bucket_stats {
	uint64_t requests[STORE_VERBS]; /* counts attempts, so retries and hedges too */
	uint64_t errors, hedges;
	uint64_t bytes_down, bytes_up;
	/*
	 * When the outage began, on the loop's clock, or 0. A store that does not answer counts as failing.
	 */
	uint64_t failing_since_ns;
	uint64_t stuck_requests;  /* requests that have failed several times, and are still retried */
	struct store_clock clock; /* from the latest reply that gave the store's time */
	struct err last_error;
};

/* slots bounds the requests in flight; 0 picks the default. */
struct bucket *bucket_new(struct loop *loop, struct store *store, unsigned slots);
/* From now on a PUT or DELETE fails with -EROFS. */
void bucket_forbid_writes(struct bucket *bucket);
void bucket_free(struct bucket *bucket);
const struct bucket_stats *bucket_stats(const struct bucket *bucket);
/* How many large GETs, or large PUTs, to keep in flight so that the link is full; see window.h. */
unsigned bucket_window(const struct bucket *bucket, enum store_verb verb);

/*
 * Makes one request, with retries. May wait. Returns 0, -ENOENT, -ESTALE or -ERANGE as store.h defines them.
 * When the fiber's deadline passes or is cancelled it returns -ETIMEDOUT or -ECANCELED, and err names the
 * store's last failure.
 *
 * Other failures depend on the fiber's deadline. Without one, they are retried for ever. With one, a failure
 * that needs an operator is returned after a few tries. If the deadline has tries_once set, the first failure
 * returns -EAGAIN.
 *
 * A PUT that did not return 0 may still have been applied. The caller frees reply, which may be NULL.
 */
int bucket_call(struct bucket *bucket, const struct store_request *request, enum bucket_priority priority,
		struct store_reply *reply, struct err *err);

/*
 * Paces the retries of a read whose caller uses tries_once, so that no fiber has to wait between the tries.
 */
struct bucket_retry {
	/* Called when the next try may be made. It must not call the bucket. */
	void (*ready)(struct bucket_retry *retry);
	const void *owner; /* in whose name the retry takes its turn; see base/fair.h */

	/* The rest is private, and starts zeroed. */
	unsigned failures;
	struct retry_lane *lane;
	struct timer backoff;
	struct fair_ticket ticket;
};

/* Call it after each failed try. retry->ready is then called once, later. */
void bucket_retry_later(struct bucket *bucket, struct bucket_retry *retry, enum bucket_priority priority);
/* Cancels the call of retry->ready, for a caller that makes its next try early. */
void bucket_retry_cancel(struct bucket_retry *retry);
/* Call it when the read has been answered or is no longer wanted. It is harmless if no try failed. */
void bucket_retry_end(struct bucket *bucket, struct bucket_retry *retry);

/* A listing that is read a page at a time. The caller sets prefix and perhaps after, and zeroes the rest. */
struct bucket_listing {
	const char *prefix;
	const char *after;	 /* only the keys that sort after this one; or NULL */
	struct store_reply page; /* the objects that bucket_list_next found, sorted */
	bool is_complete;	 /* no page follows */

	char *token;
	VEC(uint64_t) tokens_seen;
	size_t empty_pages;
};

/*
 * Replaces listing->page by the next, which may be empty. The pages are in order. A store that does not list
 * in order gives all its keys as one page.
 */
int bucket_list_next(struct bucket *bucket, struct bucket_listing *listing, struct err *err);
void bucket_listing_free(struct bucket_listing *listing);
#define AUTO_LISTING __attribute__((cleanup(bucket_listing_free)))
/* Lists all keys that start with prefix, sorted, in reply->objects. It fails rather than return a part. */
int bucket_list(struct bucket *bucket, const char *prefix, struct store_reply *reply, struct err *err);

/* The steps of the probe, which tests whether a store is fit for use, in their order. */
enum probe_step {
	PROBE_WRITE,	  /* the store takes an object and gives it back */
	PROBE_CONDITIONS, /* the store honours If-None-Match and If-Match */
	PROBE_LISTING,	  /* a listing shows the object at once */
	PROBE_DELETE,
	PROBE_STEPS,
};

struct probe_result {
	enum probe_step failed; /* PROBE_STEPS if none did */
	char key[32];		/* of the scratch object under "probe/", which a failure may leave behind */
};

/* Runs the probe until a step fails. -ENOTSUP means that the store answers, but is unfit. */
int bucket_examine(struct bucket *bucket, struct probe_result *out, struct err *err);
/* Runs the probe, but passes a store that refuses to delete, since only the collector needs that. */
int bucket_probe(struct bucket *bucket, struct err *err);

/* What a store does with conditions on keys that are deleted. Zeroed traits assume the worst. */
struct store_traits {
	bool deletes;	       /* it lets this node delete objects at all */
	bool refuses_missing;  /* a PUT with If-Match fails if the key is absent, and does not create it */
	bool deletes_if_match; /* it does that, and a DELETE honours If-Match too */
};

/* Finds the traits by trying, with a scratch object. */
int bucket_find_traits(struct bucket *bucket, struct store_traits *out, struct err *err);
