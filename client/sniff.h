/* Tells image containers and compressed files from raw disks by their first bytes. */
#pragma once

#include "base/util.h"

enum {
	SNIFF_BYTES = 512
};

/* "qcow2", "vmdk", "vhdx", "vdi", "vpc", "gzip", "xz", "zstd", "bzip2", "zip", "tar", "sparse" or "raw". */
const char *sniff_format(const void *start, size_t len);
