/*
 * Firecracker's log and metrics files, which can be set by options or through the API. The log file replaces
 * stderr, so call these only before the boot, while the process has one thread.
 */
#pragma once

#include "base/err.h"

/* A field that is NULL or empty leaves its setting unchanged. */
struct logger_choice {
	const char *path; /* a file or a FIFO */
	const char *level;
};

/* Changes nothing if it fails. */
int reports_set_logger(const struct logger_choice *choice, struct err *err);
/* blkvm writes no metrics, and warns of that. It opens the file so that a FIFO's reader does not hang. */
int reports_set_metrics(const char *path, struct err *err);
