/* Other programs that blkctl runs on images, with no shell, and the scratch folder that they work in. */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "base/wire.h"

#define ARGV(...) ((const char *const[]){ __VA_ARGS__, NULL })

struct tool {
	const char *name;
	pid_t pid;
};

/* -1 for in_fd is /dev/null, and for out_fd is stderr. package is the Debian package that has it. */
int tool_start(struct tool *tool, const char *const *argv, const char *package, int in_fd, int out_fd,
	       struct err *err);
/* Fails unless it exits with 0. */
int tool_wait(struct tool *tool, struct err *err);
/* Both; and if output is not NULL, it gets the program's stdout. */
int tool_run(const char *const *argv, const char *package, int in_fd, struct buf *output, struct err *err);

/* A path in a private folder under $TMPDIR or /var/tmp, which goes when blkctl ends. The caller frees it. */
int scratch_path(const char *name, char **path, struct err *err);
