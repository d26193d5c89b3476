/* The warnings that a command returns to its caller although it succeeded. */
#pragma once

#include "base/err.h"

enum {
	WARNINGS_KEPT = 8 /* a screenful; the log has them all */
};

/* A zeroed list is empty. */
struct warnings {
	size_t count;
	char texts[WARNINGS_KEPT][sizeof(((struct err *)0)->text)];
};

/* Adds a warning and logs it, unless the list already has the same text. */
void warnings_add(struct warnings *warnings, const char *format, ...) PRINTF_LIKE(2, 3);
