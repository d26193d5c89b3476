/* Reads parts of a disk through the API. All reads of one handle see the disk as it was at one instant. */
#pragma once

#include "client/client.h"
#include "client/names.h"

struct disk_reader;

/* The client must outlive the reader. */
int disk_reader_open(struct client *client, const struct ref_name *ref, struct disk_reader **out,
		     struct err *err);
/* Accepts NULL. */
void disk_reader_close(struct disk_reader *reader);
uint64_t disk_reader_size(const struct disk_reader *reader);
/* Reads any range of bytes within the disk's size. */
int disk_reader_read(struct disk_reader *reader, uint64_t offset_bytes, void *out, size_t len,
		     struct err *err);
/* Visits, in order of offset, the ranges in which the two readers' disks may differ. */
int disk_reader_diff(struct disk_reader *from, struct disk_reader *to,
		     void (*visit)(void *arg, uint64_t offset_bytes, uint64_t len_bytes), void *arg,
		     struct err *err);
