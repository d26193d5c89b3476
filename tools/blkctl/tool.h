/* Runs other programs on images, without a shell, and provides the scratch folder that they work in. */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "base/wire.h"

#define ARGV(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* How much may be written to the scratch folder between two calls of scratch_check. */
#define SCRATCH_CHECK_EVERY_BYTES (4 * MIB)

struct tool {
	const char *name;
	pid_t pid;
};

/*
 * Starts a program. An in_fd of -1 means /dev/null, and an out_fd of -1 means stderr. package is the Debian
 * package to suggest if the program is missing.
 */
int tool_start(struct tool *tool, const char *const *argv, const char *package, int in_fd, int out_fd,
	       struct err *err);
/* Waits for the program to end. Fails unless it exits with 0, and kills it if scratch_check fails. */
int tool_wait(struct tool *tool, struct err *err);
/* Starts a program and waits for it. If output is not NULL, the program's stdout is appended to it. */
int tool_run(const char *const *argv, const char *package, int in_fd, struct buf *output, struct err *err);

/*
 * Makes a path in a private folder under $TMPDIR or /var/tmp. The folder is removed when blkctl ends. The
 * caller frees *path.
 */
int scratch_path(const char *name, char **path, struct err *err);
/*
 * From now on scratch_check fails if the folder holds more than max_bytes, or has taken nine tenths of the
 * room that its filesystem had.
 */
void scratch_set_limit(uint64_t max_bytes);
int scratch_check(struct err *err);
/*
 * Writes to a new file in the scratch folder, leaving a hole for zeroes, and calls scratch_check now and
 * then. A len of 0 sets the file's length to offset_bytes.
 */
int scratch_write(int fd, uint64_t offset_bytes, const void *data, size_t len, struct err *err);
