/*
 * Runs the steps on the main thread's loop. A second thread receives signals, and ends the run if a step
 * hangs, as it may on a dead network mount. The store comes last, as it is the likeliest to be slow.
 */
#include "blkd/check/check.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/fiber.h"
#include "base/poll.h"
#include "base/units.h"
#include "blkd/check/steps.h"
#include "blkd/daemon/daemon.h"

/* A step that takes this long counts as hung. It is longer than the store's step waits for a silent store. */
#define STEP_MAX_NS (3 * DAEMON_OPEN_TIMEOUT_NS)

static const struct step {
	const char *subject;
	void (*run)(struct check_state *state);
} steps[] = {
	{ "KVM", check_kvm },
	{ "seccomp", check_seccomp },
	{ "the I/O engines", check_engines },
	{ "the data directory", check_data_dir },
	{ "the cache", check_cache },
	{ "the cache devices", check_devices },
	{ "the sockets", check_sockets },
	{ "the key and token files", check_secrets },
	{ "the limits", check_limits },
	{ "the clock", check_clock },
	{ "the store", check_store },
};

static struct {
	struct check_state state;
	sigset_t stops;
	atomic_size_t step;
	_Atomic uint64_t step_began_ns;
	atomic_int stop_signal;
} self;

/* Uses _exit, because destructors must not run while other threads are still running. */
static _Noreturn void finish(void)
{
	_exit(report_end());
}

/* Dies of the signal itself, so that a calling shell stops its script too. */
static _Noreturn void die_of(int number)
{
	signal(number, SIG_DFL);
	pthread_sigmask(SIG_UNBLOCK, &self.stops, NULL);
	raise(number);
	_exit(128 + number);
}

static bool has_scratch_to_remove(void)
{
	return steps[self.step].run == check_store;
}

/* Ends the run once the current step is over. A second signal, if it is SIGINT, ends it at once. */
static void handle_signal(int number)
{
	int earlier = atomic_exchange(&self.stop_signal, number);

	if (earlier && number == SIGINT)
		die_of(number);
	if (!earlier && has_scratch_to_remove())
		fputs("blkd: stopping once the test of the store has cleaned up; SIGINT stops at once\n",
		      stderr);
}

static void *supervise(void *arg)
{
	for (;;) {
		int number = sigtimedwait(&self.stops, NULL, &(struct timespec){ .tv_sec = 1 });
		uint64_t began_ns = self.step_began_ns;

		if (number > 0)
			handle_signal(number);
		else if (self.stop_signal && !has_scratch_to_remove())
			die_of(self.stop_signal);
		if (clock_now_ns() - began_ns < STEP_MAX_NS)
			continue;
		report(FINDING_FAILURE, "check",
		       "the test of %s has not ended in %s, so the later tests were not run; look for a "
		       "mount, a "
		       "pipe or a program that hangs",
		       steps[self.step].subject, duration_text(STEP_MAX_NS).text);
		finish();
	}
	return arg;
}

static int start_supervising(struct err *err)
{
	pthread_t thread;
	int error;

	sigemptyset(&self.stops);
	sigaddset(&self.stops, SIGINT);
	sigaddset(&self.stops, SIGTERM);
	sigaddset(&self.stops, SIGHUP);
	pthread_sigmask(SIG_BLOCK, &self.stops, NULL);
	self.step_began_ns = clock_now_ns();
	error = pthread_create(&thread, NULL, supervise, NULL);
	return error ? err_set(err, -error, "cannot start a thread: %s", strerror(error)) : 0;
}

static void run_steps(void *arg)
{
	const struct config *config = self.state.config;

	(void)arg;
	for (size_t i = 0; i < config->warnings.len; i++)
		report(FINDING_WARNING, "options", "%s; give it once", config->warnings.items[i]);
	for (size_t i = 0; i < ARRAY_LEN(steps) && !self.stop_signal; i++) {
		self.step_began_ns = clock_now_ns();
		self.step = i;
		steps[i].run(&self.state);
	}
	if (self.stop_signal)
		die_of(self.stop_signal);
	finish();
}

void check_run(const struct config *config)
{
	AUTO_FREE char *real_dir = realpath(config->data_dir, NULL);
	struct loop *loop;
	struct err err;

	self.state = (struct check_state){ .config = config,
					   .dir = data_dir_at(real_dir ? real_dir : config->data_dir) };
	daemon_prepare_limits();
	/* If the parent left SIGCHLD ignored, waitpid could not report how a trial ended. */
	signal(SIGCHLD, SIG_DFL);
	report_begin(config->json);
	if (start_supervising(&err) < 0 || loop_new(&loop, &err) < 0) {
		report_err(FINDING_FAILURE, "check", &err, "raise the limits on processes and open files");
		finish();
	}
	fiber_start(loop, run_steps, NULL);
	loop_run(loop);
	_exit(1);
}
