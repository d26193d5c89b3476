/*
 * A request goes through the throttle if its volume has limits, then to layer/read.h or to write.h, and ends
 * in finish. Reads of one block are gathered first, so that their lookups can overlap.
 */
#include "blkd/io/serve.h"

#include <string.h>

#include "base/check.h"
#include "blkd/io/write.h"
#include "blkd/layer/hits.h"
#include "blkd/layer/read.h"

/* A guest may run this far ahead of its limits, so that a short burst is not delayed. */
#define BURST_NS (50 * NS_PER_MS)
/*
 * How long the node counts as shared after a request from a second disk. It bridges a guest's short pauses.
 */
#define SHARED_NS (200 * NS_PER_MS)
/* Reads further into a sequential run stay out of the hot set, since reading ahead serves them as well. */
#define TRACED_RUN_BYTES_MAX (8 * MIB)
/* Enough to overlap the misses in the CPU's cache, and few enough that the first read is not held up. */
#define SMALL_READS_MAX 16

/* It lies in the scratch space of a guest's request. */
struct request {
	struct link link, throttled, gathered;
	struct attachment *attachment;
	struct vhost_io *guest;
	uint64_t start_ns;
	bool aborted;
	union {
		struct read read;
		struct write write;
	};
};

size_t serve_scratch_bytes(void)
{
	return sizeof(struct request);
}

static void count_latency(struct latency *latency, uint64_t ns)
{
	uint64_t us = ns / NS_PER_US;

	latency->count[us ? MIN(64 - __builtin_clzll(us), LATENCY_BUCKETS - 1) : 0]++;
	latency->total_ns += ns;
}

static void finish(struct request *request, int res)
{
	struct io *io = request->attachment->io;
	enum vhost_io_kind kind = request->guest->kind;

	if (res < 0 || !request->guest->has_next)
		count_latency(kind == VHOST_IO_READ    ? &io->read_latency
			      : kind == VHOST_IO_FLUSH ? &io->flush_latency
						       : &io->write_latency,
			      loop_now_ns(io->loop) - request->start_ns);
	io->requests--;
	link_remove(&request->link);
	vhost_io_done(request->guest, res);
}

static void read_done(struct read *read, int res)
{
	for (size_t tier = 0; tier < TIERS; tier++)
		read->context->layers->read_stats.blocks_read[tier] += read->blocks_read[tier];
	finish(container_of(read, struct request, read), res);
}

static void write_done(struct write *write, int res)
{
	finish(container_of(write, struct request, write), res);
}

/* is_served says that hits_serve has already copied the data to the guest. */
static void start_read(struct request *request, bool is_served)
{
	struct attachment *attachment = request->attachment;
	const struct vhost_io *guest = request->guest;
	uint64_t misses = attachment->io->layers->read_stats.misses;

	run_add(&attachment->run, guest->offset_bytes, guest->len_bytes);
	if (attachment->volume && trace_is_open(&attachment->volume->trace) &&
	    attachment->run.bytes < TRACED_RUN_BYTES_MAX)
		trace_add(&attachment->volume->trace, guest->offset_bytes, guest->len_bytes,
			  loop_now_ns(attachment->io->loop));
	attachment->reads += !guest->has_previous;
	attachment->read_bytes += guest->len_bytes;
	if (is_served) {
		finish(request, 0);
	} else {
		request->read = attachment_read_of(attachment, guest->offset_bytes, guest->len_bytes);
		request->read.to = iov_cursor_of(guest->iov, guest->iov_count);
		request->read.done = read_done;
		read_start(&request->read);
	}
	ahead_follow(attachment, &attachment->run, attachment->io->layers->read_stats.misses != misses);
}

static void start_small_reads(struct task *task)
{
	struct io *io = container_of(task, struct io, read_starter);
	struct iov_cursor buffers[SMALL_READS_MAX];
	struct view views[SMALL_READS_MAX];
	struct hit hits[SMALL_READS_MAX];
	struct request *request;
	size_t count = 0;

	list_each(each, &io->small_reads, struct request, gathered) {
		if (!*attachment_layer(each->attachment)) {
			link_remove(&each->gathered);
			start_read(each, false);
			continue;
		}
		buffers[count] = iov_cursor_of(each->guest->iov, each->guest->iov_count);
		views[count] = layer_view(*attachment_layer(each->attachment));
		hits[count] = (struct hit){ &views[count], each->guest->offset_bytes / BLOCK_BYTES,
					    &buffers[count] };
		count++;
	}
	hits_serve(&io->layers->reads, hits, count, false);
	for (size_t i = 0; i < count; i++)
		io->layers->read_stats.blocks_read[hits[i].tier] += hits[i].served;
	io->small_read_count = 0;
	for (size_t i = 0; (request = list_pop(&io->small_reads, struct request, gathered)); i++)
		start_read(request, hits[i].served);
}

static void gather_small_read(struct request *request)
{
	struct io *io = request->attachment->io;

	list_push(&io->small_reads, &request->gathered);
	io->read_starter.run = start_small_reads;
	if (++io->small_read_count == SMALL_READS_MAX)
		start_small_reads(&io->read_starter);
	else
		loop_defer(io->loop, &io->read_starter);
}

static void start_write(struct request *request)
{
	struct attachment *attachment = request->attachment;
	const struct io *io = attachment->io;
	const struct vhost_io *guest = request->guest;
	bool is_flush = guest->kind == VHOST_IO_FLUSH;

	attachment->flushes += is_flush;
	attachment->writes += !is_flush && !guest->has_previous;
	attachment->written_bytes += guest->kind == VHOST_IO_WRITE ? guest->len_bytes : 0;
	request->write = (struct write){
		.io = attachment->io,
		.volume = attachment->volume,
		.offset = guest->offset_bytes,
		.len = is_flush ? 0 : guest->len_bytes,
		.from = iov_cursor_of(guest->kind == VHOST_IO_WRITE ? guest->iov : NULL, guest->iov_count),
		.durable = is_flush || guest->write_through,
		.alone = io->requests == 1 && loop_now_ns(io->loop) > io->shared_until_ns,
		.done = write_done,
	};
	write_start(&request->write);
}

static void start(struct request *request)
{
	if (request->guest->kind == VHOST_IO_READ && request->guest->len_bytes == BLOCK_BYTES &&
	    request->guest->offset_bytes % BLOCK_BYTES == 0 &&
	    disk_can_peek(request->attachment->io->layers->cache->disk))
		gather_small_read(request);
	else if (request->guest->kind == VHOST_IO_READ)
		start_read(request, false);
	else if (request->attachment->volume)
		start_write(request);
	else
		finish(request, request->guest->kind == VHOST_IO_FLUSH ? 0 : -EROFS);
}

/* The time that the request uses up of the stricter limit. Only its first piece counts as an operation. */
static uint64_t cost_ns(const struct settings *limits, const struct vhost_io *guest)
{
	uint64_t bytes = guest->kind == VHOST_IO_READ || guest->kind == VHOST_IO_WRITE ? guest->len_bytes : 0;

	return MAX(limits->iops_limit && !guest->has_previous ? NS_PER_S / limits->iops_limit : 0,
		   limits->bandwidth_limit_bytes ? bytes * NS_PER_S / limits->bandwidth_limit_bytes : 0);
}

/*
 * Starts the requests that the limits allow. It looks again within BURST_NS, so a lifted limit takes effect
 * soon.
 */
static void throttle_fire(struct timer *timer)
{
	struct attachment *attachment = container_of(timer, struct attachment, throttle);
	const struct settings *limits = &attachment->volume->head.attrs.settings;
	uint64_t now_ns = loop_now_ns(attachment->io->loop);
	struct request *request;

	if (!limits->iops_limit && !limits->bandwidth_limit_bytes)
		attachment->throttle_ns = 0;
	while (attachment->throttle_ns <= now_ns + BURST_NS &&
	       (request = list_pop(&attachment->throttled, struct request, throttled))) {
		attachment->throttle_ns =
			MAX(attachment->throttle_ns, now_ns) + cost_ns(limits, request->guest);
		start(request);
	}
	if (!list_is_empty(&attachment->throttled))
		timer_start(attachment->io->loop, timer,
			    MIN(attachment->throttle_ns - now_ns - BURST_NS, BURST_NS));
}

static bool is_limited(const struct attachment *attachment)
{
	const struct settings *limits = attachment->volume ? &attachment->volume->head.attrs.settings : NULL;

	return limits && (limits->iops_limit || limits->bandwidth_limit_bytes ||
			  !list_is_empty(&attachment->throttled));
}

void serve_submit(void *owner, struct vhost_io *guest)
{
	struct attachment *attachment = owner;
	struct request *request = guest->scratch;
	struct io *io = attachment->io;
	uint64_t now_ns = loop_now_ns(io->loop);

	ASSERT_ON_LOOP(io->loop);
	/* The request stays marked as in flight, so the next daemon will carry it out. */
	if (io->is_stopping) {
		list_push(&io->parked, &request->link);
		return;
	}
	request->attachment = attachment;
	request->guest = guest;
	if (!guest->has_previous)
		request->start_ns = now_ns;
	request->throttled = (struct link){ 0 };
	request->aborted = false;
	list_push(&attachment->requests, &request->link);
	io->requests++;
	pace_count_guest_request(&io->layers->pace, guest->iov ? guest->len_bytes : 0);
	if (io->last_served != attachment) {
		io->shared_until_ns = io->last_served ? now_ns + SHARED_NS : 0;
		io->last_served = attachment;
	}
	if (is_limited(attachment)) {
		list_push(&attachment->throttled, &request->throttled);
		attachment->throttle.fire = throttle_fire;
		throttle_fire(&attachment->throttle);
	} else {
		start(request);
	}
}

void serve_abort(struct attachment *attachment)
{
	start_small_reads(&attachment->io->read_starter);
	ahead_abort(&attachment->ahead);
	list_each(request, &attachment->requests, struct request, link) {
		if (request->aborted)
			continue;
		request->aborted = true;
		if (link_is_listed(&request->throttled)) {
			link_remove(&request->throttled);
			finish(request, -ECANCELED);
		} else if (request->guest->kind == VHOST_IO_READ) {
			read_abort(&request->read);
		} else {
			write_abort(&request->write);
		}
	}
}
