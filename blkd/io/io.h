/*
 * The guests' side of a node: its attachments, and what their requests share. A request enters at
 * intake_submit, on its disk's thread, and goes on by callbacks, so nothing on its way may wait. This struct
 * belongs to the owner thread.
 */
#pragma once

#include "blkd/volume/pressure.h"

struct io {
	struct loop *loop;
	struct log *log;
	struct layers *layers;
	struct pressure *pressure;
	uint64_t cache_bytes;
	struct events *events;

	/* The owner's comes first, and then those of any queue threads. They never change. */
	struct io_thread *threads;
	size_t thread_count;
	bool is_stopping; /* any thread may read it */

	/* The state of balance.c. */
	struct timer balancer;
	size_t placed_count;
	bool has_disk_samples;

	struct table attachments_by_name;
	struct list attachments;
	struct list parked; /* requests that came while it was stopping */

	/* Writes that admission has turned away, and large writes that wait to append their next slice. */
	struct list refused_writes, sliced_writes;
	struct timer refused_retry, next_slice;
	uint64_t slice_turns;

	unsigned requests;	  /* that the owner thread is carrying out */
	const void *last_served;  /* the attachment of the latest request; it may have been freed */
	uint64_t shared_until_ns; /* until then, the node counts as serving more than one busy disk */
};
