/*
 * A block enters the volume's active layer as soon as it is appended, so memory and the log agree on whether
 * it came before or after a freeze. The write completes when its batch has been written, which happens in log
 * order.
 */
#include "blkd/io/write.h"

#include "base/check.h"
#include "blkd/io/admission.h"

/* Half of the burst that admission allows, so that a slowed volume is asked again before it falls behind. */
#define REFUSED_RETRY_NS (5 * NS_PER_MS)
/* A slice holds other disks up for about as long as 16 small writes would. */
#define SLICE_BYTES (64 * KIB)

static void write_step(struct write *write);

static void append_some(struct write *write, uint64_t until_len)
{
	struct volume *volume = write->volume;
	struct layers *layers = write->io->layers;
	struct log *log = write->io->log;
	struct layer *active = volume->active;

	if (!write->from.iov) {
		layer_apply(layers, active,
			    log_append_zero(log, active->stream, write->offset / SECTOR_BYTES,
					    write->len / SECTOR_BYTES));
		write->done_len = write->len;
	} else {
		uint64_t seq = log_next_seq(log);

		do {
			uint64_t at = write->offset + write->done_len;
			uint64_t len = MIN(write->len - write->done_len, BLOCK_BYTES - at % BLOCK_BYTES);
			uint8_t sectors = sector_mask(at % BLOCK_BYTES / SECTOR_BYTES, len / SECTOR_BYTES);

			layer_apply(layers, active,
				    write->staged
					    ? log_append_staged(log, active->stream, seq, at / BLOCK_BYTES,
								write->staged, write->done_len / BLOCK_BYTES)
					    : log_append_block(log, active->stream, seq, at / BLOCK_BYTES,
							       sectors, &write->from, write->done_len));
			write->done_len += len;
		} while (write->done_len < until_len && log_has_room(log, LOG_GUEST));
	}
	volume->lsn = log_lsn(log);
	volume_changed(volume);
}

static void set_waiting_for_room(struct write *write, bool waits)
{
	if (write->room_clock && waits != write->waits_for_room)
		(waits ? wait_clock_enter : wait_clock_leave)(write->room_clock,
							      loop_now_ns(write->io->loop));
	write->waits_for_room = waits;
}

static void retry_later(struct write *write)
{
	struct io *io = write->io;

	COVER("a write waited for its share of the log");
	set_waiting_for_room(write, true);
	list_push(&io->refused_writes, &write->waiter.link);
	if (!timer_is_running(&io->refused_retry))
		timer_start(io->loop, &io->refused_retry, REFUSED_RETRY_NS);
}

static void refused_retry_fire(struct timer *timer)
{
	struct io *io = container_of(timer, struct io, refused_retry);
	struct list pending = { 0 };
	struct write *write;

	pressure_check(io->pressure);
	list_splice(&pending, &io->refused_writes);
	while ((write = list_pop(&pending, struct write, waiter.link)))
		write_step(write);
}

/*
 * Appending a MiB takes as long as hundreds of reads. So while other disks are busy, a large write appends
 * only one slice in each turn of the loop. A staged write has been copied already, and is quick.
 */
static bool is_sliced(const struct write *write)
{
	const struct io *io = write->io;

	return write->from.iov && !write->staged && write->len > SLICE_BYTES &&
	       loop_now_ns(io->loop) < io->shared_until_ns;
}

static void await_slice(struct write *write)
{
	struct io *io = write->io;

	list_push(&io->sliced_writes, &write->waiter.link);
	if (!timer_is_running(&io->next_slice))
		timer_start(io->loop, &io->next_slice, 0);
}

/*
 * Gives one slice to the oldest write of each volume. The writes are put back in order, so it stays the
 * oldest.
 */
static void next_slice_fire(struct timer *timer)
{
	struct io *io = container_of(timer, struct io, next_slice);
	struct list pending = { 0 };
	struct write *write;

	io->slice_turns++;
	list_splice(&pending, &io->sliced_writes);
	while ((write = list_pop(&pending, struct write, waiter.link))) {
		write->has_slice = write->volume->slice_turn != io->slice_turns;
		write->volume->slice_turn = io->slice_turns;
		write_step(write);
	}
}

static void write_append(struct write *write)
{
	struct volume *volume = write->volume;
	struct log *log = write->io->log;

	while (write->done_len < write->len) {
		uint64_t until_len =
			is_sliced(write) ? MIN(write->done_len + SLICE_BYTES, write->len) : write->len;
		if (is_sliced(write) && !write->has_slice) {
			await_slice(write);
			return;
		}
		if (!log_has_room(log, LOG_GUEST)) {
			set_waiting_for_room(write, true);
			log_await_room(log, &write->waiter);
			return;
		}
		if (!admission_allows(write->io, volume, write->from.iov ? until_len - write->done_len : 0)) {
			retry_later(write);
			return;
		}
		append_some(write, until_len);
		write->has_slice = false;
	}
	write->stage = WRITE_LANDING;
	if (!write->durable)
		log_await_written(log, &write->waiter, write->awaited_lsn ? write->awaited_lsn : volume->lsn);
	else
		log_await_synced(log, &write->waiter, volume->lsn);
}

static void stored(struct store_flush *flush, int res)
{
	struct write *write = container_of(flush, struct write, flush);

	write->done(write, res);
}

static void write_landed(struct write *write)
{
	struct volume *volume = write->volume;

	ASSERT(write->done_len == write->len);
	if (!write->durable || volume->head.attrs.settings.durability != DURABILITY_STORE ||
	    !volume_is_dirty(volume)) {
		write->done(write, 0);
		return;
	}
	write->stage = WRITE_STORING;
	write->flush.done = stored;
	volume_flush_to_store(volume, &write->flush);
}

static void write_step(struct write *write)
{
	const struct volume *volume = write->volume;

	set_waiting_for_room(write, false);
	if (volume_is_fenced(volume) || !volume->active)
		write->done(write, -ESTALE);
	else if (write->stage == WRITE_APPENDING)
		write_append(write); /* -> LANDING */
	else
		write_landed(write); /* -> STORING, or done */
}

static void log_answered(struct log_waiter *waiter, int res)
{
	struct write *write = container_of(waiter, struct write, waiter);

	set_waiting_for_room(write, false);
	if (res < 0)
		write->done(write, res);
	else
		write_step(write);
}

void write_start(struct write *write)
{
	write->waiter.done = log_answered;
	write->waiter.alone = write->alone;
	write_step(write);
}

void write_abort(struct write *write)
{
	set_waiting_for_room(write, false);
	link_remove(&write->waiter.link);
	link_remove(&write->flush.link);
	write->done(write, -ECANCELED);
}

DEFINE_LATCHED(latched_write, struct write);

int write_and_wait(struct io *io, struct volume *volume, uint64_t offset, const void *data, size_t len,
		   uint64_t awaited_lsn, struct err *err)
{
	struct iovec iov = { .iov_base = (void *)data, .iov_len = len };
	struct latched_write call = { .op = { io, volume, offset, len, iov_cursor_of(data ? &iov : NULL, 1),
					      .awaited_lsn = awaited_lsn, .done = latched_write_done } };
	int rc;

	write_start(&call.op);
	rc = latch_wait_until_deadline(&call.latch, "room in the log", err);
	if (!call.latch.open) {
		write_abort(&call.op);
		return rc;
	}
	return rc < 0 ? err_set(err, -EIO, "%s", log_usage(io->log).problem) : 0;
}

void writes_init(struct io *io)
{
	io->refused_retry.fire = refused_retry_fire;
	io->next_slice.fire = next_slice_fire;
}
