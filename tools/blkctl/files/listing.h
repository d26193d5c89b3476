/* Prints the results of ls and diff, as lines or as JSON. */
#pragma once

#include <jansson.h>

#include "base/err.h"
#include "tools/blkctl/files/entry.h"

struct listing {
	bool is_json;
	bool is_long, shows_paths; /* for ls */
	struct buf held;	   /* JSON waits here until the job has succeeded */
};

/* These are for job.take_result. */
int listing_take_entry(void *listing, struct reader *in, struct err *err);
int listing_take_change(void *listing, struct reader *in, struct err *err);
/* Prints any JSON, as an object whose one member has this name. */
void listing_finish(const struct listing *listing, const char *name);

json_t *entry_to_json(const struct entry *entry);
