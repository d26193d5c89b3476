/*
 * Tests what base/loop.h promises. It calls nothing else of the loop, so that it links with the fake loop
 * too.
 */
#include "tests/base/loop_contract.h"

#include <string.h>

#include "tests/rig/rig.h"

static const struct loop_maker *maker;
static struct loop *loop;
static char trace[64];

/* Each of its callbacks appends the letter to the trace. */
struct actor {
	char letter;
	struct task task;
	struct timer timer;
	struct work work;
	uint64_t fired_ns;
	size_t run_number;
};

static void record(char letter)
{
	trace[strlen(trace)] = letter;
}

static void task_ran(struct task *task)
{
	record(container_of(task, struct actor, task)->letter);
}

static void timer_fired(struct timer *timer)
{
	struct actor *actor = container_of(timer, struct actor, timer);

	actor->fired_ns = loop_now_ns(loop);
	record(actor->letter);
}

static void work_ran(struct work *work)
{
	static _Atomic size_t count;

	container_of(work, struct actor, work)->run_number = ++count;
}

static void work_done(struct work *work)
{
	struct actor *actor = container_of(work, struct actor, work);

	assert_true(actor->run_number > 0);
	record(actor->letter);
}

static struct actor actor_of(char letter)
{
	return (struct actor){ letter, .task.run = task_ran, .timer.fire = timer_fired,
			       .work = { .run = work_ran, .done = work_done } };
}

static void run_until(const char *expected)
{
	while (strlen(trace) < strlen(expected))
		maker->turn(loop);
	assert_string_equal(trace, expected);
}

static void tasks_run_later_once_and_in_order(void **state)
{
	struct actor a = actor_of('a'), b = actor_of('b'), c = actor_of('c');

	(void)state;
	loop_defer(loop, &a.task);
	loop_defer(loop, &b.task);
	loop_defer(loop, &c.task);
	loop_defer(loop, &a.task);
	task_cancel(&b.task);
	assert_string_equal(trace, "");
	run_until("ac");
	loop_post(loop, &a.task);
	run_until("aca");
}

static void timers_fire_in_order_and_never_early(void **state)
{
	struct actor a = actor_of('a'), b = actor_of('b'), c = actor_of('c'), never = actor_of('!');
	uint64_t start_ns = loop_now_ns(loop);

	(void)state;
	assert_true(start_ns > 0);
	timer_start(loop, &never.timer, UINT64_MAX);
	timer_start(loop, &a.timer, NS_PER_MS);
	timer_start(loop, &b.timer, 2 * NS_PER_MS);
	timer_start(loop, &c.timer, 3 * NS_PER_MS);
	timer_start(loop, &a.timer, 5 * NS_PER_MS);
	timer_stop(loop, &b.timer);
	timer_stop(loop, &b.timer);
	run_until("ca");
	assert_true(c.fired_ns >= start_ns + 3 * NS_PER_MS && a.fired_ns >= start_ns + 5 * NS_PER_MS);
	assert_false(timer_is_running(&a.timer));
	assert_true(timer_is_running(&never.timer));
	timer_stop(loop, &never.timer);
}

static void every_lane_runs_work_and_reports_later(void **state)
{
	(void)state;
	for (enum work_lane lane = 0; lane < WORK_LANES; lane++) {
		struct actor a = actor_of('a');

		trace[0] = '\0';
		loop_offload(loop, &a.work, lane);
		assert_string_equal(trace, "");
		run_until("a");
	}
}

static void serial_work_keeps_its_order(void **state)
{
	static const char letters[] = "abcdefghijklmnop";
	struct actor actors[sizeof(letters) - 1];

	(void)state;
	for (size_t i = 0; i < ARRAY_LEN(actors); i++) {
		actors[i] = actor_of(letters[i]);
		loop_offload(loop, &actors[i].work, WORK_SERIAL);
	}
	run_until(letters);
	for (size_t i = 1; i < ARRAY_LEN(actors); i++)
		assert_int_equal(actors[i].run_number, actors[i - 1].run_number + 1);
}

static void random_bytes_fill_the_whole_buffer(void **state)
{
	uint8_t first[1003] = { 0 }, second[sizeof(first)] = { 0 };

	(void)state;
	loop_random(loop, first, sizeof(first));
	loop_random(loop, second, sizeof(second));
	assert_memory_not_equal(first, second, 8);
	assert_memory_not_equal(first + sizeof(first) - 8, second + sizeof(second) - 8, 8);
}

static int set_up(void **state)
{
	(void)state;
	memset(trace, 0, sizeof(trace));
	loop = maker->make();
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	maker->release(loop);
	return 0;
}

int loop_contract_run(const struct loop_maker *loop_maker)
{
	const struct CMUnitTest loop_contract[] = {
		cmocka_unit_test_setup_teardown(tasks_run_later_once_and_in_order, set_up, tear_down),
		cmocka_unit_test_setup_teardown(timers_fire_in_order_and_never_early, set_up, tear_down),
		cmocka_unit_test_setup_teardown(every_lane_runs_work_and_reports_later, set_up, tear_down),
		cmocka_unit_test_setup_teardown(serial_work_keeps_its_order, set_up, tear_down),
		cmocka_unit_test_setup_teardown(random_bytes_fill_the_whole_buffer, set_up, tear_down),
	};

	maker = loop_maker;
	return cmocka_run_group_tests(loop_contract, NULL, NULL);
}
