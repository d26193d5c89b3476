/*
 * Parses a command's arguments by a table, which also supplies its help text. Wrong usage ends the process.
 */
#pragma once

#include "base/err.h"

enum {
	EXIT_USAGE = 2
};

/* An option. Exactly one of flag, text, duration_ns and take is set. */
struct arg {
	const char *name;
	const char *value_name; /* NULL for a flag */
	const char *help;
	bool *flag;
	const char **text;
	uint64_t *duration_ns;
	int (*take)(void *context, const char *value, struct err *err);
	bool repeats; /* each use adds a value; otherwise the last use counts */
};

struct usage {
	const char *synopsis;
	const char *summary;
	const struct arg *args; /* ends with an entry that has no name */
	void *context;
	int operands;	 /* how many; -1 for an optional command, whose own options are not parsed */
	int exit_status; /* for wrong usage */
};

/* Returns the operands. */
char **args_parse(const struct usage *usage, int argc, char **argv);
_Noreturn void args_refuse(const struct usage *usage, const char *format, ...) PRINTF_LIKE(2, 3);
/* Prints the error to stderr, and returns exit_status for the caller to exit with. */
int args_fail(const struct err *err, int exit_status);
