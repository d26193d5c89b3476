/*
 * A guest's request, in the scratch space that vhost sets aside with it. It belongs to its disk's thread,
 * except from when that sends it to the owner thread until the owner sends it back.
 */
#pragma once

#include "blkd/io/attachment.h"
#include "blkd/io/thread.h"
#include "blkd/io/write.h"

struct request {
	struct link
		link; /* in the throttle, the gathered reads, a mailbox, or the owner's list for the disk */
	struct attachment *attachment;
	struct vhost_io *guest;
	uint64_t start_ns;
	struct run run;	       /* for a read */
	struct staged *staged; /* for a write, or NULL */
	int result;	       /* from the owner thread */
	bool is_aborted;
	union {
		struct read read;
		struct write write;
	};
};

static inline struct io_thread *request_thread(const struct request *request)
{
	return request->guest->thread;
}
