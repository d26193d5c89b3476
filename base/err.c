/* Formats the text of errors. Text that does not fit is truncated. */
#include "base/err.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void err_format(struct err *err, int code, const char *format, ...)
{
	struct err fresh = { .code = code }; /* an argument may point into *err */
	va_list args;

	if (!err)
		return;
	va_start(args, format);
	vsnprintf(fresh.text, sizeof(fresh.text), format, args);
	va_end(args);
	*err = fresh;
}

void err_append_errno(struct err *err)
{
	if (err)
		err_format(err, err->code, "%s: %s", err->text, strerror(-err->code));
}

int err_prefix(struct err *err, const char *format, ...)
{
	char context[sizeof(err->text)];
	va_list args;

	va_start(args, format);
	vsnprintf(context, sizeof(context), format, args);
	va_end(args);
	return err_set(err, err->code, "%s: %s", context, err->text);
}
