/*
 * What one I/O thread needs to serve disks. That is the owner thread itself, or a queue thread. Each struct
 * belongs to its thread, except where it says otherwise.
 */
#pragma once

#include "base/mailbox.h"
#include "blkd/io/io.h"

struct io_thread {
	struct io *io;
	struct loop *loop;
	struct read_context *reads;
	struct stager stager; /* only a queue thread uses it */

	/* Reads of one block, gathered during a turn of the loop to be looked up together. */
	struct list small_reads;
	size_t small_read_count;
	struct task read_starter;
	uint64_t unreported_work; /* that the pacing of uploads has yet to hear of */

	/* Any thread may read these. Of the totals, only the tiers and the latencies are counted. */
	struct disk_stats totals;
	uint64_t load; /* rises by about one for each microsecond of work */

	struct mailbox requests, trace_reports; /* to the owner thread */
	struct mailbox replies;
	uint64_t sampled_load, recent_load; /* these are balance.c's */
};

static inline bool io_thread_is_owner(const struct io_thread *thread)
{
	return thread == thread->io->threads;
}

/* read_memory_bytes is divided among all threads; 0 sets no bound. */
void io_threads_init(struct io *io, const struct queue_thread *queue_threads, size_t count,
		     uint64_t read_memory_bytes);
/*
 * Call it before any disk is served, but after the log's replay. That takes a single turn, so with queue
 * threads as readers it would keep every entry that it overwrites.
 */
void io_threads_start(struct io *io);
/* The memory of all threads' reads and staged writes. */
uint64_t io_memory_bytes(const struct io *io);
struct disk_stats io_totals(const struct io *io);
