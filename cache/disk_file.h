/* Locks the cache file and gives it its size and flags, before disk.c uses it. These calls block. */
#pragma once

#include "cache/disk.h"

/* path is only for the message. */
int disk_file_lock(int fd, const char *path, struct err *err);
/* Sets the file's flags, and grows it to the configured size. size_bytes gets its size, which may be larger.
 */
int disk_file_prepare(int fd, const struct disk_config *config, uint64_t *size_bytes, struct err *err);
/* Whether btrfs writes each change to a new place, so that preallocated space covers only the first write. */
bool disk_file_is_copied_on_write(int fd);
