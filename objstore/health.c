/* Judges the store's health from the results of requests, separately for reads and for writes. */
#include "objstore/health.h"

#include "base/check.h"
#include "base/diag.h"
#include "base/units.h"

enum {
	/* Failures in a row that suggest an outage. One or two are normal for a busy store. */
	OUTAGE_FAILURES = 3
};
/* Checks bypass the limiter, so this pause is what bounds their rate. */
#define CHECK_GAP_NS NS_PER_S
/* Throttling is normal in a burst. It counts as failing once it has let nothing through for this long. */
#define THROTTLING_TOLERATED_NS (5 * NS_PER_S)

static void start_outage(struct health *health, enum direction direction, uint64_t since_ns, bool quiet)
{
	health->of[direction].failing = true;
	if (!health->stats->failing_since_ns)
		health->stats->failing_since_ns = since_ns;
	if (quiet || health->logged)
		return;
	health->logged = true;
	diag_warn("the store is failing; requests wait and are retried: %s", health->stats->last_error.text);
}

void health_record_outage(struct health *health, enum direction direction, bool quiet)
{
	start_outage(health, direction, health->of[direction].first_failure_ns, quiet);
}

/*
 * A check only reads, so it cannot show that the store takes writes. Failed writes therefore start an outage
 * without a check, unless they are all denials of access to the same key.
 */
void health_record_failure(struct health *health, enum direction direction, const char *key, bool quiet)
{
	struct direction_health *state = &health->of[direction];

	if (state->failures_in_row++ == 0) {
		state->first_failure_ns = loop_now_ns(health->loop);
		state->first_key_hash = hash_str(key);
	}
	state->is_store_wide |= direction == DIRECTION_WRITE && (health->stats->last_error.code != -EACCES ||
								 hash_str(key) != state->first_key_hash);
	if (state->is_store_wide && state->failures_in_row >= OUTAGE_FAILURES)
		health_record_outage(health, direction, quiet);
}

bool health_tolerates_throttling(struct health *health, enum direction direction)
{
	struct direction_health *state = &health->of[direction];

	if (!state->throttled_since_ns)
		state->throttled_since_ns = loop_now_ns(health->loop);
	return loop_now_ns(health->loop) - state->throttled_since_ns < THROTTLING_TOLERATED_NS;
}

void health_record_silence(struct health *health, enum direction direction, uint64_t since_ns)
{
	if (!health->stats->failing_since_ns)
		err_format(&health->stats->last_error, -EAGAIN, "the store has not answered for %s",
			   duration_text(loop_now_ns(health->loop) - since_ns).text);
	start_outage(health, direction, since_ns, false);
}

static void clear_failures(struct direction_health *state)
{
	state->failing = state->is_store_wide = false;
	state->failures_in_row = 0;
	state->throttled_since_ns = 0;
}

void health_record_answer(struct health *health, enum direction direction)
{
	bool failing = false;

	health->of[direction].answers++;
	for (enum direction each = 0; each < DIRECTIONS; each++) {
		struct direction_health *state = &health->of[each];

		/* With no call under way, nothing else would ever clear the other direction. */
		if (each == direction || state->calls == 0)
			clear_failures(state);
		failing |= state->failing;
	}
	if (failing || !health->stats->failing_since_ns)
		return;
	if (health->logged)
		diag_info("the store works again after %s",
			  duration_text(loop_now_ns(health->loop) - health->stats->failing_since_ns).text);
	health->stats->failing_since_ns = 0;
	health->logged = false;
}

bool health_needs_check(const struct health *health, enum direction direction)
{
	return health->of[direction].failures_in_row >= OUTAGE_FAILURES &&
	       !health->of[direction].is_store_wide;
}

bool health_begin_check(struct health *health, enum direction direction)
{
	if (loop_now_ns(health->loop) < health->of[direction].next_check_ns)
		return false;
	health->of[direction].next_check_ns = UINT64_MAX;
	return true;
}

void health_end_check(struct health *health, enum direction direction, bool was_answered)
{
	ASSERT(health->of[direction].next_check_ns == UINT64_MAX);
	health->of[direction].next_check_ns = loop_now_ns(health->loop) + CHECK_GAP_NS;
	if (!was_answered)
		return;
	if (!health->of[direction].is_store_wide)
		clear_failures(&health->of[direction]);
	health_record_answer(health, DIRECTION_READ);
}
