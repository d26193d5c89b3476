/* Helpers for files and folders. They block, so they are not for an I/O thread. */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "base/wire.h"

/* Appends the whole file to out, and keeps a NUL after it. Refuses more than max_bytes. */
int file_read(const char *path, size_t max_bytes, struct buf *out, struct err *err);
/*
 * Reads a text file as editors save it: drops a byte order mark, and turns CRLF and CR into LF. Refuses
 * UTF-16 and NUL bytes, with a message that says so.
 */
int file_read_text(const char *path, size_t max_bytes, struct buf *out, struct err *err);
/* Reads a file that holds one word of printable ASCII, ignoring space around it. The caller frees *token. */
int file_read_token(const char *path, char **token, struct err *err);
/* Makes the folder and its missing parents, durably. */
int dir_make(const char *path, mode_t mode, struct err *err);
/* Syncs the folder that holds path, so that the name survives a crash. */
int dir_sync_parent(const char *path, struct err *err);
/* Returns 0 or a negative errno. */
int fd_write_all(int fd, const void *data, size_t len);
/* Returns the bytes read, fewer than len only at the end of the file, or a negative errno. */
ssize_t fd_read_all(int fd, void *out, size_t len);
/* Removes white space from both ends, in place. Returns the new start. */
char *str_trim(char *text);
