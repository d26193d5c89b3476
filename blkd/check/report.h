/*
 * Prints the findings of --check, as lines on stdout or as one JSON object. Any thread may call these.
 *
 * A finding's name is stable, and docs/man/blkd.8.scd lists them all. The text of a warning or a failure has
 * the form "CAUSE; REMEDY", as in a struct err.
 */
#pragma once

#include "base/err.h"

enum finding_status {
	FINDING_OK,
	FINDING_WARNING, /* the daemon works, but less well; or something could not be tested */
	FINDING_FAILURE,
};

/* Starts the report. Warnings that the daemon's code logs after this are saved for report_logged. */
void report_begin(bool as_json);
/* Prints the end of the report, and returns the exit status. Exit then: any further call blocks for ever. */
int report_end(void);

void report(enum finding_status status, const char *name, const char *format, ...) PRINTF_LIKE(3, 4);
/* Reports an error of the daemon's code. `remedy` is added if the error's text names none. */
void report_err(enum finding_status status, const char *name, const struct err *err, const char *remedy);
/* Reports that `name` cannot be tested until the finding other_name is fixed. */
void report_untested(const char *name, const char *other_name);
/* Reports each line that was logged since the last call as a warning. Returns whether there was any. */
bool report_logged(const char *name, const char *remedy);
void report_forget_logged(void);
