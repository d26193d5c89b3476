/* The fake of base/loop.h: many loops that share one virtual clock. */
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
};

struct event {
	struct timer timer;
	void (*run)(void *arg);
	void *arg;
};

struct conditions conditions;
bool world_is_verbose;

static struct list loops;
static struct loop *own_loop;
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

void fake_loop_kill(struct loop *loop)
{
	link_remove(&loop->link);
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

bool world_step(void)
{
	struct loop *next = NULL;
	uint64_t next_ns = UINT64_MAX;
	struct task *task;

	list_each(loop, &loops, struct loop, link) {
		uint64_t due_ns = list_is_empty(&loop->tasks) ? timers_next_due_ns(&loop->timers) : now_ns;

		due_ns = MAX(due_ns, loop->paused_until_ns);
		if (due_ns < next_ns) {
			next_ns = due_ns;
			next = loop;
		}
	}
	if (!next)
		return false;
	now_ns = MAX(now_ns, next_ns);
	digest = hash_u64(digest + now_ns);
	task = list_pop(&next->tasks, struct task, link);
	if (task) {
		task->run(task);
	} else {
		struct timer *timer = next->timers.heap.items[0];

		timers_remove(&next->timers, timer);
		timer->fire(timer);
	}
	return true;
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
	timer_start(loop ? loop : own_loop, &event->timer, delay_ns);
}

/* All loops share one thread, so only offloaded work counts as being on another. */
bool loop_allows_this_thread(const struct loop *loop)
{
	(void)loop;
	return !is_on_worker;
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
