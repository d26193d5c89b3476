/* The worker threads behind one lane of loop_offload. Only the loop's thread submits work to them. */
#pragma once

#include "base/loop.h"

struct workers;

struct workers *workers_new(struct loop *loop, enum work_lane lane);
void workers_submit(struct workers *workers, struct work *work);
void workers_free(struct workers *workers);
