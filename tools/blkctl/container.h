/* Disk images in qcow2, vmdk and vhdx files. */
#pragma once

#include "tools/blkctl/stream.h"

/* Refuses what can be refused from the first SNIFF_BYTES, before a stream is copied to a file. */
int container_check_header(const char *format, const uint8_t *first_bytes, struct err *err);
/* Converts a whole file that has passed that check. size_bytes is the most that the disk may have, or 0. */
int container_convert(struct file_range file, const char *format, uint64_t size_bytes, const char *raw_path,
		      struct err *err);
