/* Tests the real loop: the common contract, and then descriptors, pollers and other threads. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fiber.h"
#include "base/poll.h"
#include "tests/base/loop_contract.h"
#include "tests/rig/rig.h"

static struct loop *loop;
static unsigned calls;

static struct loop *make(void)
{
	calls = 0;
	assert_int_equal(loop_new(&loop, NULL), 0);
	return loop;
}

static void turn(struct loop *which)
{
	loop_turn(which, UINT64_MAX);
}

static struct watch watches[2];

static void stop_both_watches(struct watch *watch, uint32_t events)
{
	(void)watch;
	assert_int_equal(events, EPOLLIN);
	calls++;
	watch_stop(loop, &watches[0]);
	watch_stop(loop, &watches[1]);
}

static void a_stopped_watch_is_silent_within_the_turn(void)
{
	make();
	for (size_t i = 0; i < 2; i++) {
		watches[i].ready = stop_both_watches;
		assert_int_equal(watch_start(loop, &watches[i], eventfd(1, 0), EPOLLIN), 0);
	}
	turn(loop);
	loop_turn(loop, 0);
	assert_int_equal(calls, 1);
	close(watches[0].fd);
	close(watches[1].fd);
	assert_int_equal(watch_start(loop, &watches[0], -1, EPOLLIN), -EBADF);
	loop_free(loop);
}

static void count_poll(struct poller *poller)
{
	if (++calls == 100)
		poller_stop(poller);
}

static void defer_again(struct task *task)
{
	loop_defer(loop, task);
}

static void an_endless_task_starves_no_poller(void)
{
	struct poller poller = { .poll = count_poll };
	struct task task = { .run = defer_again };

	make();
	loop_defer(loop, &task);
	poller_start(loop, &poller);
	poller_start(loop, &poller);
	for (unsigned turns = 1; turns <= 110; turns++) {
		turn(loop);
		assert_int_equal(calls, MIN(turns, 100));
	}
	loop_free(loop);
}

static void poll_nothing(struct poller *poller)
{
	(void)poller;
}

static void a_busy_loop_still_sees_descriptors(void)
{
	struct poller poller = { .poll = poll_nothing };

	make();
	poller_start(loop, &poller);
	turn(loop);
	assert_int_equal(watch_start(loop, &watches[0], eventfd(1, 0), EPOLLIN), 0);
	WAIT_UNTIL((turn(loop), calls == 1));
	close(watches[0].fd);
	loop_free(loop);
}

enum {
	POSTS = 2000
};

static atomic_uint answered;

static void answer(struct task *task)
{
	(void)task;
	answered++;
}

/* Each post waits for the previous one, so it races with the loop falling asleep. A lost wake-up hangs. */
static void *post_one_by_one(void *unused)
{
	static struct task task = { .run = answer };

	for (unsigned i = 0; i < POSTS; i++) {
		loop_post(loop, &task);
		for (unsigned spins = 0; answered == i; spins++)
			if (spins > 1000)
				usleep(10);
	}
	loop_stop(loop);
	return unused;
}

static void another_thread_wakes_and_stops_it(void)
{
	pthread_t thread;

	make();
	assert_int_equal(pthread_create(&thread, NULL, post_one_by_one, NULL), 0);
	loop_run(loop);
	pthread_join(thread, NULL);
	assert_int_equal(answered, POSTS);
	loop_free(loop);
}

static void *defer_a_task(void *unused)
{
	static struct task task = { .run = answer };

	loop_defer(loop, &task);
	return unused;
}

static void *start_a_timer(void *unused)
{
	static struct timer timer;

	timer_start(loop, &timer, 3600 * NS_PER_S);
	return unused;
}

static void *wait_at_an_open_latch(void *unused)
{
	latch_wait(&(struct latch){ .open = true });
	return unused;
}

/* Makes the call on a second thread of a child process. */
static bool aborts_on_another_thread(void *(*call)(void *unused), bool loop_has_run)
{
	pid_t child = fork();
	pthread_t thread;
	int status;

	if (child == 0) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
		close(STDERR_FILENO);
		if (loop_new(&loop, NULL) < 0)
			_exit(1);
		if (loop_has_run)
			loop_turn(loop, 0);
		_exit(pthread_create(&thread, NULL, call, NULL) || pthread_join(thread, NULL));
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT));
	return status != 0;
}

static void a_call_from_another_thread_aborts_once_the_loop_runs(void)
{
	assert_false(aborts_on_another_thread(defer_a_task, false));
	assert_true(aborts_on_another_thread(defer_a_task, true));
	assert_true(aborts_on_another_thread(start_a_timer, true));
}

static void a_wait_outside_a_fiber_aborts_even_if_it_would_not_block(void)
{
	assert_true(aborts_on_another_thread(wait_at_an_open_latch, false));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_stopped_watch_is_silent_within_the_turn),
		rig_test(an_endless_task_starves_no_poller),
		rig_test(a_busy_loop_still_sees_descriptors),
		rig_test(another_thread_wakes_and_stops_it),
		rig_test(a_call_from_another_thread_aborts_once_the_loop_runs),
		rig_test(a_wait_outside_a_fiber_aborts_even_if_it_would_not_block),
	};

	return loop_contract_run(&(struct loop_maker){ make, turn, loop_free }) +
	       cmocka_run_group_tests(tests, NULL, NULL);
}
