/* Takes away every right of this process but to compute, and to talk on descriptor 0. */
#pragma once

#include "base/err.h"

/* What the process may allocate. It is enough to list a few million paths. */
#define CONFINED_MEMORY_BYTES GIB

int confine_reader(struct err *err);
