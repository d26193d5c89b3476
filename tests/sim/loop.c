/*
 * The fake of base/loop.h: many loops that share one virtual clock. Of those that are due at the same time,
 * chance picks one.
 *
 * A queue thread's callback can be preempted. The other loops then take their steps further down the stack,
 * until the time of the preemption is over.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/timers.h"
#include "tests/rig/prng.h"
#include "tests/sim/world.h"

/* An arbitrary date, in 2027. */
#define WALL_START_NS (UINT64_C(1800000000) * NS_PER_S)

struct loop {
	struct link link;
	struct list tasks;
	struct timers timers;
	uint64_t paused_until_ns, serial_free_ns;
	int64_t clock_ahead_ns;
	const struct loop *owner; /* NULL unless this is a queue thread's loop */
	bool is_preempted;
	jmp_buf killed; /* leaves the callback of a queue thread that has died while it was preempted */
};

struct event {
	struct timer timer;
	void (*run)(void *arg);
	void *arg;
};

struct conditions conditions;
bool world_is_verbose;
void (*world_after_step)(void);

static struct list loops;
static struct loop *own_loop, *running_queue;
static struct prng prng;
static uint64_t now_ns, digest;
static bool is_on_worker;

uint64_t chance_below(uint64_t limit)
{
	return prng_below(&prng, limit);
}

bool chance(unsigned thousandths)
{
	return thousandths && chance_below(1000) < thousandths;
}

struct loop *fake_loop_new(void)
{
	struct loop *loop = NEW(struct loop);

	list_push(&loops, &loop->link);
	return loop;
}

struct loop *fake_queue_loop_new(const struct loop *owner)
{
	struct loop *loop = fake_loop_new();

	loop->owner = owner;
	return loop;
}

void fake_loop_kill(struct loop *loop)
{
	list_each(each, &loops, struct loop, link) {
		if (each == loop || each->owner == loop)
			link_remove(&each->link);
	}
}

void fake_loop_pause(struct loop *loop, uint64_t ns)
{
	loop->paused_until_ns = now_ns + ns;
}

void fake_loop_set_clock(struct loop *loop, int64_t ahead_ns)
{
	loop->clock_ahead_ns = ahead_ns;
}

struct loop *world_begin(uint64_t seed)
{
	prng.state = hash_u64(seed);
	now_ns = NS_PER_S;
	return own_loop = fake_loop_new();
}

uint64_t world_now_ns(void)
{
	return now_ns;
}

uint64_t world_digest(void)
{
	return digest ^ prng.state;
}

static void run_next(struct loop *loop)
{
	struct task *task = list_pop(&loop->tasks, struct task, link);

	if (task) {
		task->run(task);
	} else {
		struct timer *timer = loop->timers.heap.items[0];

		timers_remove(&loop->timers, timer);
		timer->fire(timer);
	}
}

static void run_next_of_queue(struct loop *loop)
{
	running_queue = loop;
	if (!setjmp(loop->killed))
		run_next(loop);
	running_queue = NULL;
}

bool world_step(void)
{
	struct loop *next = NULL;
	uint64_t next_ns = UINT64_MAX, ties = 0;

	list_each(loop, &loops, struct loop, link) {
		uint64_t due_ns = list_is_empty(&loop->tasks) ? timers_next_due_ns(&loop->timers) : now_ns;

		due_ns = MAX(due_ns, loop->paused_until_ns);
		if (loop->is_preempted || due_ns > next_ns || due_ns == UINT64_MAX)
			continue;
		ties = due_ns == next_ns ? ties + 1 : 1;
		next_ns = due_ns;
		if (ties == 1 || chance_below(ties) == 0)
			next = loop;
	}
	if (!next)
		return false;
	now_ns = MAX(now_ns, next_ns);
	digest = hash_u64(digest + now_ns);
	if (next->owner)
		run_next_of_queue(next);
	else
		run_next(next);
	if (world_after_step)
		world_after_step();
	return true;
}

static void end_preemption(void *is_over)
{
	*(bool *)is_over = true;
}

void world_preempt(void)
{
	struct loop *loop = running_queue;
	bool is_over = false;

	if (!loop || !chance(conditions.preemptions))
		return;
	loop->is_preempted = true;
	running_queue = NULL;
	world_later(NULL, chance_below(chance(500) ? 300 * NS_PER_MS : 3 * NS_PER_MS), end_preemption,
		    &is_over);
	while (!is_over)
		world_step();
	loop->is_preempted = false;
	running_queue = loop;
	if (!link_is_listed(&loop->link))
		longjmp(loop->killed, 1);
}

static void event_fire(struct timer *timer)
{
	struct event event = *container_of(timer, struct event, timer);

	free(timer);
	event.run(event.arg);
}

void world_later(struct loop *loop, uint64_t delay_ns, void (*run)(void *arg), void *arg)
{
	struct event *event = NEW(struct event);

	*event = (struct event){ { event_fire }, run, arg };
	timers_add(&(loop ? loop : own_loop)->timers, &event->timer, now_ns, delay_ns);
}

/* Commands and checks call into a node from other loops, so only workers and queue threads are told apart. */
bool loop_allows_this_thread(const struct loop *loop)
{
	return !is_on_worker && (loop == own_loop || running_queue == (loop->owner ? loop : NULL));
}

void loop_defer(struct loop *loop, struct task *task)
{
	ASSERT_ON_LOOP(loop);
	if (!link_is_listed(&task->link))
		list_push(&loop->tasks, &task->link);
}

void loop_post(struct loop *loop, struct task *task)
{
	list_push(&loop->tasks, &task->link);
}

void timer_start(struct loop *loop, struct timer *timer, uint64_t delay_ns)
{
	ASSERT_ON_LOOP(loop);
	timers_add(&loop->timers, timer, now_ns, delay_ns);
}

void timer_stop(struct loop *loop, struct timer *timer)
{
	ASSERT_ON_LOOP(loop);
	timers_remove(&loop->timers, timer);
}

static void work_run(void *arg)
{
	struct work *work = arg;

	is_on_worker = true;
	work->run(work);
	is_on_worker = false;
	work->done(work);
}

void loop_offload(struct loop *loop, struct work *work, enum work_lane lane)
{
	uint64_t delay_ns = 1 + chance_below(chance(30) ? 100 * NS_PER_MS : NS_PER_MS);

	ASSERT_ON_LOOP(loop);
	if (lane == WORK_SERIAL) {
		loop->serial_free_ns = MAX(loop->serial_free_ns, now_ns) + delay_ns;
		delay_ns = loop->serial_free_ns - now_ns;
	}
	world_later(loop, delay_ns, work_run, work);
}

uint64_t loop_now_ns(const struct loop *loop)
{
	(void)loop;
	return now_ns;
}

uint64_t loop_clock_ns(const struct loop *loop)
{
	return loop_now_ns(loop);
}

uint64_t loop_wall_ns(const struct loop *loop)
{
	return WALL_START_NS + now_ns + (uint64_t)(loop ? loop->clock_ahead_ns : 0);
}

void loop_random(struct loop *loop, void *out, size_t len)
{
	(void)loop;
	prng_fill(&prng, out, len);
}

static void PRINTF_LIKE(2, 0) say(const char *lead, const char *format, va_list args)
{
	fprintf(stderr, "%s%10.6f ", lead, (double)now_ns / NS_PER_S);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
}

void trace(const char *format, ...)
{
	va_list args;

	if (!world_is_verbose)
		return;
	va_start(args, format);
	say("", format, args);
	va_end(args);
}

void violation(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	say("violation at ", format, args);
	va_end(args);
	_exit(1);
}
