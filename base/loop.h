/*
 * The event loop, as the logic sees it: ordering, time, randomness and offloaded work. loop.c is the real
 * loop, and the simulator links a seeded fake in its place. Code that owns descriptors also needs poll.h.
 *
 * A loop belongs to the thread that runs it, and other threads may only call loop_post. A "turn" is one pass
 * over all that is ready. Callers embed the structs below, zero them, set the callbacks, and keep them alive
 * while they are pending.
 */
#pragma once

#include "base/check.h"
#include "base/list.h"

struct loop;

/*
 * Catches a call from the wrong thread. An object that is used without locks remembers its loop, and its main
 * entry points begin with ASSERT_ON_LOOP(object->loop). The check costs one comparison, so the data path may
 * use it. Any thread passes before the loop's first turn and after loop_run has returned, so that one thread
 * can set up or free what another runs.
 */
#define ASSERT_ON_LOOP(loop) ASSERT(loop_allows_this_thread(loop))
/* Any thread may ask. */
bool loop_allows_this_thread(const struct loop *loop);

struct task {
	void (*run)(struct task *task);
	struct link link;
};

/*
 * Runs the task once, after the current callback and after this turn's polling. That makes a task the way to
 * finish a batch that several callbacks add to. Does nothing if the task is already pending.
 */
void loop_defer(struct loop *loop, struct task *task);

/* Cancels a task that was deferred. A posted task cannot be cancelled. */
static inline void task_cancel(struct task *task)
{
	link_remove(&task->link);
}

/* Like loop_defer, but any thread may call it. The task must not be pending. */
void loop_post(struct loop *loop, struct task *task);

struct timer {
	void (*fire)(struct timer *timer);
	uint64_t due_ns;
	size_t place; /* in the loop's heap, from 1; 0 while stopped */
};

/* Starts or restarts a one-shot timer. */
void timer_start(struct loop *loop, struct timer *timer, uint64_t delay_ns);
void timer_stop(struct loop *loop, struct timer *timer);

static inline bool timer_is_running(const struct timer *timer)
{
	return timer->place != 0;
}

/* Each lane has worker threads of its own, so that one kind of work cannot hold up another. */
enum work_lane {
	WORK_URGENT,	  /* computation that a guest or a command is waiting for */
	WORK_BACKGROUND,  /* computation that yields the CPU to guests */
	WORK_BLOCKING,	  /* system calls that sleep */
	WORK_SERIAL,	  /* one at a time, in order */
	WORK_CLEANUP,	  /* slow releases that must not take a thread from the others */
	WORK_WRITEBACK,	  /* sends pages to the device one range at a time, since it sleeps while that is busy
			   */
	WORK_MAINTENANCE, /* as WORK_BACKGROUND, for work that must not hold up checkpoints either */
	WORK_LANES,
};

struct work {
	void (*run)(struct work *work);	 /* on a worker thread */
	void (*done)(struct work *work); /* then on the loop */
	struct task task;
};

void loop_offload(struct loop *loop, struct work *work, enum work_lane lane);

/* The monotonic clock as it was read at the start of this turn. It is never 0. */
uint64_t loop_now_ns(const struct loop *loop);
/* The same clock, read at this moment. It takes some tens of nanoseconds. */
uint64_t loop_clock_ns(const struct loop *loop);
/* The time since 1970. It jumps when the system's clock is set. */
uint64_t loop_wall_ns(const struct loop *loop);
/* Fills out with random bytes that are good enough for cryptographic keys. */
void loop_random(struct loop *loop, void *out, size_t len);

static inline uint64_t loop_random_u64(struct loop *loop)
{
	uint64_t value;

	loop_random(loop, &value, sizeof(value));
	return value;
}
