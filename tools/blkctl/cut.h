/* Finds out whether a disk image is cut short, from the places that its own tables point at. */
#pragma once

#include "tools/blkctl/stream.h"

/* For a raw disk of len_bytes that starts with `head`: checks its partition table, or its ext4 superblock. */
int raw_check_whole(const uint8_t head[STREAM_HEAD_BYTES], uint64_t len_bytes, struct err *err);
/* For formats that pad their data to whole sectors with zeroes, though not every writer does. */
bool is_cut_in_padding(struct file_range file);
/* qemu-img reads whatever lies past the end of such a file as zeroes, and does not always notice. */
int qcow2_check_whole(struct file_range file, struct err *err);
int vmdk_check_whole(struct file_range file, struct err *err);
