/*
 * Tells an outage from a passing failure or from objects that the store refuses, and logs when it starts and
 * ends. Failures alone cannot tell them apart on a node that asks for nothing but refused objects. So they
 * only raise a doubt, and a check settles it: a read of a key that belongs to no volume.
 */
#pragma once

#include "objstore/limiter.h"

struct direction_health {
	size_t calls;	  /* under way */
	uint64_t answers; /* ever; a caller compares it to learn whether others got through */
	unsigned failures_in_row;
	uint64_t first_failure_ns;
	uint64_t first_key_hash;     /* of those failures */
	bool is_store_wide;	     /* one refused object cannot explain them, so they need no check */
	uint64_t throttled_since_ns; /* 0 if the store has not throttled since its last answer */
	uint64_t next_check_ns;	     /* UINT64_MAX during a check */
	bool failing;
};

struct health {
	struct loop *loop;
	struct bucket_stats *stats;
	struct direction_health of[DIRECTIONS];
	bool logged; /* the start of this outage */
};

void health_record_answer(struct health *health, enum direction direction);
/* The cause is in stats->last_error. A quiet failure is one that the caller will report itself. */
void health_record_failure(struct health *health, enum direction direction, const char *key, bool quiet);
/* The cause is in stats->last_error. */
void health_record_outage(struct health *health, enum direction direction, bool quiet);
/* The store has throttled a request. That is no failure, until it has let nothing through for some seconds.
 */
bool health_tolerates_throttling(struct health *health, enum direction direction);
void health_record_silence(struct health *health, enum direction direction, uint64_t since_ns);

/* Whether so many requests have failed that a check is called for. */
bool health_needs_check(const struct health *health, enum direction direction);
/* False if another check is under way, or has just been made. */
bool health_begin_check(struct health *health, enum direction direction);
void health_end_check(struct health *health, enum direction direction, bool was_answered);
