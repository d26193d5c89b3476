/*
 * Each fiber has a stack of its own, which a task of the loop enters and a wait leaves. A finished fiber is
 * kept with its stack for reuse. Latches, offloaded calls and parallel loops are built on wait queues.
 */
#include "base/fiber.h"

#include "base/check.h"
#include "base/mem.h"
#include "base/stack.h"
#include "base/watchdog.h"

enum {
	/* A spare saves mapping a stack, but keeps the pages that it has touched. */
	SPARE_FIBERS_MAX = 64,
	/* Steps of parallel loops in one turn. More would cost fewer yields, but delay guests for longer. */
	STEPS_PER_TURN = 256
};
/* Cancelling only sets a flag and wakes nobody, so a wait with a deadline looks at the flag this often. */
#define DEADLINE_CHECK_NS (100 * NS_PER_MS)

struct fiber {
	struct loop *loop;
	struct stack *stack;
	void (*body)(void *arg); /* NULL once it has returned */
	void *arg;
	struct deadline *deadline;
	const void *owner;
	bool is_background;
	struct link waiting; /* in a waitq, or among the spares */
	struct task resume;
	struct timer alarm;
};

static __thread struct fiber *current;
static __thread uint64_t resumptions;
static __thread struct list spares;
static __thread size_t spare_count;

static void fiber_entry(void)
{
	struct fiber *fiber = current;

	stack_arrive(fiber->stack);
	for (;;) {
		ASSERT(fiber->body);
		fiber->body(fiber->arg);
		fiber->body = NULL;
		stack_leave(fiber->stack);
	}
}

static void fiber_resume(struct task *task)
{
	struct fiber *fiber = container_of(task, struct fiber, resume);

	ASSERT(!current);
	current = fiber;
	resumptions++;
	WATCHDOG_RECORD(fiber->body);
	stack_enter(fiber->stack);
	current = NULL;
	if (fiber->body)
		return;
	if (spare_count < SPARE_FIBERS_MAX) {
		list_push_front(&spares, &fiber->waiting);
		spare_count++;
	} else {
		stack_free(fiber->stack);
		free(fiber);
	}
}

static void fiber_wake(struct fiber *fiber)
{
	link_remove(&fiber->waiting);
	timer_stop(fiber->loop, &fiber->alarm);
	loop_defer(fiber->loop, &fiber->resume);
}

static void fiber_alarm(struct timer *timer)
{
	fiber_wake(container_of(timer, struct fiber, alarm));
}

void fiber_start(struct loop *loop, void (*body)(void *arg), void *arg)
{
	struct fiber *fiber = list_pop(&spares, struct fiber, waiting);

	if (fiber) {
		spare_count--;
	} else {
		fiber = NEW(struct fiber);
		fiber->stack = stack_new(fiber_entry);
		fiber->resume.run = fiber_resume;
		fiber->alarm.fire = fiber_alarm;
	}
	fiber->loop = loop;
	fiber->body = body;
	fiber->arg = arg;
	fiber->deadline = NULL;
	fiber->owner = fiber;
	fiber->is_background = false;
	loop_defer(loop, &fiber->resume);
}

void fiber_free_spares(void)
{
	for (struct fiber *fiber; (fiber = list_pop(&spares, struct fiber, waiting));) {
		stack_free(fiber->stack);
		free(fiber);
	}
	spare_count = 0;
}

uint64_t fiber_run_id(void)
{
	ASSERT_ON_FIBER();
	return resumptions;
}

bool fiber_is_running(void)
{
	return current != NULL;
}

struct loop *fiber_loop(void)
{
	ASSERT_ON_FIBER();
	return current->loop;
}

struct deadline *fiber_deadline(void)
{
	ASSERT_ON_FIBER();
	return current->deadline;
}

struct deadline *fiber_set_deadline(struct deadline *deadline)
{
	struct deadline *before = current->deadline;

	current->deadline = deadline;
	return before;
}

const void *fiber_owner(void)
{
	return current ? current->owner : NULL;
}

void fiber_set_owner(const void *owner)
{
	current->owner = owner;
}

bool fiber_is_background(void)
{
	return current && current->is_background;
}

bool fiber_set_background(bool is_background)
{
	bool before = current->is_background;

	current->is_background = is_background;
	return before;
}

int fiber_check_deadline(const char *waiting_for, struct err *err)
{
	const struct deadline *deadline = fiber_deadline();

	if (deadline && deadline->cancelled)
		return err_set(err, -ECANCELED, "cancelled while waiting for %s", waiting_for);
	if (deadline && deadline->at_ns && loop_now_ns(current->loop) >= deadline->at_ns)
		return err_set(err, -ETIMEDOUT, "timed out waiting for %s", waiting_for);
	return 0;
}

void fiber_wait(struct waitq *queue)
{
	ASSERT_ON_FIBER();
	list_push(&queue->fibers, &current->waiting);
	stack_leave(current->stack);
}

void fiber_wait_for(struct waitq *queue, uint64_t max_ns)
{
	ASSERT_ON_FIBER();
	timer_start(current->loop, &current->alarm, max_ns);
	fiber_wait(queue);
}

int fiber_wait_until_deadline(struct waitq *queue, const char *waiting_for, struct err *err)
{
	int rc = fiber_check_deadline(waiting_for, err);

	if (rc < 0)
		return rc;
	if (current->deadline)
		fiber_wait_for(queue, DEADLINE_CHECK_NS);
	else
		fiber_wait(queue);
	return 0;
}

void waitq_wake(struct waitq *queue)
{
	list_each(fiber, &queue->fibers, struct fiber, waiting)
		fiber_wake(fiber);
}

void fiber_sleep(uint64_t ns)
{
	struct waitq nobody = { 0 };

	fiber_wait_for(&nobody, ns);
}

void fiber_yield(void)
{
	fiber_sleep(0);
}

void latch_open(struct latch *latch, int result)
{
	latch->open = true;
	latch->result = result;
	waitq_wake(&latch->queue);
}

int latch_wait(struct latch *latch)
{
	ASSERT_ON_FIBER();
	while (!latch->open)
		fiber_wait(&latch->queue);
	return latch->result;
}

int latch_wait_until_deadline(struct latch *latch, const char *waiting_for, struct err *err)
{
	int rc = 0;

	ASSERT_ON_FIBER();
	while (rc == 0 && !latch->open)
		rc = fiber_wait_until_deadline(&latch->queue, waiting_for, err);
	return rc < 0 ? rc : latch->result;
}

struct offloaded_call {
	struct work work;
	struct loop *from, *to; /* only for a call to another loop */
	void (*run)(void *arg);
	void *arg;
	struct latch finished;
};

static void offloaded_call_run(struct work *work)
{
	struct offloaded_call *call = container_of(work, struct offloaded_call, work);

	call->run(call->arg);
}

static void offloaded_call_done(struct work *work)
{
	latch_open(&container_of(work, struct offloaded_call, work)->finished, 0);
}

void fiber_offload(enum work_lane lane, void (*run)(void *arg), void *arg)
{
	struct offloaded_call call = { .work = { .run = offloaded_call_run, .done = offloaded_call_done },
				       .run = run,
				       .arg = arg };

	loop_offload(fiber_loop(), &call.work,
		     lane == WORK_BACKGROUND && current->is_background ? WORK_MAINTENANCE : lane);
	latch_wait(&call.finished);
}

static void loop_call_return(struct task *task)
{
	offloaded_call_done(container_of(task, struct work, task));
}

static void loop_call_run(void *arg)
{
	struct offloaded_call *call = arg;

	call->run(call->arg);
	call->work.task.run = loop_call_return;
	loop_post(call->from, &call->work.task);
}

static void loop_call_arrive(struct task *task)
{
	struct offloaded_call *call = container_of(task, struct offloaded_call, work.task);

	fiber_start(call->to, loop_call_run, call);
}

void fiber_offload_to_loop(struct loop *loop, void (*run)(void *arg), void *arg)
{
	struct offloaded_call call = { { .task.run = loop_call_arrive }, fiber_loop(), loop, run, arg };

	loop_post(loop, &call.work.task);
	latch_wait(&call.finished);
}

/* The state of one fiber_each, on its caller's stack. */
struct parallel_loop {
	int (*step)(void *arg, size_t index, struct err *err);
	void *arg;
	struct deadline *deadline;
	const void *owner;
	size_t next, count, running, width;
	bool is_background, is_adding_fiber;
	struct err failure;
	struct latch finished;
};

static void parallel_fiber_main(void *arg);

/* An added fiber runs only once the others wait, so steps that never wait cost at most one more fiber. */
static void parallel_add_fiber(struct parallel_loop *parallel)
{
	if (parallel->is_adding_fiber || parallel->failure.code || parallel->running >= parallel->width ||
	    parallel->next + 1 >= parallel->count)
		return;
	parallel->is_adding_fiber = true;
	parallel->running++;
	fiber_start(current->loop, parallel_fiber_main, parallel);
}

/* Steps that never wait would all run in one turn, so the thread's parallel loops share a budget of steps. */
static void parallel_yield_if_due(void)
{
	static __thread uint64_t turn_ns, steps;

	if (turn_ns != loop_now_ns(current->loop))
		steps = 0;
	turn_ns = loop_now_ns(current->loop);
	if (++steps >= STEPS_PER_TURN)
		fiber_yield();
}

static void parallel_run_steps(void *arg)
{
	struct parallel_loop *parallel = arg;

	fiber_set_deadline(parallel->deadline);
	fiber_set_owner(parallel->owner);
	fiber_set_background(parallel->is_background);
	parallel_add_fiber(parallel);
	while (parallel->next < parallel->count && parallel->failure.code == 0) {
		struct err err = { 0 };
		int rc = parallel->step(parallel->arg, parallel->next++, &err);

		if (rc < 0 && parallel->failure.code == 0)
			err_format(&parallel->failure, rc, "%s", err.text);
		if (parallel->next < parallel->count)
			parallel_yield_if_due();
	}
	if (--parallel->running == 0)
		latch_open(&parallel->finished, parallel->failure.code);
}

static void parallel_fiber_main(void *arg)
{
	((struct parallel_loop *)arg)->is_adding_fiber = false;
	parallel_run_steps(arg);
}

int fiber_each(size_t count, size_t width, int (*step)(void *arg, size_t index, struct err *err), void *arg,
	       struct err *err)
{
	struct parallel_loop parallel = { .step = step,
					  .arg = arg,
					  .deadline = fiber_deadline(),
					  .owner = current->owner,
					  .is_background = current->is_background,
					  .count = count,
					  .running = 1,
					  .width = width };

	parallel_run_steps(&parallel);
	if (latch_wait(&parallel.finished) < 0 && err)
		*err = parallel.failure;
	return parallel.failure.code;
}
