/* Reads the daemon's INI files as people type and save them. It blocks. */
#pragma once

#include "base/err.h"

struct ini_reader {
	/*
	 * Gets each setting, with its name in lower case and with dashes, and its value without quotes or a
	 * comment. For the heading of a section, the name and the value are NULL.
	 */
	int (*apply)(struct ini_reader *reader, const char *section, const char *name, const char *value,
		     struct err *err);
	const char *example; /* a setting, for the message about a line that is none */
};

/* Reports only the first mistake, with its line number. */
int ini_read_file(const char *path, struct ini_reader *reader, struct err *err);
