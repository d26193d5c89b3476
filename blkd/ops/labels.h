/* Looks into labels as they are stored, with one KEY=VALUE on each line. Nothing here waits. */
#pragma once

#include "blkd/types.h"

/* Returns the value of the key that `wanted` begins with, up to the end of its line; or NULL. */
const char *labels_find(const char *labels, const char *wanted);
/* `wanted` is KEY or KEY=VALUE. */
bool labels_match(const char *labels, const char *wanted);
