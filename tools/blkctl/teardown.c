/* Keeps the paths and children in fixed arrays, so that a signal handler can go through them. */
#include "tools/blkctl/teardown.h"

#include <signal.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/check.h"
#include "base/file.h"

/*
 * The alarm fires this long after --timeout. The daemon's timeout and then the client's come first, with
 * better messages. The alarm is for a wait that neither covers, such as on a silent pipe.
 */
#define BACKSTOP_NS (2 * NS_PER_S)
enum {
	/* Both are more than any command needs at once. */
	PATHS_MAX = 4,
	CHILDREN_MAX = 8
};

static char *volatile paths[PATHS_MAX];
static volatile sig_atomic_t children[CHILDREN_MAX];
static volatile sig_atomic_t deferring, deferred_signal;

/* Removes a file or a whole folder, using only calls that are safe in a signal handler. */
static void remove_path(char *path)
{
	pid_t child;

	if (unlink(path) == 0 || errno == ENOENT)
		return;
	child = _Fork();
	if (child == 0) {
		execv("/bin/rm", (char *[]){ "rm", "-rf", "--", path, NULL });
		_exit(1);
	}
	if (child > 0)
		waitpid(child, NULL, 0);
}

static void clean_up(void)
{
	for (size_t i = 0; i < CHILDREN_MAX; i++) {
		if (children[i] && kill(children[i], SIGKILL) == 0)
			waitpid(children[i], NULL, 0);
		children[i] = 0;
	}
	for (size_t i = 0; i < PATHS_MAX; i++)
		if (paths[i])
			remove_path(paths[i]);
}

/* Dies of the signal instead of exiting, so that a shell's loop around blkctl stops too. */
static void die_of(int number)
{
	signal(number, SIG_DFL);
	raise(number);
}

static void on_signal(int number)
{
	const char *message = number == SIGALRM ? "blkctl: timed out\n" : "blkctl: cancelled\n";

	if (number != SIGALRM && deferring && !deferred_signal) {
		deferred_signal = number;
		return;
	}
	clean_up();
	if (isatty(STDERR_FILENO))
		fd_write_all(STDERR_FILENO, "\n", 1);
	fd_write_all(STDERR_FILENO, message, strlen(message));
	if (number == SIGALRM)
		_exit(1);
	die_of(number);
}

/* A closed pipe, as after `| head`, and a closed terminal end blkctl in silence. */
static void on_hangup(int number)
{
	clean_up();
	die_of(number);
}

/* A signal that is ignored, as under nohup, stays so. */
static void catch_hangup(int number)
{
	if (signal(number, SIG_IGN) != SIG_IGN)
		sigaction(number, &(struct sigaction){ .sa_handler = on_hangup }, NULL);
}

void teardown_install(uint64_t timeout_ns)
{
	const struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART };
	struct itimerval backstop = { .it_value = { (time_t)((timeout_ns + BACKSTOP_NS) / NS_PER_S),
						    (suseconds_t)(timeout_ns % NS_PER_S / NS_PER_US) } };

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	sigaction(SIGALRM, &action, NULL);
	catch_hangup(SIGHUP);
	catch_hangup(SIGPIPE);
	if (timeout_ns)
		setitimer(ITIMER_REAL, &backstop, NULL);
}

void teardown_defer_signal(void)
{
	deferring = true;
}

bool teardown_is_pending(void)
{
	return deferred_signal != 0;
}

void teardown_add_path(char *path)
{
	size_t i = 0;

	while (paths[i])
		ASSERT(++i < PATHS_MAX);
	paths[i] = path;
}

static void replace_child(pid_t old, pid_t new)
{
	size_t i = 0;

	while (children[i] != old)
		ASSERT(++i < CHILDREN_MAX);
	children[i] = new;
}

void teardown_add_child(pid_t child)
{
	replace_child(0, child);
}

void teardown_forget_child(pid_t child)
{
	replace_child(child, 0);
}

void teardown_finish(void)
{
	clean_up();
	if (deferred_signal)
		die_of(deferred_signal);
}
