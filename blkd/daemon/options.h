/* The table of the daemon's options, which the command line, the INI file and --help all read. */
#pragma once

#include "base/options.h"
#include "blkd/daemon/config.h"

/* The last entry is zeroed. */
extern const struct option_spec daemon_options[];

/* A relative path starts from base_dir, and ~/ from the home folder. The caller frees the result. */
char *config_absolute_path(const char *text, const char *base_dir);
/* Parses text and stores it in the option's member of config. A relative path starts from base_dir. */
int daemon_option_set(const struct option_spec *option, const char *text, const char *base_dir,
		      struct config *config, struct err *err);
/* Reads config->file. It skips the options whose bit is set in `given`, as the command line has set them. */
int config_read_file(struct config *config, uint64_t given, struct err *err);
