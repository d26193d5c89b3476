/*
 * Shows progress on stderr: a bar on a terminal, and an occasional plain line elsewhere. Work that ends
 * quickly shows nothing.
 */
#pragma once

#include "base/util.h"

/* A zeroed meter is ready to use. */
struct meter {
	char phase[64];
	uint64_t phase_began_ns, phase_first_done, next_ns;
	bool drawn;
};

/* total is 0 if unknown. */
void meter_show(struct meter *meter, const char *phase, uint64_t done, uint64_t total, bool in_bytes);
/* Erases the bar. */
void meter_end(struct meter *meter);

#define AUTO_METER __attribute__((cleanup(meter_end)))
