/* Tests the watchdog's figures and log lines, and logging to a pipe that nobody reads. */
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/poll.h"
#include "base/watchdog.h"
#include "base/wire.h"
#include "tests/rig/rig.h"

enum {
	FLOOD_LINES = 20000
};

static struct loop *loop;
static int log_pipe[2], real_stderr;
static struct buf log_text;

static void capture_log(void)
{
	assert_int_equal(pipe(log_pipe), 0);
	real_stderr = dup(STDERR_FILENO);
	dup2(log_pipe[1], STDERR_FILENO);
}

/* Blocks in read until the log has this text. */
static void read_log_until(const char *text)
{
	while (!log_text.len || !memmem(log_text.data, log_text.len, text, strlen(text))) {
		char chunk[65536];
		ssize_t len = read(log_pipe[0], chunk, sizeof(chunk));

		assert_true(len > 0);
		buf_put(&log_text, chunk, (size_t)len);
	}
}

static const char *end_capture(void)
{
	const char *text;

	diag_flush();
	text = rig_format("%.*s", (int)log_text.len, (const char *)log_text.data);
	dup2(real_stderr, STDERR_FILENO);
	close(real_stderr);
	close(log_pipe[0]);
	close(log_pipe[1]);
	buf_free(&log_text);
	return text;
}

static void run_turn(void (*run)(struct task *task))
{
	struct task task = { run };

	loop_defer(loop, &task);
	loop_turn(loop, 0);
	loop_turn(loop, NS_PER_MS);
}

static uint64_t cpu_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static void compute(struct task *task)
{
	(void)task;
	for (uint64_t end_ns = cpu_ns() + 30 * NS_PER_MS; cpu_ns() < end_ns;)
		;
}

static void a_turn_is_measured_in_both_clocks(void)
{
	run_turn(compute);
	assert_true(watchdog_stats().longest_cpu_ns >= 29 * NS_PER_MS);
	assert_true(watchdog_stats().longest_ns >= watchdog_stats().longest_cpu_ns);
	assert_true(watchdog_stats().long_count >= 1);
}

static void wait_to_be_noticed(struct task *task)
{
	(void)task;
	read_log_until("stuck");
}

static void a_stuck_turn_is_logged_with_what_it_does(void)
{
	const char *log;

	capture_log();
	run_turn(wait_to_be_noticed);
	read_log_until("runs again");
	log = end_capture();
	assert_contains(log, "it is in wait_to_be_noticed,");
	assert_true(watchdog_stats().longest_ns >= NS_PER_S);
	assert_true(watchdog_stats().longest_cpu_ns < watchdog_stats().longest_ns / 2);
}

static void a_full_pipe_holds_up_nobody_and_lost_lines_are_counted(void)
{
	size_t kept = 0;
	const char *log;

	capture_log();
	diag_never_wait();
	for (int i = 0; i < FLOOD_LINES; i++)
		diag_info("line %d.", i);
	read_log_until("from stderr\n");
	diag_info("the end");
	read_log_until("the end");
	log = end_capture();
	for (const char *end; (end = strchr(log, '\n')) && memmem(log, end - log, "info: line", 10);
	     log = end + 1)
		assert_int_equal(strtol(strchr(log, ' ') + strlen(" info: line"), NULL, 10), kept++);
	assert_contains(log, rig_format("dropped %zu log lines", FLOOD_LINES - kept));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_turn_is_measured_in_both_clocks),
		rig_test(a_stuck_turn_is_logged_with_what_it_does),
	};
	const struct CMUnitTest log_tests[] = {
		rig_test(a_full_pipe_holds_up_nobody_and_lost_lines_are_counted),
	};
	/* These run first, or the watchdog would add lines of its own. */
	int failures = cmocka_run_group_tests(log_tests, NULL, NULL);

	if (loop_new(&loop, NULL) < 0)
		return 1;
	watchdog_start();
	return failures + cmocka_run_group_tests(tests, NULL, NULL);
}
