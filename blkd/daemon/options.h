/* The table of the daemon's options, which the command line, the INI file and --help all read. */
#pragma once

#include "base/options.h"
#include "blkd/daemon/config.h"

/* Ends with an empty one. */
extern const struct option_spec daemon_options[];

/* A relative path is taken to be in base_dir. */
int daemon_option_set(const struct option_spec *option, const char *text, const char *base_dir,
		      struct config *config, struct err *err);
/* Applies config->file, but for the options whose bit is set in `given`. */
int config_read_file(struct config *config, uint64_t given, struct err *err);
