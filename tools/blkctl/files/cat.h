/* Prints the results of cat: the file's bytes, or JSON that holds them. */
#pragma once

#include "base/err.h"
#include "tools/blkctl/files/entry.h"

enum cat_form {
	CAT_BYTES,
	CAT_TERMINAL, /* with control characters escaped */
	CAT_JSON,
};

/* Set the first two fields, zero the others, and free `held` afterwards. */
struct cat {
	enum cat_form form;
	uint64_t disk_bytes;
	struct entry file; /* its mode is 0 until it has come */
	uint64_t offset_bytes;
	struct buf held; /* the whole file for JSON; for a terminal, a character that may be unfinished */
};

/* For job.take_result. */
int cat_take(void *cat, struct reader *in, struct err *err);
int cat_finish(struct cat *cat, struct err *err);
