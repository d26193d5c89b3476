/* The threads behind one lane of loop_offload. They start when first needed. */
#pragma once

#include "base/loop.h"

struct workers;

struct workers *workers_new(struct loop *loop, enum work_lane lane);
void workers_submit(struct workers *workers, struct work *work);
void workers_free(struct workers *workers);
