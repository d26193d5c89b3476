#include "base/diag.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

enum {
	TEXT_MAX = 1024,
	ESCAPE_MAX = 6
};

static enum diag_level lowest_shown = DIAG_INFO;
static bool json_lines;

void diag_configure(enum diag_level lowest, bool as_json)
{
	lowest_shown = lowest;
	json_lines = as_json;
}

/* JSON lines escape every byte past ASCII too, since the text need not be valid UTF-8. */
static void escape(char *out, const char *text)
{
	for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
		if (json_lines && (*c < ' ' || *c > '~' || *c == '"' || *c == '\\'))
			out += sprintf(out, "\\u%04x", *c);
		else if (*c < ' ' || *c == 0x7f)
			out += sprintf(out, "\\x%02x", *c);
		else
			*out++ = (char)*c;
	}
	*out = '\0';
}

void diag_print(enum diag_level level, const char *format, ...)
{
	static const char *const names[] = { "debug", "info", "warning", "error" };
	char text[TEXT_MAX], escaped[TEXT_MAX * ESCAPE_MAX], stamp[32];
	struct timespec now;
	struct tm utc;
	va_list args;

	if (level < lowest_shown)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	escape(escaped, text);
	clock_gettime(CLOCK_REALTIME, &now);
	strftime(stamp, sizeof(stamp), "%FT%T", gmtime_r(&now.tv_sec, &utc));
	fprintf(stderr,
		json_lines ? "{\"time\":\"%s.%03ldZ\",\"level\":\"%s\",\"message\":\"%s\"}\n"
			   : "%s.%03ldZ %s: %s\n",
		stamp, now.tv_nsec / 1000000, names[level], escaped);
}
