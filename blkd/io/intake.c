/*
 * Reads of one block are gathered first, so that their lookups can overlap. A queue thread also copies a
 * write before it hands it over, so the owner thread has only to give its blocks their places.
 */
#include "blkd/io/intake.h"

#include "blkd/io/request.h"
#include "blkd/io/serve.h"
#include "blkd/layer/hits.h"

/* A guest may run this far ahead of its limits, so that a short burst is not delayed. */
#define BURST_NS (50 * NS_PER_MS)
/* Copying this much takes about as long as all else that a request needs, which is about a microsecond. */
#define BYTES_PER_LOAD (16 * KIB)
enum {
	/*
	 * Enough to overlap the misses in the CPU's cache, and few enough that the first read is not held up.
	 */
	SMALL_READS_MAX = 16,
	/* All threads add to one counter, so each does that only for this much work at a time. */
	WORK_PER_REPORT = 16
};

static void count_latency(struct disk_stats *stats, enum vhost_io_kind kind, uint64_t ns)
{
	latency_count(kind == VHOST_IO_READ    ? &stats->read_latency
		      : kind == VHOST_IO_FLUSH ? &stats->flush_latency
					       : &stats->write_latency,
		      ns);
}

static void count_blocks(struct request *request, enum tier tier, uint64_t count)
{
	SHARED_ADD(request->attachment->stats.blocks_read[tier], count);
	SHARED_ADD(request_thread(request)->totals.blocks_read[tier], count);
}

static void finish(struct request *request, int res, uint64_t now_ns)
{
	struct vhost_io *guest = request->guest;

	if (res < 0 || !guest->has_next) {
		count_latency(&request->attachment->stats, guest->kind, now_ns - request->start_ns);
		count_latency(&request_thread(request)->totals, guest->kind, now_ns - request->start_ns);
	}
	vhost_io_done(guest, res);
}

void intake_finish(struct link *request_link)
{
	struct request *request = container_of(request_link, struct request, link);

	for (enum tier tier = 0; request->guest->kind == VHOST_IO_READ && tier < TIERS; tier++)
		count_blocks(request, tier, request->read.blocks_read[tier]);
	staged_decref(request->staged);
	finish(request, request->result, loop_clock_ns(request_thread(request)->loop));
}

static void hand_over(struct request *request)
{
	mailbox_send(&request_thread(request)->requests, &request->link);
}

static void own_read_done(struct read *read, int res)
{
	struct request *request = container_of(read, struct request, read);

	if (res < 0) {
		COVER("a queue thread left a read to the owner");
		hand_over(request);
		return;
	}
	COVER("a queue thread served a read");
	serve_trace(request);
	request->result = 0;
	intake_finish(&request->link);
}

static void start_read(struct request *request)
{
	struct io_thread *thread = request_thread(request);
	const struct vhost_io *guest = request->guest;

	if (io_thread_is_owner(thread)) {
		hand_over(request);
		return;
	}
	request->read = (struct read){ .context = thread->reads,
				       .viewer = &request->attachment->viewer,
				       .offset = guest->offset_bytes,
				       .len = guest->len_bytes,
				       .to = iov_cursor_of(guest->iov, guest->iov_count),
				       .done = own_read_done };
	read_start(&request->read);
}

static void start_small_reads(struct task *task)
{
	struct io_thread *thread = container_of(task, struct io_thread, read_starter);
	struct iov_cursor buffers[SMALL_READS_MAX];
	struct hit hits[SMALL_READS_MAX];
	struct request *request;
	uint64_t now_ns;
	size_t count = 0;

	list_each(each, &thread->small_reads, struct request, link) {
		buffers[count] = iov_cursor_of(each->guest->iov, each->guest->iov_count);
		hits[count] = (struct hit){ viewer_look(&each->attachment->viewer),
					    each->guest->offset_bytes / BLOCK_BYTES, &buffers[count] };
		count++;
	}
	hits_serve(thread->reads, hits, count, false);
	now_ns = loop_clock_ns(thread->loop);
	thread->small_read_count = 0;
	for (size_t i = 0; i < count && (request = list_pop(&thread->small_reads, struct request, link));
	     i++) {
		if (!hits[i].served) {
			start_read(request);
			continue;
		}
		serve_trace(request);
		count_blocks(request, hits[i].tier, 1);
		finish(request, 0, now_ns);
	}
}

static void gather_small_read(struct request *request)
{
	struct io_thread *thread = request_thread(request);

	list_push(&thread->small_reads, &request->link);
	thread->read_starter.run = start_small_reads;
	if (++thread->small_read_count == SMALL_READS_MAX)
		start_small_reads(&thread->read_starter);
	else
		loop_defer(thread->loop, &thread->read_starter);
}

static bool has_whole_blocks(const struct vhost_io *guest)
{
	return (guest->offset_bytes | guest->len_bytes) % BLOCK_BYTES == 0;
}

static void take_read(struct request *request)
{
	struct attachment *attachment = request->attachment;
	const struct vhost_io *guest = request->guest;

	SHARED_ADD(attachment->stats.reads, !guest->has_previous);
	SHARED_ADD(attachment->stats.read_bytes, guest->len_bytes);
	run_add(&attachment->run, guest->offset_bytes, guest->len_bytes);
	request->run = attachment->run;
	if (ahead_is_following(&attachment->ahead, &request->run) || SHARED_LOAD(attachment->io->is_stopping))
		hand_over(request);
	else if (guest->len_bytes == BLOCK_BYTES && has_whole_blocks(guest) &&
		 disk_can_peek(request_thread(request)->reads->disks.file))
		gather_small_read(request);
	else
		start_read(request);
}

static void take_write(struct request *request)
{
	struct disk_stats *stats = &request->attachment->stats;
	struct io_thread *thread = request_thread(request);
	const struct vhost_io *guest = request->guest;
	bool is_flush = guest->kind == VHOST_IO_FLUSH, has_data = guest->kind == VHOST_IO_WRITE;

	SHARED_ADD(stats->flushes, is_flush);
	SHARED_ADD(stats->writes, !is_flush && !guest->has_previous);
	SHARED_ADD(stats->written_bytes, has_data ? guest->len_bytes : 0);
	if (has_data && has_whole_blocks(guest) && !io_thread_is_owner(thread))
		request->staged = stager_copy(&thread->stager, iov_cursor_of(guest->iov, guest->iov_count),
					      guest->len_bytes / BLOCK_BYTES);
	hand_over(request);
}

static void start(struct request *request)
{
	if (request->guest->kind == VHOST_IO_READ)
		take_read(request);
	else
		take_write(request);
}

static uint64_t data_bytes(const struct vhost_io *guest)
{
	return guest->kind == VHOST_IO_READ || guest->kind == VHOST_IO_WRITE ? guest->len_bytes : 0;
}

/* The time that the request uses up of the stricter limit. Only its first piece counts as an operation. */
static uint64_t cost_ns(const struct throttle *throttle, const struct vhost_io *guest)
{
	uint64_t iops = SHARED_LOAD(throttle->iops), bytes_per_s = SHARED_LOAD(throttle->bytes_per_s);

	return MAX(iops && !guest->has_previous ? NS_PER_S / iops : 0,
		   bytes_per_s ? data_bytes(guest) * NS_PER_S / bytes_per_s : 0);
}

/*
 * Starts the requests that the limits allow. It looks again within BURST_NS, so a lifted limit or an abort
 * takes effect soon.
 */
static void throttle_fire(struct timer *timer)
{
	struct attachment *attachment = container_of(timer, struct attachment, throttle.timer);
	struct throttle *throttle = &attachment->throttle;
	struct loop *loop = attachment->thread->loop;
	uint64_t now_ns = loop_now_ns(loop);
	struct request *request;

	if (throttle->held_ns)
		SHARED_ADD(attachment->stats.throttled_ns, now_ns - throttle->held_ns);
	timer_stop(loop, timer);
	while (SHARED_LOAD(throttle->is_aborted) &&
	       (request = list_pop(&throttle->held, struct request, link)))
		finish(request, -ECANCELED, now_ns);
	if (!throttle_has_limits(throttle))
		throttle->used_until_ns = 0;
	while (throttle->used_until_ns <= now_ns + BURST_NS &&
	       (request = list_pop(&throttle->held, struct request, link))) {
		throttle->used_until_ns =
			MAX(throttle->used_until_ns, now_ns) + cost_ns(throttle, request->guest);
		start(request);
	}
	throttle->held_ns = list_is_empty(&throttle->held) ? 0 : now_ns;
	if (throttle->held_ns)
		timer_start(loop, timer, MIN(throttle->used_until_ns - now_ns - BURST_NS, BURST_NS));
}

static void count_load(struct attachment *attachment, struct io_thread *thread, uint64_t bytes)
{
	SHARED_STORE(attachment->thread, thread);
	SHARED_ADD(attachment->load, 1 + bytes / BYTES_PER_LOAD);
	SHARED_ADD(thread->load, 1 + bytes / BYTES_PER_LOAD);
	thread->unreported_work += pace_work_of(bytes);
	if (thread->unreported_work >= WORK_PER_REPORT) {
		thread->io->layers->pace.guest_work += thread->unreported_work;
		thread->unreported_work = 0;
	}
}

void intake_submit(void *owner, struct vhost_io *guest)
{
	struct attachment *attachment = owner;
	struct throttle *throttle = &attachment->throttle;
	struct request *request = guest->scratch;
	struct io_thread *thread = guest->thread;

	ASSERT_ON_LOOP(thread->loop);
	request->attachment = attachment;
	request->guest = guest;
	request->link = (struct link){ 0 };
	request->staged = NULL;
	if (!guest->has_previous)
		request->start_ns = loop_now_ns(thread->loop);
	count_load(attachment, thread, data_bytes(guest));
	if (io_thread_is_owner(thread))
		serve_observe(attachment);
	if (throttle_has_limits(throttle) || !list_is_empty(&throttle->held)) {
		list_push(&throttle->held, &request->link);
		throttle->timer.fire = throttle_fire;
		throttle_fire(&throttle->timer);
	} else {
		start(request);
	}
}
