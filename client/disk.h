/* Reads parts of a disk through the API. All reads of one handle see the disk as it was at one instant. */
#pragma once

#include "client/client.h"
#include "client/extents.h"
#include "client/names.h"

struct disk_reader;

/* What the daemon says of an instant that it has opened. */
struct disk_instant {
	char id[NAME_SIZE], etag[NAME_SIZE];
	uint64_t size_bytes;
};

/* The client must outlive the reader. */
int disk_reader_open(struct client *client, const struct ref_name *ref, struct disk_reader **out,
		     struct err *err);
/* Makes one more reader of an instant, for another thread or process. Closing it leaves the instant open. */
struct disk_reader *disk_reader_join(struct client *client, const struct ref_name *ref,
				     const struct disk_instant *instant);
const struct disk_instant *disk_reader_instant(const struct disk_reader *reader);
/*
 * Keeps the instant from ending for lack of use. Like a read, it fails with -ESTALE if the instant is lost.
 */
int disk_reader_check(struct disk_reader *reader, struct err *err);
/* Accepts NULL. */
void disk_reader_close(struct disk_reader *reader);
uint64_t disk_reader_size(const struct disk_reader *reader);
/* Reads any range of bytes within the disk's size. */
int disk_reader_read(struct disk_reader *reader, uint64_t offset_bytes, void *out, size_t len,
		     struct err *err);
int disk_reader_extents(struct disk_reader *reader, const struct extent_query *query, struct err *err);
/* Visits, in order of offset, the ranges in which the two readers' disks may differ. */
int disk_reader_diff(struct disk_reader *from, struct disk_reader *to,
		     void (*visit)(void *arg, uint64_t offset_bytes, uint64_t len_bytes), void *arg,
		     struct err *err);
