/* Compares what the stores of several regions have of one REF, by their nodes' answers. */
#pragma once

#include "tools/blkctl/rank.h"

/* Whether the answers show more than one region, or a replica. */
bool regions_are_several(const struct ranking *ranking);
/* Sets each candidate's is_behind, is_in_doubt and currency. */
void regions_compare(struct ranking *ranking);
