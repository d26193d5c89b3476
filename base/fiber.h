/*
 * Fibers are coroutines. They let the control path (commits, commands, the collector) read from top to
 * bottom, while the data path uses callbacks.
 *
 * A fiber runs on its loop's thread, and is suspended only inside calls whose comments say that they wait. So
 * fibers need no locks, but after each wait a fiber must look again at anything that others can change. Wait
 * queues and latches belong to one thread, like the fibers that wait on them.
 */
#pragma once

#include "base/err.h"
#include "base/loop.h"

/* Says when a fiber should stop waiting: at a point in time, or when its caller cancels it. */
struct deadline {
	uint64_t at_ns; /* on the loop's clock; 0 for none */
	bool cancelled;
	bool tries_once; /* a request to the store is not retried, because the caller does that itself */
};

/* A queue of fibers that wait for something to change. A zeroed queue is empty. */
struct waitq {
	struct list fibers;
};

/* Runs body(arg) on a new fiber, after the current callback. The fiber starts with no deadline. */
void fiber_start(struct loop *loop, void (*body)(void *arg), void *arg);
/* Frees the stacks that this thread kept for reuse. Call it before the thread ends. */
void fiber_free_spares(void);

/* Begins a call that waits only now and then, so that using it from a callback fails every time. */
#define ASSERT_ON_FIBER() ASSERT(fiber_is_running())
bool fiber_is_running(void);

struct loop *fiber_loop(void);
/* Identifies the calling fiber's present run, which ends when it next waits. It is never 0. */
uint64_t fiber_run_id(void);
/* Sets the calling fiber's deadline, or none for NULL, and returns the previous deadline. */
struct deadline *fiber_set_deadline(struct deadline *deadline);
struct deadline *fiber_deadline(void);
/* Returns 0 while there is time left, and then -ECANCELED or -ETIMEDOUT. The message names waiting_for. */
int fiber_check_deadline(const char *waiting_for, struct err *err);

/*
 * The owner is the address under which the fiber queues for shared slots; see base/fair.h. A fiber starts as
 * its own owner. Outside a fiber, fiber_owner returns NULL.
 */
const void *fiber_owner(void);
void fiber_set_owner(const void *owner);

/*
 * A background fiber does work that can wait for everything else, such as collection. Its requests to the
 * store queue last, and what it offloads to WORK_BACKGROUND goes to WORK_MAINTENANCE. So it must hold nothing
 * that guests wait for. A fiber starts in the foreground. fiber_set_background returns the previous setting.
 */
bool fiber_is_background(void);
bool fiber_set_background(bool is_background);

/* Waits for the next waitq_wake. */
void fiber_wait(struct waitq *queue);
/* Like fiber_wait, but waits for at most max_ns. */
void fiber_wait_for(struct waitq *queue, uint64_t max_ns);
/* Like fiber_wait, but fails as fiber_check_deadline does. It may return 0 early, so call it in a loop. */
int fiber_wait_until_deadline(struct waitq *queue, const char *waiting_for, struct err *err);
/* Wakes every fiber in the queue. They run later, so a fiber or a callback may call this. */
void waitq_wake(struct waitq *queue);

/* Waits for ns. */
void fiber_sleep(uint64_t ns);
/* Waits for the loop's next turn, so that guests are served meanwhile. Long computations call it. */
void fiber_yield(void);
/* Waits while run(arg) runs on a worker thread. */
void fiber_offload(enum work_lane lane, void (*run)(void *arg), void *arg);
/* Waits while run(arg) runs on a new fiber of another thread's loop. */
void fiber_offload_to_loop(struct loop *loop, void (*run)(void *arg), void *arg);

/*
 * A parallel loop: calls step for each index below count, on up to width fibers, and waits for them all. The
 * fibers share the caller's deadline, owner and background setting. After a failure no further step starts,
 * and the first failure is returned. It may wait between steps even if the steps never do.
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
	static void name##_done(typeof(op_type) *op, int res)               \
	{                                                                   \
		latch_open(&container_of(op, struct name, op)->latch, res); \
	}                                                                   \
	struct name /* takes the caller's semicolon */
