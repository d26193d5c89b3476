/* Finds the word that a mistyped one was meant to be. */
#pragma once

#include "base/util.h"

/* Set `typed`, zero the rest, and offer each candidate. */
struct spelling {
	const char *typed;
	const char *best; /* NULL while none is near enough */
	size_t distance;
};

void spelling_offer(struct spelling *spelling, const char *candidate);
