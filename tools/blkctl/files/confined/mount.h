/* Opens a filesystem for libext2fs, and replays its journal in memory. */
#pragma once

#include "tools/blkctl/files/confined/fs.h"

/* The filesystem stays open until the process ends, and so must `name`. */
struct fs *mount_fs(struct disk *disk, const char *name, uint64_t start_bytes, uint64_t len_bytes);
