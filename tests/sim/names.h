/* Names that come and go: a part of some histories, and checks that watch the store in all. */
#pragma once

#include "tests/sim/command.h"

/* Runs beside the actors and the faults, and ends by itself. */
void names_run(void);
/* No removed volume may come back, and only tombstones and retired nodes' records may be deleted. */
void names_see_sent(const struct store_request *request);
void names_see_landing(const struct store_request *request);
/* Call it after everything has been removed and collected. Each head that is left must have a reason. */
void names_check_cleared(void);
