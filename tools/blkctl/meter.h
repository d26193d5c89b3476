/* Progress on stderr: a bar on a terminal, a plain line now and then elsewhere, and nothing for quick work.
 */
#pragma once

#include "base/util.h"

/* Zero is ready. */
struct meter {
	char phase[64];
	uint64_t phase_began_ns, phase_first_done, next_ns;
	bool drawn;
};

/* total is 0 if unknown. */
void meter_show(struct meter *meter, const char *phase, uint64_t done, uint64_t total, bool in_bytes);
/* Wipes the bar. */
void meter_end(struct meter *meter);

#define AUTO_METER __attribute__((cleanup(meter_end)))
