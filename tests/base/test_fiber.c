/*
 * Tests fibers on the real loop. The fibers only record what they see, and the test asserts afterwards,
 * because a failed cmocka assertion must not jump off a fiber's stack.
 */
#include <pthread.h>
#include <string.h>

#include "base/fiber.h"
#include "base/poll.h"
#include "tests/rig/rig.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

static struct loop *loop;
static struct waitq queue;
static size_t finished;
static struct err failure;

static void run_until_finished(size_t count)
{
	while (finished < count)
		loop_turn(loop, UINT64_MAX);
	finished = 0;
}

static void wait_holding_a_pattern(void *arg)
{
	size_t *number = arg;
	volatile size_t pattern[512];

	for (size_t i = 0; i < ARRAY_LEN(pattern); i++)
		pattern[i] = *number;
	fiber_wait(&queue);
	fiber_yield();
	for (size_t i = 0; i < ARRAY_LEN(pattern); i++)
		*number += pattern[i];
	finished++;
}

/* Runs more fibers than are kept as spares, twice, so that stacks are made, reused and freed. */
static void each_fiber_keeps_its_own_stack(void)
{
	size_t numbers[100];

	for (int repeat = 0; repeat < 2; repeat++) {
		for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
			numbers[i] = i;
			fiber_start(loop, wait_holding_a_pattern, &numbers[i]);
		}
		loop_turn(loop, 0);
		loop_turn(loop, 0);
		assert_int_equal(finished, 0);
		waitq_wake(&queue);
		run_until_finished(ARRAY_LEN(numbers));
		for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
			assert_int_equal(numbers[i], 513 * i);
	}
}

static void wait_briefly_then_long(void *arg)
{
	uint64_t *slept_ns = arg, start_ns;

	fiber_wait_for(&queue, 2 * NS_PER_MS);
	start_ns = loop_now_ns(loop);
	fiber_sleep(10 * NS_PER_MS);
	*slept_ns = loop_now_ns(loop) - start_ns;
	fiber_wait_for(&queue, NS_PER_MS);
	finished++;
}

static void an_early_wake_leaves_no_stale_alarm(void)
{
	uint64_t slept_ns = 0;

	fiber_start(loop, wait_briefly_then_long, &slept_ns);
	loop_turn(loop, 0);
	waitq_wake(&queue);
	run_until_finished(1);
	assert_true(slept_ns >= 10 * NS_PER_MS);
	assert_true(list_is_empty(&queue.fibers));
}

static int wait_for_ever(void *arg, size_t index, struct err *err)
{
	int rc;

	(void)arg, (void)index;
	while ((rc = fiber_wait_until_deadline(&queue, "the store", err)) == 0)
		;
	return rc;
}

static void wait_in_parallel(void *deadline)
{
	fiber_set_deadline(deadline);
	fiber_each(3, 3, wait_for_ever, NULL, &failure);
	finished++;
}

static void a_deadline_ends_the_waits_of_parallel_steps_too(void)
{
	struct deadline deadline = { .at_ns = loop_now_ns(loop) + NS_PER_MS };

	fiber_start(loop, wait_in_parallel, &deadline);
	run_until_finished(1);
	assert_int_equal(failure.code, -ETIMEDOUT);
	assert_string_equal(failure.text, "timed out waiting for the store");

	deadline = (struct deadline){ 0 };
	fiber_start(loop, wait_in_parallel, &deadline);
	loop_turn(loop, 0);
	deadline.cancelled = true;
	run_until_finished(1);
	assert_int_equal(failure.code, -ECANCELED);
}

struct steps {
	size_t count, fails_at;
	size_t started, running, most_running;
	int result;
};

static int do_step(void *arg, size_t index, struct err *err)
{
	struct steps *steps = arg;

	steps->started++;
	steps->running++;
	steps->most_running = MAX(steps->most_running, steps->running);
	fiber_sleep(index == steps->fails_at ? 0 : NS_PER_MS);
	steps->running--;
	return index >= steps->fails_at ? err_set(err, -EIO, "chore %zu", index) : 0;
}

static void do_steps(void *arg)
{
	struct steps *steps = arg;

	steps->result = fiber_each(steps->count, 4, do_step, steps, &failure);
	finished++;
}

static struct steps run_steps(size_t count, size_t fails_at)
{
	struct steps steps = { .count = count, .fails_at = fails_at };

	fiber_start(loop, do_steps, &steps);
	run_until_finished(1);
	assert_int_equal(steps.running, 0);
	return steps;
}

static void each_keeps_to_its_width_and_stops_at_a_failure(void)
{
	struct steps steps = run_steps(20, SIZE_MAX);

	assert_int_equal(steps.result, 0);
	assert_int_equal(steps.started, 20);
	assert_int_equal(steps.most_running, 4);
	assert_int_equal(run_steps(0, 0).result, 0);

	steps = run_steps(20, 0);
	assert_int_equal(steps.result, -EIO);
	assert_int_equal(steps.started, 4);
	assert_string_equal(failure.text, "chore 0");
}

static void record_thread(void *thread)
{
	*(pthread_t *)thread = pthread_self();
}

static void offload(void *threads)
{
	pthread_t on_stack;

	fiber_offload(WORK_URGENT, record_thread, &on_stack);
	((pthread_t *)threads)[0] = on_stack;
	((pthread_t *)threads)[1] = pthread_self();
	finished++;
}

static void offloaded_work_runs_elsewhere_and_comes_back(void)
{
	pthread_t threads[40][2];

	for (size_t i = 0; i < ARRAY_LEN(threads); i++)
		fiber_start(loop, offload, threads[i]);
	run_until_finished(ARRAY_LEN(threads));
	for (size_t i = 0; i < ARRAY_LEN(threads); i++) {
		assert_false(pthread_equal(threads[i][0], pthread_self()));
		assert_true(pthread_equal(threads[i][1], pthread_self()));
	}
}

static void wait_at_latch(void *latch)
{
	failure.code = latch_wait(latch);
	finished++;
}

static void a_latch_works_opened_early_or_late(void)
{
	struct latch early = { 0 }, late = { 0 };

	latch_open(&early, 1);
	fiber_start(loop, wait_at_latch, &early);
	run_until_finished(1);
	assert_int_equal(failure.code, 1);
	fiber_start(loop, wait_at_latch, &late);
	loop_turn(loop, 0);
	latch_open(&late, 2);
	assert_int_equal(finished, 0);
	run_until_finished(1);
	assert_int_equal(failure.code, 2);
}

static struct latch slow_latch;

static void wait_at_slow_latch(void *deadline)
{
	fiber_set_deadline(deadline);
	failure.code = latch_wait_until_deadline(&slow_latch, "the store", &failure);
	finished++;
}

static void a_wait_at_a_latch_gives_up_at_the_deadline(void)
{
	struct deadline deadline = { .at_ns = loop_now_ns(loop) + NS_PER_MS };

	fiber_start(loop, wait_at_slow_latch, &deadline);
	run_until_finished(1);
	assert_int_equal(failure.code, -ETIMEDOUT);
	assert_false(slow_latch.open);

	/* A result that is already there counts, even after the deadline. */
	latch_open(&slow_latch, 3);
	fiber_start(loop, wait_at_slow_latch, &deadline);
	run_until_finished(1);
	assert_int_equal(failure.code, 3);
}

static void *run_other_loop(void *other)
{
	loop_run(other);
	fiber_free_spares();
	return NULL;
}

static void record_loop_after_a_wait(void *seen)
{
	fiber_sleep(NS_PER_MS);
	*(struct loop **)seen = fiber_loop();
}

static void offload_to_other_loop(void *other)
{
	struct loop *seen = NULL;

	fiber_offload_to_loop(other, record_loop_after_a_wait, &seen);
	failure.code = seen == other && fiber_loop() == loop ? 0 : -EINVAL;
	finished++;
}

static void a_call_runs_on_another_loop_and_comes_back(void)
{
	struct loop *other;
	pthread_t thread;

	assert_int_equal(loop_new(&other, NULL), 0);
	assert_int_equal(pthread_create(&thread, NULL, run_other_loop, other), 0);
	fiber_start(loop, offload_to_other_loop, other);
	run_until_finished(1);
	assert_int_equal(failure.code, 0);
	loop_stop(other);
	pthread_join(thread, NULL);
	loop_free(other);
}

#ifdef __SANITIZE_ADDRESS__
static void look_for_leaks(void *leaks)
{
	*(int *)leaks += __lsan_do_recoverable_leak_check();
	loop_stop(fiber_loop());
}

/* The daemon looks for leaks as it stops, when any of its loops may be part of the way through its tasks. */
static void fibers_that_have_yet_to_start_are_no_leaks(void)
{
	struct loop *other;
	pthread_t thread;
	int leaks = 0;

	assert_int_equal(loop_new(&other, NULL), 0);
	fiber_free_spares();
	for (int i = 0; i < 8; i++)
		fiber_start(other, look_for_leaks, &leaks);
	assert_int_equal(pthread_create(&thread, NULL, run_other_loop, other), 0);
	pthread_join(thread, NULL);
	loop_free(other);
	assert_int_equal(leaks, 0);
}
#endif

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(each_fiber_keeps_its_own_stack),
		rig_test(an_early_wake_leaves_no_stale_alarm),
		rig_test(a_deadline_ends_the_waits_of_parallel_steps_too),
		rig_test(each_keeps_to_its_width_and_stops_at_a_failure),
		rig_test(offloaded_work_runs_elsewhere_and_comes_back),
		rig_test(a_latch_works_opened_early_or_late),
		rig_test(a_wait_at_a_latch_gives_up_at_the_deadline),
		rig_test(a_call_runs_on_another_loop_and_comes_back),
#ifdef __SANITIZE_ADDRESS__
		rig_test(fibers_that_have_yet_to_start_are_no_leaks),
#endif
	};
	int failed = loop_new(&loop, NULL) < 0 || cmocka_run_group_tests(tests, NULL, NULL);

	loop_free(loop);
	return failed;
}
