/* What base/loop.h promises, as tests that run against any implementation of it. */
#pragma once

#include "base/loop.h"

struct loop_maker {
	struct loop *(*make)(void);
	void (*turn)(struct loop *loop); /* runs callbacks, first waiting for one to be due */
	void (*release)(struct loop *loop);
};

/* Returns the number of tests that failed. */
int loop_contract_run(const struct loop_maker *maker);
