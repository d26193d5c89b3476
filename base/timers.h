/* The running timers of one loop, real or simulated, on that loop's thread. A zeroed set is empty. */
#pragma once

#include "base/loop.h"
#include "base/mem.h"

struct timers {
	VEC(struct timer *) heap;
};

void timers_add(struct timers *timers, struct timer *timer, uint64_t now_ns, uint64_t delay_ns);
void timers_remove(struct timers *timers, struct timer *timer);
/* Returns UINT64_MAX if no timer is running. */
uint64_t timers_next_due_ns(const struct timers *timers);
void timers_fire(struct timers *timers, uint64_t now_ns);
