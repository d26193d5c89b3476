/* Checks matches byte by byte, since a guest can make two different blocks with one checksum. */
#pragma once

#include "blkd/layer/matches.h"
#include "blkd/layer/patience.h"

/* Waits while it reads both blocks of each match. It clears the matches that differ or cannot be read. */
void compare_matches(struct matches *matches, struct patience *patience);
