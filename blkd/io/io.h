/*
 * The guests' side of a node: its attachments, and what their requests share. A request enters at
 * serve_submit and goes on by callbacks, so nothing on its way may wait. All of it belongs to the loop's
 * thread.
 */
#pragma once

#include "blkd/volume/pressure.h"

struct io {
	struct loop *loop;
	struct log *log;
	struct layers *layers;
	struct pressure *pressure;
	uint64_t cache_bytes;

	struct table attachments_by_name;
	struct list attachments;
	bool is_stopping;
	struct list parked; /* requests that came while it was stopping */

	/* Reads of one block, gathered during a turn of the loop to be looked up together. */
	struct list small_reads;
	size_t small_read_count;
	struct task read_starter;

	/* Writes that admission has turned away, and large writes that wait to append their next slice. */
	struct list refused_writes, sliced_writes;
	struct timer refused_retry, next_slice;
	uint64_t slice_turns;

	unsigned requests;	  /* in flight */
	const void *last_served;  /* the attachment of the latest request; it may have been freed */
	uint64_t shared_until_ns; /* until then, the node counts as serving more than one busy disk */
	struct latency read_latency, write_latency, flush_latency;
};
