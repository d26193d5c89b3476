/*
 * Waiting on the log, and group commit: one sync runs at a time, and serves all who wait. A failed sync is
 * final, because a later one that succeeds proves nothing about the earlier writes. Once a segment is durable
 * its manifests are saved in RocksDB, which spares a restart from reading the segment.
 */
#include <stdio.h>
#include <string.h>

#include "base/check.h"
#include "base/diag.h"
#include "cache/log_state.h"

/* Bounds log_settle, which only speeds up the next start, in case writes keep coming. */
#define SETTLE_TRIES 8
/* One sync may cover thousands of segments, and the manifests of each can be tens of KiB to copy. */
#define SAVES_PER_TURN 16
/*
 * This long after a sync, a log with nothing unsynced records that sync. Sooner would cost more header
 * blocks.
 */
#define IDLE_NS (250 * NS_PER_MS)
/* A filesystem's journal flushes once or twice after a single write, and then writes more. */
#define FLUSH_STREAK_MIN 4
/*
 * A sync starts unasked once this much (32 MiB) is unsynced. Some devices serve nothing else while they empty
 * their cache, and that takes a quarter of a second after a few hundred MiB.
 */
#define UNSYNCED_SEGMENTS_MAX 16

uint64_t log_lsn(const struct log *log)
{
	return log->lsn;
}

bool log_is_synced(const struct log *log, uint64_t lsn)
{
	return log->synced >= lsn && !log->failed;
}

void log_notify(struct log *log)
{
	loop_defer(log->loop, &log->notifier);
}

void log_watch_growth(struct log *log, struct task *task)
{
	log->on_growth = task;
}

static void await(struct log *log, struct list *waiters, struct log_waiter *waiter, uint64_t lsn)
{
	ASSERT_ON_LOOP(log->loop);
	waiter->lsn = lsn;
	list_push(waiters, &waiter->link);
	log_notify(log);
}

void log_await_written(struct log *log, struct log_waiter *waiter, uint64_t lsn)
{
	await(log, &log->written_waiters, waiter, lsn);
}

void log_await_synced(struct log *log, struct log_waiter *waiter, uint64_t lsn)
{
	if (waiter->alone && log->batches_since_flush) {
		log->flush_streak = log->batches_since_flush == 1 ? log->flush_streak + 1 : 0;
		log->batches_since_flush = 0;
	}
	await(log, &log->sync_waiters, waiter, lsn);
}

void log_await_room(struct log *log, struct log_waiter *waiter)
{
	await(log, &log->room_waiters, waiter, 0);
	if (log->on_growth)
		loop_defer(log->loop, log->on_growth);
}

void log_fail(struct log *log, const char *doing, int res)
{
	COVER("the log failed");
	log->failed = true;
	snprintf(log->problem, sizeof(log->problem),
		 "cannot %s the log: %s; writes fail until the device is repaired and blkd restarted", doing,
		 strerror(-res));
	diag_error("%s", log->problem);
	log_notify(log);
}

static void save_manifests(struct log *log, const struct log_segment *segment)
{
	if (segment->manifests.len)
		meta_put(log->meta, meta_key_of(META_LOG, segment->number, 0, 0), segment->manifests.data,
			 segment->manifests.len);
}

static bool has_segment_to_save(const struct log *log)
{
	return log->first_unsaved != log->newest &&
	       log->synced >= log_segment_start(log, log->first_unsaved) + log->space->segment_blocks;
}

static void save_synced_segments(struct log *log)
{
	for (int count = 0; count < SAVES_PER_TURN && has_segment_to_save(log); count++) {
		save_manifests(log, log->first_unsaved);
		buf_free(&log->first_unsaved->manifests);
		log->first_unsaved = list_next(&log->segments, log->first_unsaved, struct log_segment, link);
	}
	if (has_segment_to_save(log))
		timer_start(log->loop, &log->saver, 0);
}

static void saver_fire(struct timer *timer)
{
	save_synced_segments(container_of(timer, struct log, saver));
}

void log_wait_manifests_saved(struct log *log)
{
	/* The timer does not run for a segment that was synced while it was still the newest. */
	for (save_synced_segments(log); has_segment_to_save(log); save_synced_segments(log))
		fiber_yield();
}

static void sync_done(struct disk_op *op, int res)
{
	struct log *log = container_of(op, struct log, sync_op);

	ASSERT(log->syncing_to && log->synced <= log->syncing_to && log->syncing_to <= log->written);
	if (res < 0) {
		log_fail(log, "sync", res);
	} else if (!log->failed) {
		log->synced = log->syncing_to;
		save_synced_segments(log);
		if (!timer_is_running(&log->idle))
			timer_start(log->loop, &log->idle, IDLE_NS);
	}
	log->syncing_to = 0;
	log_notify(log);
}

/*
 * A guest that flushes after each write, as a database does with its journal, will probably do so again. Its
 * sync then starts as soon as the write has ended, and runs while the guest hears of that and sends the
 * flush. The flush still waits until the log is synced, so a wrong guess costs only one needless sync.
 */
static bool expects_flush(const struct log *log)
{
	return (log->flush_streak >= FLUSH_STREAK_MIN || ONE_TIME_IN(64)) && log->batches_since_flush == 1 &&
	       log->synced < log->lsn;
}

static bool is_sync_due(const struct log *log)
{
	const struct log_waiter *first = list_first(&log->sync_waiters, struct log_waiter, link);

	/* Not before the first waiter's records are written, or the sync would not cover them. */
	if (first)
		return first->lsn <= log->written;
	if (log->lsn <= log->written && expects_flush(log)) {
		COVER("a sync began before its flush came");
		return true;
	}
	return log->written - log->synced >= (uint64_t)UNSYNCED_SEGMENTS_MAX * log->space->segment_blocks;
}

static void sync_if_wanted(struct log *log)
{
	const struct log_waiter *first = list_first(&log->sync_waiters, struct log_waiter, link);

	if (log->syncing_to || log->failed || !is_sync_due(log))
		return;
	log->syncing_to = log->written;
	log->newest->syncs++;
	log->sync_op = (struct disk_op){ .verb = DISK_SYNC,
					 .awaited = first ? first->alone : expects_flush(log),
					 .done = sync_done };
	if (PLANTED("skipped sync"))
		sync_done(&log->sync_op, 0);
	else
		disk_submit(log->disk, &log->sync_op);
}

/*
 * Appends empty batches that say how far the log is synced. Without them, damage to the last real batch would
 * look like a torn write. There are two, because the same damage may destroy one of them.
 */
static void record_sync(struct log *log)
{
	log_append_empty(log);
	log_append_empty(log);
}

static void idle_fire(struct timer *timer)
{
	struct log *log = container_of(timer, struct log, idle);

	if (log->failed || log->synced < log->lsn || log->recorded_synced >= log->lsn ||
	    !log_has_room(log, LOG_CONTROL))
		return;
	if (log->synced == log->end)
		save_manifests(log, log->newest);
	record_sync(log);
}

static void release_waiters(struct log *log, struct list *waiters, uint64_t reached)
{
	struct list ready = { 0 };
	struct log_waiter *waiter;

	list_each(each, waiters, struct log_waiter, link) {
		if (each->lsn > reached && !log->failed)
			continue;
		link_remove(&each->link);
		list_push(&ready, &each->link);
	}
	while ((waiter = list_pop(&ready, struct log_waiter, link)))
		waiter->done(waiter, log->failed ? -EIO : 0);
}

/* Calls each waiter at most once. A waiter that wants more room queues again, behind the others. */
static void admit_waiters(struct log *log)
{
	struct list pending = { 0 };

	list_splice(&pending, &log->room_waiters);
	while (!list_is_empty(&pending) && (log->failed || log_has_room(log, LOG_GUEST))) {
		struct log_waiter *waiter = list_pop(&pending, struct log_waiter, link);

		waiter->done(waiter, log->failed ? -EIO : 0);
	}
	list_splice(&pending, &log->room_waiters);
	list_splice(&log->room_waiters, &pending);
}

static void notifier_run(struct task *task)
{
	struct log *log = container_of(task, struct log, notifier);

	if (!log->started)
		return;
	release_waiters(log, &log->written_waiters, log->written);
	release_waiters(log, &log->sync_waiters, log->synced);
	waitq_wake(&log->changed);
	admit_waiters(log);
	sync_if_wanted(log);
	log_reclaim_if_due(log);
}

DEFINE_LATCHED(latched_waiter, struct log_waiter);

static int sync_to(struct log *log, uint64_t lsn)
{
	struct latched_waiter call = { .op.done = latched_waiter_done };

	ASSERT_ON_FIBER();
	if (log_is_synced(log, lsn))
		return 0;
	log_await_synced(log, &call.op, lsn);
	return latch_wait(&call.latch);
}

int log_sync(struct log *log, struct err *err)
{
	return sync_to(log, log->lsn) < 0 ? err_set(err, -EIO, "%s", log->problem) : 0;
}

/* Writes that were under way may still come in, so it can take a few tries to sync and record them all. */
void log_settle(struct log *log)
{
	for (int tries = 0; tries < SETTLE_TRIES && sync_to(log, log->end) == 0; tries++) {
		log_wait_manifests_saved(log);
		if (log->synced < log->end)
			continue;
		save_manifests(log, log->newest);
		if (log->recorded_synced >= log->lsn || !log_can_move(log))
			return;
		record_sync(log);
	}
}

void log_sync_init(struct log *log)
{
	log->notifier.run = notifier_run;
	log->idle.fire = idle_fire;
	log->saver.fire = saver_fire;
}
