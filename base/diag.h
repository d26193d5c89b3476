/* Log lines on stderr, from any thread. Control characters are escaped, so one call is one line. */
#pragma once

#include "base/util.h"

enum diag_level {
	DIAG_DEBUG,
	DIAG_INFO,
	DIAG_WARN,
	DIAG_ERROR,
	DIAG_SILENT,
};

/* Call before any thread starts. The default is plain text from DIAG_INFO up. */
void diag_configure(enum diag_level lowest, bool as_json);

/*
 * Sends the lines from this level up to `take` instead of stderr, on the thread that logs them. Call this too
 * before any thread starts.
 */
void diag_divert(enum diag_level lowest, void (*take)(enum diag_level level, const char *text));

/*
 * After this call, logging never blocks on a slow reader of stderr. Lines that do not fit are queued for a
 * background thread. If the queue fills, further lines are dropped, and a later line says how many.
 */
void diag_never_wait(void);
/* Call before the process ends. Blocks for at most a second while the queued lines are written. */
void diag_flush(void);

void diag_print(enum diag_level level, const char *format, ...) PRINTF_LIKE(2, 3);

#define diag_debug(...) diag_print(DIAG_DEBUG, __VA_ARGS__)
#define diag_info(...) diag_print(DIAG_INFO, __VA_ARGS__)
#define diag_warn(...) diag_print(DIAG_WARN, __VA_ARGS__)
#define diag_error(...) diag_print(DIAG_ERROR, __VA_ARGS__)
