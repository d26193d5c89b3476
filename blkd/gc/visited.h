/*
 * Remembers which pages a run has followed, among those that its inventory has no marks for. Its size is
 * fixed, so it may forget a page, which is then followed again. It never has a page that was not added.
 */
#pragma once

#include "blkd/schema/block_ptr.h"

/* The caller sets the budget, and zeroes the rest. */
struct visited {
	uint64_t budget_bytes;
	struct visited_set *sets;
	size_t set_count;
};

/* Returns whether the address is new, or had been forgotten. */
bool visited_add(struct visited *visited, struct block_addr addr);
void visited_free(struct visited *visited);
