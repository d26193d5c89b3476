/* A request goes to layer/read.h or to write.h, and ends in reply. */
#include "blkd/io/serve.h"

/*
 * How long the node counts as shared after a request from a second disk. It bridges a guest's short pauses.
 */
#define SHARED_NS (200 * NS_PER_MS)
/* Reads further into a sequential run stay out of the hot set, since reading ahead serves them as well. */
#define TRACED_RUN_BYTES_MAX (8 * MIB)
enum {
	/*
	 * Bounds one disk's reports while the owner thread is busy. A trace is a hint, so it may lack some
	 * reads.
	 */
	TRACE_REPORTS_MAX = 1024
};

struct trace_report {
	struct link link;
	struct attachment *attachment;
	uint64_t offset, len;
};

static void trace_read(struct attachment *attachment, uint64_t offset, uint64_t len)
{
	struct trace *trace = attachment->volume ? &attachment->volume->trace : NULL;
	bool is_open = trace && trace_is_open(trace);

	if (is_open)
		trace_add(trace, offset, len, loop_now_ns(attachment->io->loop));
	else if (!attachment->has_no_trace)
		SHARED_STORE(attachment->has_no_trace, true);
}

/* The attachment still exists, because closing it waits for its reports. */
void serve_trace_reported(struct link *report_link)
{
	struct trace_report *report = container_of(report_link, struct trace_report, link);

	trace_read(report->attachment, report->offset, report->len);
	report->attachment->trace_reports--;
	free(report);
}

void serve_trace(const struct request *request)
{
	struct attachment *attachment = request->attachment;
	const struct vhost_io *guest = request->guest;
	struct trace_report *report;

	if (SHARED_LOAD(attachment->has_no_trace) || request->run.bytes >= TRACED_RUN_BYTES_MAX)
		return;
	if (loop_allows_this_thread(attachment->io->loop)) {
		trace_read(attachment, guest->offset_bytes, guest->len_bytes);
	} else if (attachment->trace_reports < TRACE_REPORTS_MAX) {
		report = NEW(struct trace_report);
		*report = (struct trace_report){ { 0 }, attachment, guest->offset_bytes, guest->len_bytes };
		attachment->trace_reports++;
		mailbox_send(&request_thread(request)->trace_reports, &report->link);
	}
}

static void show_layer(struct attachment *attachment)
{
	if (*attachment_layer(attachment))
		layer_show(*attachment_layer(attachment), &attachment->viewer);
}

static void reply(struct request *request, int res)
{
	show_layer(request->attachment);
	request->attachment->io->requests--;
	request->result = res;
	link_remove(&request->link);
	mailbox_send(&request_thread(request)->replies, &request->link);
}

static void read_done(struct read *read, int res)
{
	reply(container_of(read, struct request, read), res);
}

static void write_done(struct write *write, int res)
{
	reply(container_of(write, struct request, write), res);
}

static void start_read(struct request *request)
{
	struct attachment *attachment = request->attachment;
	const struct read_stats *stats = &attachment->io->layers->read_stats;
	const struct vhost_io *guest = request->guest;
	uint64_t misses = stats->misses, offset = guest->offset_bytes;
	struct run run = request->run;
	bool has_missed;

	show_layer(attachment);
	serve_trace(request);
	request->read = attachment_read_of(attachment, guest->offset_bytes, guest->len_bytes);
	request->read.to = iov_cursor_of(guest->iov, guest->iov_count);
	request->read.done = read_done;
	read_start(&request->read);
	has_missed = stats->misses != misses;
	if (has_missed)
		ahead_fetch_around(attachment, &run, offset);
	ahead_follow(attachment, &run, has_missed);
}

static void start_write(struct request *request)
{
	struct attachment *attachment = request->attachment;
	struct io *io = attachment->io;
	const struct vhost_io *guest = request->guest;
	bool is_flush = guest->kind == VHOST_IO_FLUSH;

	request->write = (struct write){
		.io = io,
		.volume = attachment->volume,
		.offset = guest->offset_bytes,
		.len = is_flush ? 0 : guest->len_bytes,
		.from = iov_cursor_of(guest->kind == VHOST_IO_WRITE ? guest->iov : NULL, guest->iov_count),
		.staged = request->staged,
		.durable = is_flush || guest->write_through,
		.alone = io->requests == 1 && loop_now_ns(io->loop) > io->shared_until_ns,
		.room_clock = &attachment->log_wait,
		.done = write_done,
	};
	write_start(&request->write);
}

void serve_observe(struct attachment *attachment)
{
	struct io *io = attachment->io;

	if (io->last_served != attachment) {
		io->shared_until_ns = io->last_served ? loop_now_ns(io->loop) + SHARED_NS : 0;
		io->last_served = attachment;
	}
}

void serve_start(struct link *request_link)
{
	struct request *request = container_of(request_link, struct request, link);
	struct attachment *attachment = request->attachment;
	struct io *io = attachment->io;

	ASSERT_ON_LOOP(io->loop);
	/* The request stays marked as in flight, so the next daemon will carry it out. */
	if (io->is_stopping) {
		list_push(&io->parked, &request->link);
		return;
	}
	if (attachment->standby) {
		list_push(&attachment->parked, &request->link);
		waitq_wake(&attachment->changed);
		return;
	}
	request->is_aborted = false;
	list_push(&attachment->requests, &request->link);
	io->requests++;
	serve_observe(attachment);
	if (request->guest->kind == VHOST_IO_READ)
		start_read(request);
	else if (attachment->volume)
		start_write(request);
	else
		reply(request, request->guest->kind == VHOST_IO_FLUSH ? 0 : -EROFS);
}

void serve_cancel_parked(struct attachment *attachment)
{
	struct request *request;

	while ((request = list_pop(&attachment->parked, struct request, link))) {
		request->read = (struct read){ 0 };
		request->result = -ECANCELED;
		mailbox_send(&request_thread(request)->replies, &request->link);
	}
}

void serve_abort(struct attachment *attachment)
{
	SHARED_STORE(attachment->throttle.is_aborted, true);
	ahead_abort(&attachment->ahead);
	serve_cancel_parked(attachment);
	list_each(request, &attachment->requests, struct request, link) {
		if (request->is_aborted)
			continue;
		request->is_aborted = true;
		if (request->guest->kind == VHOST_IO_READ)
			read_abort(&request->read);
		else
			write_abort(&request->write);
	}
}
