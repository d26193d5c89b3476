/* Tells an outage from a passing failure or one bad key, and logs when it starts and ends. */
#pragma once

#include "objstore/gate.h"

struct direction_health {
	size_t calls;	  /* under way */
	uint64_t answers; /* ever; a caller compares it to learn whether others got through */
	unsigned failures_in_row;
	uint64_t first_failure_ns;
	bool failing;
};

struct health {
	struct loop *loop;
	struct bucket_stats *stats;
	struct direction_health of[DIRECTIONS];
	bool logged; /* the start of this outage */
};

void health_note_answer(struct health *health, enum direction direction);
/* The cause is in stats->last_error. A quiet failure is one that the caller will report itself. */
void health_note_failure(struct health *health, enum direction direction, bool quiet);
void health_note_silence(struct health *health, enum direction direction, uint64_t since_ns);
