/* What a command that succeeded has to tell its caller. */
#pragma once

#include "base/err.h"

enum {
	WARNINGS_KEPT = 8 /* a screenful; the log has them all */
};

/* Zero is empty. */
struct warnings {
	size_t count;
	char texts[WARNINGS_KEPT][sizeof(((struct err *)0)->text)];
};

/* Logs it too. One that is there already is not added again. */
void warnings_add(struct warnings *warnings, const char *format, ...) PRINTF_LIKE(2, 3);
