/* Checks and carries out what the confined process sends. It makes no system call of its own. */
#pragma once

#include "tools/blkctl/files/job.h"

/* Zero it, and set `job`. */
struct replies {
	const struct job *job;
	struct buf received; /* the caller appends to this */
	struct buf answer;   /* the caller sends this to the process, and empties it */
	uint64_t read_bytes, result_bytes;
	unsigned notice_count;
	bool is_done;
};

/* Takes the whole messages in `received`, up to the first that needs an answer or ends the job. */
int replies_take(struct replies *replies, struct err *err);
void replies_free(struct replies *replies);
/* The error for a message that a sound process would never send. */
int replies_refuse(struct err *err);
