/*
 * The results of the jobs behind ls, cat, cp and diff. Each result begins with its result_type (u8).
 *
 * JOB_LIST  Request: u8 is_recursive, u8 follows_link, path. Gives a RESULT_ENTRY for each file, in order.
 * JOB_CAT   Request: path. Gives a RESULT_ENTRY, and then that file's RESULT_DATA in order.
 * JOB_COPY  The same for the path and all below it. A folder comes before its entries.
 * JOB_DIFF  Gives a RESULT_CHANGE for each path that differs, in order.
 */
#pragma once

#include <limits.h>
#include <time.h>

#include "base/wire.h"

enum result_type {
	RESULT_ENTRY,
	RESULT_DATA,   /* u64 offset in the file, and the bytes; holes are left out */
	RESULT_CHANGE, /* u8 'A', 'M' or 'D', and the path */
};

struct entry {
	char path[PATH_MAX];	  /* absolute */
	char target[PATH_MAX];	  /* of a symbolic link, and otherwise empty */
	char same_file[PATH_MAX]; /* JOB_COPY: the path of an earlier hard link, and then no data follows */
	uint32_t mode, uid, gid;
	uint64_t size_bytes;
	struct timespec modified;
};

void entry_encode(struct buf *out, const struct entry *entry);
/* These set in->bad unless the result is well formed. A path is then absolute, with no "", "." or "..". */
void entry_decode(struct reader *in, struct entry *entry);
void entry_decode_path(struct reader *in, char path[PATH_MAX]);
/* Decodes a RESULT_DATA, which must lie between from_bytes and size_bytes. Returns its bytes. */
struct reader entry_decode_data(struct reader *in, uint64_t from_bytes, uint64_t size_bytes,
				uint64_t *offset_bytes);

struct file_type {
	uint32_t bits;
	char letter; /* as ls shows it */
	const char *name;
};

/* Returns NULL if the mode has no valid type. */
const struct file_type *file_type_of(uint32_t mode);
