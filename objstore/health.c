/* The store's health, judged from the results of requests. On the loop's thread. */
#include "objstore/health.h"

#include "base/diag.h"
#include "base/units.h"

enum {
	OUTAGE_FAILURES = 3
};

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

void health_note_failure(struct health *health, enum direction direction, bool quiet)
{
	struct direction_health *state = &health->of[direction];

	if (state->failures_in_row++ == 0)
		state->first_failure_ns = loop_now_ns(health->loop);
	if (state->failures_in_row >= OUTAGE_FAILURES)
		start_outage(health, direction, state->first_failure_ns, quiet);
}

void health_note_silence(struct health *health, enum direction direction, uint64_t since_ns)
{
	if (!health->stats->failing_since_ns)
		err_format(&health->stats->last_error, -EAGAIN, "the store has not answered for %s",
			   duration_text(loop_now_ns(health->loop) - since_ns).text);
	start_outage(health, direction, since_ns, false);
}

void health_note_answer(struct health *health, enum direction direction)
{
	bool failing = false;

	health->of[direction].answers++;
	for (enum direction each = 0; each < DIRECTIONS; each++) {
		struct direction_health *state = &health->of[each];

		/* With no call under way, nothing else would ever clear the other direction. */
		if (each == direction || state->calls == 0) {
			state->failing = false;
			state->failures_in_row = 0;
		}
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
