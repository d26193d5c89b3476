/* Tells what a disk or a partition holds, by its magic numbers. */
#pragma once

#include "client/medium.h"

/*
 * Returns "ext" for ext2, ext3 and ext4, another name such as "xfs", "LUKS", "GPT" or "qcow2", or NULL if the
 * content is unknown. A failed read gives "unreadable data". For ext and xfs, only the first 4 KiB are read.
 */
const char *signature_find(const struct medium *medium);
