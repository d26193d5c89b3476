/* Sets the I/O threads up, and adds up their figures. It runs on the owner thread. */
#include "blkd/io/thread.h"

#include "blkd/io/balance.h"
#include "blkd/io/intake.h"
#include "blkd/io/serve.h"
#include "blkd/io/stats.h"

static void thread_init(struct io *io, struct io_thread *thread, struct loop *loop,
			struct read_context *reads)
{
	*thread = (struct io_thread){ io, loop, reads };
	mailbox_init(&thread->requests, loop, io->loop, serve_start);
	mailbox_init(&thread->trace_reports, loop, io->loop, serve_trace_reported);
	mailbox_init(&thread->replies, io->loop, loop, intake_finish);
}

/*
 * Each thread gets an equal share of the memory. A queue thread spends half of its share on staging writes.
 */
void io_threads_init(struct io *io, const struct queue_thread *queue_threads, size_t count,
		     uint64_t read_memory_bytes)
{
	struct layers *layers = io->layers;
	uint64_t share_bytes = div_round_up(read_memory_bytes, 1 + count),
		 half_bytes = div_round_up(share_bytes, 2);

	io->thread_count = 1 + count;
	io->threads = mem_zalloc(io->thread_count, sizeof(*io->threads));
	read_context_init(&layers->reads, layers, layers->cache->disks, share_bytes);
	thread_init(io, io->threads, io->loop, &layers->reads);
	for (size_t i = 0; i < count; i++) {
		const struct queue_thread *given = &queue_threads[i];
		struct io_thread *thread = &io->threads[1 + i];

		thread_init(io, thread, given->loop, NEW(struct read_context));
		read_context_init(thread->reads, layers,
				  devices_disks(&layers->cache->devices, given->disk, given->devices),
				  half_bytes);
		stager_init(&thread->stager, given->loop, half_bytes ? half_bytes : UINT64_MAX, given->disk);
	}
}

void io_threads_start(struct io *io)
{
	for (size_t i = 1; i < io->thread_count; i++)
		grace_add_reader(&io->layers->cache->grace, io->loop, io->threads[i].loop);
	balance_start(io);
}

uint64_t io_memory_bytes(const struct io *io)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < io->thread_count; i++)
		bytes += read_memory_bytes(io->threads[i].reads) + SHARED_LOAD(io->threads[i].stager.bytes);
	return bytes;
}

struct disk_stats io_totals(const struct io *io)
{
	struct disk_stats totals = { 0 };

	for (size_t i = 0; i < io->thread_count; i++)
		stats_add(&totals, &io->threads[i].totals);
	return totals;
}
