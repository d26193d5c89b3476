/* Warnings are few, so a linear search finds repeats. */
#include "blkd/gc/warnings.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/diag.h"

void warnings_add(struct warnings *warnings, const char *format, ...)
{
	char text[sizeof(*warnings->texts)] = "";
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	for (size_t i = 0; i < warnings->count; i++) {
		if (strcmp(warnings->texts[i], text) == 0)
			return;
	}
	diag_warn("%s", text);
	if (warnings->count < WARNINGS_KEPT)
		memcpy(warnings->texts[warnings->count++], text, sizeof(text));
}
