/* Finds the filesystem to read on a disk. */
#pragma once

#include "tools/blkctl/files/confined/fs.h"

/* Opens the partition with this number, or with 0, the root filesystem. */
struct fs *root_open(struct disk *disk, uint32_t number);
