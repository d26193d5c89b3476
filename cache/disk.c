/*
 * The real disk. It picks the cheapest way for each op that does not block the loop's thread. Through the
 * page cache, a few small writes in each turn are "inline": plain pwrite calls, which beat io_uring there.
 * Other writes, reads that miss the page cache, and all O_DIRECT transfers go to the engine, or to a worker
 * where the engine would block. A sync always runs on a worker.
 */
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fiber.h"
#include "base/file.h"
#include "base/mem.h"
#include "base/poll.h"
#include "base/units.h"
#include "cache/disk_file.h"
#include "cache/engine.h"
#include "cache/peek.h"
#include "cache/unsynced.h"

/*
 * Transfers start a few at a time, so that the device works while the next are prepared. They finish in
 * larger groups, which share a turn and an interrupt of the guest.
 */
#define STARTS_AT_ONCE 4
#define REAPS_PER_TURN 32
/*
 * The loop polls for completions, for POLL_NS after a start, to save the time of waking up. With more ops
 * than this under way it does not, because the device stays busy while the loop wakes. Through the page
 * cache, the kernel's workers may need the core, so the limit is lower.
 */
#define POLLED_DIRECT_OPS_MAX 32
#define POLLED_OPS_MAX 8
#define POLL_NS (300 * NS_PER_US)
/*
 * An inline write saves a hand-off but holds up every guest, so the limit is lower if no guest waits for it.
 */
#define INLINE_WRITE_MAX_BYTES (256 * KIB)
#define UNHURRIED_INLINE_MAX_BYTES (16 * KIB)
/* The page cache takes this much in about a millisecond. */
#define INLINE_TURN_MAX_BYTES MIB
/* The kernel throttled a write that took this long. It will probably do so again, so inline writes pause. */
#define INLINE_WRITE_SLOW_NS (10 * NS_PER_MS)
#define INLINE_PAUSE_NS (250 * NS_PER_MS)
/* A quick device syncs within this time, and a loop that has stayed awake answers the guest sooner. */
#define SYNC_POLL_NS (500 * NS_PER_US)

struct disk {
	struct loop *loop;
	int fd;
	bool direct, spares_loop;
	uint64_t size_bytes;
	struct engine *engine;
	struct list backlog;	     /* ops that wait for room in the engine */
	struct list held;	     /* ops that the engine has, listed so that a leak check can reach them */
	unsigned unstarted, running; /* ops submitted since the engine's last start, and ops that it has */
	unsigned offloaded;	     /* ops that workers have */
	unsigned large_writes;	     /* among those that the engine has */
	bool stopping;
	struct waitq drained;
	struct task starter;
	struct watch completions;
	struct poller poller, sync_poller;
	uint64_t poll_until_ns, sync_poll_until_ns;
	uint64_t inline_turn_ns, inline_bytes; /* the turn that last wrote inline, and how much */
	uint64_t inline_paused_until_ns;
	struct peek peek;
	struct unsynced unsynced;
};

/* Moves the op's bytes from `done` on, or some of them. After a short write, buffers go one at a time. */
static ssize_t transfer_some(const struct disk_op *op, size_t done)
{
	const struct iovec *buffer = op->iov;
	off_t offset = (off_t)(op->offset + done);

	if (op->verb == DISK_READ)
		return pread(op->disk->fd, (uint8_t *)op->data + done, op->len - done, offset);
	if (!buffer)
		return pwrite(op->disk->fd, (uint8_t *)op->data + done, op->len - done, offset);
	if (done == 0)
		return pwritev(op->disk->fd, op->iov, (int)op->iov_count, offset);
	for (; done >= buffer->iov_len; buffer++)
		done -= buffer->iov_len;
	return pwrite(op->disk->fd, (uint8_t *)buffer->iov_base + done, buffer->iov_len - done, offset);
}

static int transfer(const struct disk_op *op)
{
	for (size_t done = 0; done < op->len;) {
		ssize_t step = transfer_some(op, done);

		if (step == 0 || (step < 0 && errno != EINTR))
			return step < 0 ? -errno : -EIO;
		done += (size_t)MAX(step, 0);
	}
	return 0;
}

static void blocking_run(struct work *work)
{
	struct disk_op *op = container_of(work, struct disk_op, work);

	if (op->verb == DISK_SYNC)
		op->result = unsynced_sync(op->plan);
	else
		op->result = transfer(op);
}

static void complete(struct disk_op *op, int res)
{
	struct unsynced *unsynced = &op->disk->unsynced;

	if (op->verb == DISK_WRITE)
		unsynced_add_write(unsynced, op->offset, op->len);
	else if (op->verb == DISK_FILL)
		unsynced_add_fill(unsynced, op->len);
	else if (op->verb == DISK_SYNC)
		unsynced_end(unsynced, op->plan, res);
	op->done(op, res);
}

static void blocking_done(struct work *work)
{
	struct disk_op *op = container_of(work, struct disk_op, work);

	op->disk->offloaded--;
	waitq_wake(&op->disk->drained);
	complete(op, op->result);
}

static void offload(struct disk *disk, struct disk_op *op)
{
	disk->offloaded++;
	loop_offload(disk->loop, &op->work, WORK_BLOCKING);
}

static void inline_done(struct task *task)
{
	struct disk_op *op = container_of(task, struct disk_op, work.task);

	complete(op, op->result);
}

/* It lasts longer than the loop polls. Through the page cache, it holds the file's lock for all that time. */
static bool is_large_write(const struct disk_op *op)
{
	return op->verb != DISK_READ && op->len > INLINE_WRITE_MAX_BYTES;
}

static bool may_write_inline(struct disk *disk, const struct disk_op *op)
{
	uint64_t turn_ns = loop_now_ns(disk->loop);

	if (disk->inline_turn_ns != turn_ns) {
		disk->inline_turn_ns = turn_ns;
		disk->inline_bytes = 0;
	}
	return op->len <= (op->unhurried || disk->spares_loop ? UNHURRIED_INLINE_MAX_BYTES
							      : INLINE_WRITE_MAX_BYTES) &&
	       disk->inline_bytes + op->len <= INLINE_TURN_MAX_BYTES &&
	       turn_ns >= disk->inline_paused_until_ns && !disk->large_writes;
}

static void write_inline(struct disk *disk, struct disk_op *op)
{
	uint64_t start_ns = clock_now_ns(), end_ns;

	op->result = transfer(op);
	end_ns = clock_now_ns();
	if (end_ns - start_ns > INLINE_WRITE_SLOW_NS)
		disk->inline_paused_until_ns = end_ns + INLINE_PAUSE_NS;
	disk->inline_bytes += op->len;
	op->work.task.run = inline_done;
	loop_defer(disk->loop, &op->work.task);
}

static void engine_start(struct task *task)
{
	struct disk *disk = container_of(task, struct disk, starter);

	task_cancel(task);
	disk->unstarted = 0;
	for (; disk->running < ENGINE_DEPTH && !disk->stopping && !list_is_empty(&disk->backlog);
	     disk->running++) {
		struct disk_op *op = list_pop(&disk->backlog, struct disk_op, work.task.link);

		list_push(&disk->held, &op->work.task.link);
		disk->large_writes += is_large_write(op);
		disk->engine->queue(disk->engine, op);
	}
	if (!disk->engine->start(disk->engine))
		loop_defer(disk->loop, task);
	if (disk->spares_loop || (disk->large_writes && !disk->direct))
		return;
	disk->poll_until_ns = loop_now_ns(disk->loop) + POLL_NS;
	poller_start(disk->loop, &disk->poller);
}

static void engine_submit(struct disk *disk, struct disk_op *op)
{
	list_push(&disk->backlog, &op->work.task.link);
	if (++disk->unstarted >= STARTS_AT_ONCE)
		engine_start(&disk->starter);
	else
		loop_defer(disk->loop, &disk->starter);
}

/* Completes a few of the engine's finished ops. Returns whether there may be more. */
static bool engine_reap(struct disk *disk)
{
	for (unsigned count = 0; count < REAPS_PER_TURN; count++) {
		struct disk_op *op = disk->engine->reap(disk->engine);

		if (!op)
			return false;
		link_remove(&op->work.task.link);
		disk->running--;
		disk->large_writes -= is_large_write(op);
		waitq_wake(&disk->drained);
		if (!list_is_empty(&disk->backlog))
			loop_defer(disk->loop, &disk->starter);
		/* A worker repeats a short or refused transfer, which also yields the true errno. */
		if (op->result == (int)op->len)
			complete(op, 0);
		else
			offload(disk, op);
	}
	return true;
}

static void engine_ready(struct watch *watch, uint32_t events)
{
	struct disk *disk = container_of(watch, struct disk, completions);

	(void)events;
	poller_start(disk->loop, &disk->poller);
}

static void engine_poll(struct poller *poller)
{
	struct disk *disk = container_of(poller, struct disk, poller);

	if (!engine_reap(disk) &&
	    (disk->running == 0 || disk->running > (disk->direct ? POLLED_DIRECT_OPS_MAX : POLLED_OPS_MAX) ||
	     loop_now_ns(disk->loop) > disk->poll_until_ns))
		poller_stop(poller);
}

/*
 * io_uring would allocate the pages for a read through the page cache, and copy them, on the loop's thread.
 * For a segment that takes milliseconds.
 */
static bool is_bulk_read(const struct disk_op *op)
{
	return op->verb == DISK_READ && op->unhurried && op->len > INLINE_WRITE_MAX_BYTES;
}

/* Only keeps the loop awake. It yields, because the kernel may have put the sync's worker on the same core.
 */
static void sync_poll(struct poller *poller)
{
	struct disk *disk = container_of(poller, struct disk, sync_poller);

	if (disk->unsynced.syncs && loop_now_ns(disk->loop) < disk->sync_poll_until_ns)
		sched_yield();
	else
		poller_stop(poller);
}

static void sync_submit(struct disk *disk, struct disk_op *op)
{
	op->plan = unsynced_begin(&disk->unsynced);
	offload(disk, op);
	if (!op->awaited || disk->spares_loop)
		return;
	disk->sync_poll_until_ns = loop_now_ns(disk->loop) + SYNC_POLL_NS;
	disk->sync_poller.poll = sync_poll;
	poller_start(disk->loop, &disk->sync_poller);
}

void disk_submit(struct disk *disk, struct disk_op *op)
{
	ASSERT_ON_LOOP(disk->loop);
	op->disk = disk;
	op->work = (struct work){ .run = blocking_run, .done = blocking_done };
	if (disk->stopping) {
		list_push(&disk->backlog, &op->work.task.link);
	} else if (op->verb == DISK_SYNC) {
		sync_submit(disk, op);
	} else if (!disk->direct && op->verb != DISK_READ && may_write_inline(disk, op)) {
		write_inline(disk, op);
	} else if (!disk->direct && (!disk->engine->async_if_cached || is_bulk_read(op))) {
		offload(disk, op);
	} else {
		engine_submit(disk, op);
	}
}

void disk_stop(struct disk *disk)
{
	ASSERT_ON_FIBER();
	disk->stopping = true;
	while (disk->running || disk->offloaded)
		fiber_wait(&disk->drained);
}

const void *disk_peek(struct disk *disk, uint64_t offset)
{
	ASSERT_ON_LOOP(disk->loop);
	return disk->direct ? NULL : peek_block(&disk->peek, offset);
}

const void *disk_peek_hint(const struct disk *disk, uint64_t offset)
{
	return peek_hint(&disk->peek, offset);
}

bool disk_can_peek(const struct disk *disk)
{
	return !disk->direct;
}

/*
 * All that the page cache lacks is asked for before any is waited for, so that the device has a deep queue.
 */
void disk_read_blocking(const struct disk *disk, const struct disk_range *ranges, size_t count)
{
	VEC(const struct disk_range *) missed = { 0 };

	for (size_t i = 0; i < count; i++) {
		const struct disk_range *range = &ranges[i];

		if (preadv2(disk->fd, &(struct iovec){ range->data, range->len }, 1, (off_t)range->offset,
			    RWF_NOWAIT) == (ssize_t)range->len)
			continue;
		posix_fadvise(disk->fd, (off_t)range->offset, (off_t)range->len, POSIX_FADV_WILLNEED);
		vec_push(&missed, range);
	}
	for (size_t i = 0; i < missed.len; i++) {
		const struct disk_range *range = missed.items[i];

		if (pread(disk->fd, range->data, range->len, (off_t)range->offset) < 0)
			break;
	}
	free(missed.items);
}

struct writeback {
	struct work work;
	int fd;
	uint64_t offset;
	size_t len;
};

/* Without the flags that wait, sync_file_range leaves any write error for the next fdatasync to report. */
static void writeback_run(struct work *work)
{
	struct writeback *range = container_of(work, struct writeback, work);

	sync_file_range(range->fd, (off_t)range->offset, (off_t)range->len, SYNC_FILE_RANGE_WRITE);
}

static void writeback_done(struct work *work)
{
	free(container_of(work, struct writeback, work));
}

void disk_expect_sync(struct disk *disk, uint64_t offset, size_t len)
{
	struct writeback *range;

	if (disk->direct)
		return;
	range = NEW(struct writeback);
	*range =
		(struct writeback){ { .run = writeback_run, .done = writeback_done }, disk->fd, offset, len };
	loop_offload(disk->loop, &range->work, WORK_WRITEBACK);
}

static int engine_choose(struct disk *disk, enum disk_engine wanted, struct err *err)
{
	struct err refusal;

	if (wanted == DISK_ENGINE_URING)
		return engine_open_uring(disk->fd, &disk->engine, err);
	if (wanted == DISK_ENGINE_AUTO) {
		if (engine_open_uring(disk->fd, &disk->engine, &refusal) == 0)
			return 0;
		diag_info("%s; using libaio", refusal.text);
	}
	return engine_open_aio(disk->fd, &disk->engine, err);
}

/* Takes over fd. */
static struct disk *disk_new(struct loop *loop, int fd, bool direct)
{
	struct disk *disk = memset(mem_alloc_pages(sizeof(*disk)), 0, sizeof(*disk));

	disk->loop = loop;
	disk->fd = fd;
	disk->direct = direct;
	disk->starter.run = engine_start;
	disk->completions.ready = engine_ready;
	disk->poller.poll = engine_poll;
	return disk;
}

static int engine_attach(struct disk *disk, enum disk_engine wanted, struct err *err)
{
	int rc = engine_choose(disk, wanted, err);

	if (rc == 0 && watch_start(disk->loop, &disk->completions, disk->engine->ready_fd, EPOLLIN) < 0)
		return err_sys(err, "cannot watch the disk engine");
	return rc;
}

int disk_adopt(struct loop *loop, int fd, const struct disk_config *config, struct disk **out,
	       struct err *err)
{
	struct disk *disk = disk_new(loop, fd, config->direct);
	int rc = disk_file_prepare(fd, config, &disk->size_bytes, err);

	if (rc == 0)
		rc = engine_attach(disk, config->engine, err);
	if (rc < 0) {
		disk_close(disk);
		return rc;
	}
	disk->spares_loop = config->spares_loop;
	unsynced_open(&disk->unsynced, disk->fd, disk->size_bytes, !disk->direct);
	if (!disk->direct)
		peek_open(&disk->peek, disk->fd, disk->size_bytes);
	*out = disk;
	return 0;
}

int disk_open_handle(const struct disk *disk, struct loop *loop, struct disk **out, struct err *err)
{
	struct disk *handle = disk_new(loop, fcntl(disk->fd, F_DUPFD_CLOEXEC, 0), disk->direct);
	int rc = handle->fd < 0 ? err_sys(err, "cannot open the cache file again")
				: engine_attach(handle,
						disk->engine->kind == DISK_ENGINE_AIO ? DISK_ENGINE_AIO
										      : DISK_ENGINE_AUTO,
						err);

	if (rc < 0) {
		disk_close(handle);
		return rc;
	}
	handle->size_bytes = disk->size_bytes;
	peek_share(&handle->peek, &disk->peek);
	*out = handle;
	return 0;
}

int disk_check_fast_reads(const struct disk *disk, const char *path, struct err *err)
{
	if (disk->direct || disk->peek.method != PEEK_NEVER)
		return 0;
	return err_set(err, -EOPNOTSUPP,
		       "the filesystem of %s refuses RWF_NOWAIT, so reads from the page cache take the slow "
		       "path; put --data-dir on ext4 or XFS",
		       path);
}

int disk_check_overwrites(const struct disk *disk, const char *path, struct err *err)
{
	if (!disk_file_is_copied_on_write(disk->fd))
		return 0;
	return err_set(err, -EOPNOTSUPP,
		       "btrfs copies %s on write, so it fragments and its writes can run out of space; run "
		       "`blkctl drain`, and start with a new data directory, whose cache file will be NOCOW",
		       path);
}

int disk_open(struct loop *loop, const struct disk_config *config, struct disk **out, struct err *err)
{
	int fd = open(config->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	int rc =
		fd < 0 ? err_sys(err, "cannot open %s", config->path) : disk_file_lock(fd, config->path, err);
	struct err drawback;

	if (rc < 0) {
		cleanup_close(&fd);
		return rc;
	}
	rc = disk_adopt(loop, fd, config, out, err);
	if (rc == 0 && disk_check_fast_reads(*out, config->path, &drawback) < 0)
		diag_warn("%s", drawback.text);
	if (rc == 0 && disk_check_overwrites(*out, config->path, &drawback) < 0)
		diag_warn("%s", drawback.text);
	return rc;
}

void disk_close(struct disk *disk)
{
	if (!disk)
		return;
	peek_close(&disk->peek);
	unsynced_close(&disk->unsynced);
	watch_stop(disk->loop, &disk->completions);
	poller_stop(&disk->poller);
	poller_stop(&disk->sync_poller);
	task_cancel(&disk->starter);
	if (disk->engine)
		disk->engine->close(disk->engine);
	cleanup_close(&disk->fd);
	free(disk);
}

const char *disk_engine_name(const struct disk *disk)
{
	return disk->engine->name;
}

uint64_t disk_size_bytes(const struct disk *disk)
{
	return disk->size_bytes;
}

int disk_shrink(struct disk *disk, uint64_t size_bytes, struct err *err)
{
	if (ftruncate(disk->fd, (off_t)size_bytes) < 0)
		return err_sys(err, "cannot shrink the cache file");
	disk->size_bytes = size_bytes;
	return 0;
}
