/*
 * Fibers let the control path (commits, commands, the collector) read top to bottom. They all run on
 * their loop's thread and switch only inside the calls marked "waits", so they need no locks, but
 * whatever others can change must be looked at again after each wait. The data path uses callbacks.
 */
#pragma once

#include "base/err.h"
#include "base/loop.h"

/* Lets a command's caller give up. Fibers of fiber_each share their parent's. */
struct deadline {
	uint64_t at_ns; /* on the loop's clock; 0 for none */
	bool cancelled;
	bool tries_once; /* a request to the store is not retried, because the caller does that itself */
};

/* Fibers that wait for something to change; zero is empty. */
struct waitq {
	struct list fibers;
};

/* Runs body(arg) soon, with endless patience. */
void fiber_start(struct loop *loop, void (*body)(void *arg), void *arg);
/* For a thread that ran fibers and is about to end. */
void fiber_free_spares(void);

/* For the start of a call that waits only now and then, so that a callback that uses it fails every time. */
#define ASSERT_ON_FIBER() ASSERT(fiber_is_running())
bool fiber_is_running(void);

struct loop *fiber_loop(void);
/* Identifies the calling fiber's present run, which ends when it next waits. It is never 0. */
uint64_t fiber_run_id(void);
/* NULL is endless. Returns the one that was set before. */
struct deadline *fiber_set_deadline(struct deadline *deadline);
struct deadline *fiber_deadline(void);
/* 0, or -ECANCELED or -ETIMEDOUT with a sentence that names what was being waited for. */
int fiber_check_deadline(const char *waiting_for, struct err *err);

/*
 * In whose name the fiber takes turns with others; see base/fair.h. A fiber starts as its own owner, and
 * those of fiber_each have their parent's. Outside a fiber it is NULL.
 */
const void *fiber_owner(void);
void fiber_set_owner(const void *owner);

/* Waits for the next waitq_wake. */
void fiber_wait(struct waitq *queue);
/* Waits likewise, but for at most max_ns. */
void fiber_wait_for(struct waitq *queue, uint64_t max_ns);
/* Waits likewise, unless patience has run out; it may return 0 early, so call it in a loop. */
int fiber_wait_until_deadline(struct waitq *queue, const char *waiting_for, struct err *err);
/* From a fiber or a callback. The woken fibers run later. */
void waitq_wake(struct waitq *queue);

/* Waits. */
void fiber_sleep(uint64_t ns);
/* Waits until guests' queues have had a turn. Long loops call it. */
void fiber_yield(void);
/* Waits while run(arg) runs on a worker thread. */
void fiber_offload(enum work_lane lane, void (*run)(void *arg), void *arg);
/* Waits while run(arg) runs on a new fiber of another thread's loop. */
void fiber_offload_to_loop(struct loop *loop, void (*run)(void *arg), void *arg);

/*
 * Waits while step runs for each index below count, on up to width fibers. After a failure no further
 * index starts, and the first failure is returned. It may wait between steps even if they never do.
 */
int fiber_each(size_t count, size_t width, int (*step)(void *arg, size_t index, struct err *err), void *arg,
	       struct err *err);

/*
 * A latch is the bridge from a callback to a fiber: the fiber starts an operation and waits at the latch, and
 * the operation's callback opens it with a result. A zeroed latch is closed.
 */
struct latch {
	struct waitq queue;
	bool open;
	int result;
};

void latch_open(struct latch *latch, int result);
/* Waits until the latch is open, and returns its result. */
int latch_wait(struct latch *latch);
/*
 * Like latch_wait, but gives up with the error of fiber_check_deadline. The latch is then still closed, and
 * the caller must cancel the operation before the latch goes out of scope.
 */
int latch_wait_until_deadline(struct latch *latch, const char *waiting_for, struct err *err);

/*
 * For an operation whose callback is done(op_type *op, int res): defines struct `name`, which pairs the
 * operation with a latch, and the callback `name`_done, which opens that latch. See cache/disk_call.c.
 */
#define DEFINE_LATCHED(name, op_type)                                       \
	struct name {                                                       \
		op_type op;                                                 \
		struct latch latch;                                         \
	};                                                                  \
	static void name##_done(op_type *op, int res)                       \
	{                                                                   \
		latch_open(&container_of(op, struct name, op)->latch, res); \
	}                                                                   \
	struct name /* takes the caller's semicolon */
