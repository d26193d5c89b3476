/* The table of the daemon's options, which the command line, the INI file and --help all read. */
#pragma once

#include "blkd/daemon/config.h"

enum option_kind {
	OPTION_FLAG,
	OPTION_TEXT,
	OPTION_PATH,
	OPTION_PATHS,
	OPTION_TEXTS,
	OPTION_SIZE,
	OPTION_TIME,
	OPTION_CHOICE, /* among the words of `value`, in the order of an enum */
};

struct daemon_option {
	const char *name;
	enum option_kind kind;
	size_t offset; /* in struct config */
	const char *value, *help;
	uint64_t min_bytes;
};

/* Ends with an empty one. */
extern const struct daemon_option daemon_options[];

/* Fails with the nearest name, if one is near. */
int daemon_option_find(const char *name, const struct daemon_option **out, struct err *err);
/* A relative path is taken to be in base_dir. */
int daemon_option_set(const struct daemon_option *option, const char *text, const char *base_dir,
		      struct config *config, struct err *err);
/* Applies config->file, but for the options whose bit is set in `given`. */
int config_read_file(struct config *config, uint64_t given, struct err *err);
