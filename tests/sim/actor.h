/* Actors are the simulated users. Each gives random commands and does guest I/O on its own volumes. */
#pragma once

#include "tests/sim/series.h"

struct actor {
	size_t steps;
	bool uses_pins; /* it gives `warm --pin` and `evict` too */
	VEC(struct model *) models;
	struct series series;
};

/* Takes the actor's steps, and returns after the last. */
void actor_run(struct actor *actor);
/* Detaches and checkpoints the volume, trying again after each fault, until the store has all of it. */
void actor_make_durable(struct model *model);
