/* Blocking helpers for files and folders. Not for the I/O thread. */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "base/wire.h"

/* Appends the whole file to out, and keeps a NUL after it. Refuses more than max_bytes. */
int file_read(const char *path, size_t max_bytes, struct buf *out, struct err *err);
/* Reads text as people save it: drops a BOM and turns CRLF into LF. Names UTF-16 and NULs as such. */
int file_read_text(const char *path, size_t max_bytes, struct buf *out, struct err *err);
/* One word of printable ASCII, with any white space around it. The caller frees it. */
int file_read_token(const char *path, char **token, struct err *err);
/* Makes the folder and its missing parents, durably. */
int dir_make(const char *path, mode_t mode, struct err *err);
/* Makes the folder entry of path durable. */
int dir_sync_parent(const char *path, struct err *err);
/* Returns 0 or a negative errno. */
int fd_write_all(int fd, const void *data, size_t len);
/* Returns the bytes read, fewer than len only at the end of the file, or a negative errno. */
ssize_t fd_read_all(int fd, void *out, size_t len);
/* Cuts white space off both ends, in place. */
char *str_trim(char *text);
