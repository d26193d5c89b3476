/* Suggests the word that the user probably meant, for "did you mean" messages. */
#pragma once

#include "base/util.h"

/* Set `typed`, zero the rest, and offer each candidate. */
struct spelling {
	const char *typed;
	const char *best; /* NULL while none is near enough */
	size_t distance;
};

void spelling_offer(struct spelling *spelling, const char *candidate);
