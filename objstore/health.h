/*
 * Decides whether the store has an outage, and logs when one starts and ends. It belongs to its bucket's
 * thread.
 *
 * An outage must be told apart from a transient failure, and from single objects that the store refuses.
 * Failures alone cannot do that, since a node may be asking for nothing but refused objects. So repeated
 * failures call for a check, which bucket.c makes: a read of a key that belongs to no volume.
 */
#pragma once

#include "objstore/limiter.h"

struct direction_health {
	size_t calls;	  /* requests that are under way or waiting to be retried */
	uint64_t answers; /* a running total, which shows a caller whether others got through */
	unsigned failures_in_row;
	uint64_t first_failure_ns;
	uint64_t first_key_hash; /* the key of the first of those failures */
	bool is_store_wide;	 /* one refused object cannot explain the failures, so no check is needed */
	uint64_t throttled_since_ns; /* 0 if the store has not throttled since its last answer */
	uint64_t next_check_ns;	     /* UINT64_MAX during a check */
	bool failing;
};

struct health {
	struct loop *loop;
	struct bucket_stats *stats;
	struct direction_health of[DIRECTIONS];
	bool logged; /* the start of this outage has been logged */
};

void health_record_answer(struct health *health, enum direction direction);
/*
 * For these two, put the cause in stats->last_error first. If quiet is set, the caller reports the failure
 * itself, so an outage is not logged.
 */
void health_record_failure(struct health *health, enum direction direction, const char *key, bool quiet);
void health_record_outage(struct health *health, enum direction direction, bool quiet);
/*
 * Records that the store throttled a request. Returns true, meaning that this is not a failure, until the
 * store has let nothing through for some seconds.
 */
bool health_tolerates_throttling(struct health *health, enum direction direction);
/* Starts an outage because the store has not answered since since_ns. */
void health_record_silence(struct health *health, enum direction direction, uint64_t since_ns);

/* Whether enough requests in a row have failed to call for a check. */
bool health_needs_check(const struct health *health, enum direction direction);
/* Returns false, and no check may be made, if another is under way or has just ended. */
bool health_begin_check(struct health *health, enum direction direction);
void health_end_check(struct health *health, enum direction direction, bool was_answered);
