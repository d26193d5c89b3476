/* Actors are the users: each works through random commands and guest I/O on its own volumes. */
#pragma once

#include "tests/sim/series.h"

struct actor {
	size_t steps;
	bool uses_pins; /* in the cache */
	VEC(struct model *) models;
	struct series series;
};

/* Waits until it has taken its steps. */
void actor_run(struct actor *actor);
/* Detaches the volume, for as long as that takes, so that the store has all of it. */
void actor_make_durable(struct model *model);
