/*
 * `blkvm exec`. One thread sends stdin to the agent and two pass on signals, while the main thread writes
 * out the command's output. If this process dies, the agent sees the connection close and kills the command.
 */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/mem.h"
#include "vmm-shim/cli/commands.h"
#include "vmm-shim/cli/remote.h"
#include "vmm-shim/cli/terminal.h"

/* How long a command has to exit by itself after a signal that ends `blkvm exec`. */
#define SIGNAL_GRACE_NS (3 * NS_PER_S)

/* These are static, as the threads run until the process ends. */
static struct guest_command command = GUEST_COMMAND_INIT;
static sigset_t ending_signals, other_signals;
static atomic_int ending_signal;

static int take_variable(void *context, const char *value, struct err *err)
{
	(void)context;
	if (value[0] == '=' || !strchr(value, '='))
		return err_set(err, -EINVAL, "\"%s\" is not of the form NAME=VALUE", value);
	guest_command_add(&command, EXEC_VARIABLE, value);
	return 0;
}

static int take_folder(void *context, const char *value, struct err *err)
{
	(void)context, (void)err;
	guest_command_add(&command, EXEC_FOLDER, value);
	return 0;
}

static int take_user(void *context, const char *value, struct err *err)
{
	(void)context, (void)err;
	guest_command_add(&command, EXEC_USER, value);
	return 0;
}

/* Returns whether to retry. Another process that shares our streams may have made them non-blocking. */
static bool await_stream(int fd, short events)
{
	return errno == EINTR || (errno == EAGAIN && poll(&(struct pollfd){ fd, events, 0 }, 1, -1) > 0);
}

static void *send_input(void *unused)
{
	char chunk[FRAME_CHUNK_BYTES];
	ssize_t got;

	do {
		while ((got = read(STDIN_FILENO, chunk, sizeof(chunk))) < 0 &&
		       await_stream(STDIN_FILENO, POLLIN))
			continue;
	} while (guest_command_feed(&command, chunk, (size_t)MAX(got, 0)) && got > 0);
	return unused;
}

static int write_output(void *unused, int fd, const struct buf *data, struct err *err)
{
	(void)unused;
	for (size_t done = 0; done < data->len;) {
		ssize_t step = write(fd, data->data + done, data->len - done);

		if (step < 0 && !await_stream(fd, POLLOUT))
			return err_sys(err, "cannot write the command's output");
		done += (size_t)MAX(step, 0);
	}
	return 0;
}

/* Has the signal take its default action, although it is blocked. */
static void deliver(int signal)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, signal);
	raise(signal);
	pthread_sigmask(SIG_UNBLOCK, &set, NULL);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
}

static _Noreturn void die_of(int signal)
{
	deliver(signal);
	_exit(128 + signal);
}

static void on_overdue(int signal)
{
	(void)signal;
	local_terminal_release();
	if (ending_signal)
		die_of(ending_signal);
	_exit(EXIT_TIMED_OUT);
}

static void give_up_after(uint64_t delay_ns)
{
	struct itimerval timer = { .it_value.tv_sec = (time_t)(delay_ns / NS_PER_S) };

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_overdue }, NULL);
	setitimer(ITIMER_REAL, &timer, NULL);
}

/* It has a thread of its own, since the other signals may be waiting behind input that is never read. */
static void *await_ending_signal(void *unused)
{
	int signal;

	if (sigwait(&ending_signals, &signal) == 0) {
		ending_signal = signal;
		give_up_after(SIGNAL_GRACE_NS);
		guest_command_signal(&command, signal, true);
	}
	return unused;
}

static void *follow_other_signals(void *unused)
{
	for (int signal; sigwait(&other_signals, &signal) == 0;) {
		if (signal == SIGUSR1 || signal == SIGUSR2) {
			guest_command_signal(&command, signal, false);
			continue;
		}
		if (signal == SIGTSTP) {
			local_terminal_restore();
			deliver(signal);
		}
		if (signal != SIGWINCH)
			local_terminal_take();
		guest_command_resize(&command, local_terminal_window());
	}
	return unused;
}

/* Adds the signals of a list that ends in 0. One that we inherited as ignored, as under nohup, stays so. */
static void block_signals(sigset_t *set, const int *signals)
{
	struct sigaction action;

	for (; *signals; signals++) {
		if (sigaction(*signals, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(set, *signals);
	}
	pthread_sigmask(SIG_BLOCK, set, NULL);
}

static bool start_thread(void *(*body)(void *arg))
{
	pthread_t thread;

	return pthread_create(&thread, NULL, body, NULL) == 0 && pthread_detach(thread) == 0;
}

/* Returns the command's exit status, or a negative errno. Ctrl-C works as usual until the agent answers. */
static int converse(const struct remote *remote, struct err *err)
{
	int rc = guest_command_check(&command, err), fd = rc < 0 ? rc : remote_dial_agent(remote, err);

	if (fd < 0)
		return fd;
	block_signals(&ending_signals, (int[]){ SIGINT, SIGTERM, SIGHUP, SIGQUIT, 0 });
	block_signals(&other_signals, (int[]){ SIGUSR1, SIGUSR2, 0 });
	if (command.term)
		block_signals(&other_signals, (int[]){ SIGWINCH, SIGTSTP, SIGCONT, 0 });
	rc = command.term ? local_terminal_guard(err) : 0;
	if (rc < 0)
		return rc;
	local_terminal_take();
	command.window = local_terminal_window();
	if (command.timeout_ns)
		give_up_after(MIN(command.timeout_ns, UINT64_MAX / 2) + GUEST_TIMEOUT_GRACE_NS);
	rc = guest_command_start(&command, fd, err);
	if (rc < 0)
		return rc;
	if (!start_thread(send_input) || !start_thread(await_ending_signal) ||
	    !start_thread(follow_other_signals))
		return err_set(err, -EAGAIN, "cannot start the threads for stdin and signals");
	return guest_command_await(&command, write_output, NULL, err);
}

int command_exec(int argc, char **argv)
{
	struct remote remote = REMOTE_DEFAULT;
	bool has_terminal = false;
	const struct arg args[] = {
		REMOTE_ARGS(remote),
		{ "cwd", "DIR", "the command's working folder (the image's, or /)", .take = take_folder },
		{ "env", "NAME=VALUE", "set an environment variable; repeatable", .take = take_variable,
		  .repeats = true },
		{ "user", "USER[:GROUP]",
		  "run as this user of the guest, by name or number (the image's, or root)",
		  .take = take_user },
		{ "timeout", "TIME", "kill the command after this long, and exit 124",
		  .duration_ns = &command.timeout_ns },
		{ "tty", NULL, "give the command a terminal, and pass every key to it",
		  .flag = &has_terminal },
		{ 0 },
	};
	struct usage usage = {
		"exec --api-sock PATH [OPTION]... [-- COMMAND [ARGUMENT]...]",
		"Runs a command in the guest, passing on its input, output and exit status.\n"
		"With no command, it runs the Entrypoint and Cmd of the root disk's container image.",
		args,
		NULL,
		-1,
		EXIT_BLKVM_FAILED
	};
	struct err err;
	int rc;

	for (char **word = remote_parse(&remote, &usage, argc, argv); *word; word++)
		guest_command_add(&command, EXEC_ARGUMENT, *word);
	if (has_terminal) {
		const char *term = getenv("TERM");

		command.term = term && term[0] ? term : GUEST_TERM_DEFAULT;
	}
	/* A background job that reads its terminal is normally stopped. With this, its stdin just ends. */
	signal(SIGTTIN, SIG_IGN);
	rc = converse(&remote, &err);
	local_terminal_release();
	/* Unless the command has handled the signal, our parent must see that it was the cause. */
	if (ending_signal && (rc < 0 || rc == 128 + ending_signal))
		die_of(ending_signal);
	if (rc == -EPIPE)
		return 128 + SIGPIPE;
	return rc < 0 ? args_fail(&err, EXIT_BLKVM_FAILED) : rc;
}
