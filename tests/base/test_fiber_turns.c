/* Tests that a long parallel loop lets the loop serve guests, and that the watchdog can name its fiber. */
#include "base/fiber.h"
#include "base/poll.h"
#include "base/watchdog.h"
#include "tests/rig/rig.h"

enum {
	STEPS = 20000,
	STEPS_IN_A_TURN_MAX = 1000
};

static struct loop *loop;
static size_t steps;
static uintptr_t recorded_function;

static int count_step(void *arg, size_t index, struct err *err)
{
	(void)arg, (void)index, (void)err;
	steps++;
	return 0;
}

static void run_steps(void *finished)
{
	recorded_function = watchdog_function;
	fiber_each(STEPS, 64, count_step, NULL, NULL);
	*(bool *)finished = true;
}

static void steps_that_never_wait_are_spread_over_turns(void)
{
	bool finished = false;

	fiber_start(loop, run_steps, &finished);
	while (!finished) {
		size_t before = steps;

		loop_turn(loop, NS_PER_MS);
		assert_in_range(steps - before, 0, STEPS_IN_A_TURN_MAX);
	}
	assert_int_equal(steps, STEPS);
	assert_int_equal(recorded_function, (uintptr_t)run_steps);
	fiber_free_spares();
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(steps_that_never_wait_are_spread_over_turns) };

	return loop_new(&loop, NULL) < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
