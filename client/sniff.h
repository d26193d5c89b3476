/* Tells image containers and compressed files from raw disks by their first bytes. */
#pragma once

#include "base/util.h"

enum {
	/* How much of a file to pass: one sector, which covers every magic number that is known here. */
	SNIFF_BYTES = 512
};

/*
 * Returns "qcow2", "vmdk", "vhdx", "vdi", "vpc", "gzip", "xz", "zstd", "bzip2", "zip", "tar" or "sparse"; or
 * "raw" if it recognises none of them.
 */
const char *sniff_format(const void *start, size_t len);
/*
 * Whether a whole file of len bytes, at least 1, could be one of those, cut before the end of its magic
 * number.
 */
bool sniff_is_part_of_magic(const void *start, size_t len);
/* Whether a format wraps one disk, as qcow2 does, and is neither an archive nor a compressed file. */
bool sniff_is_container(const char *format);
