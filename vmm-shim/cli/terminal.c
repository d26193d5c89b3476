/* Switches stdin's terminal to raw mode and back. */
#include "vmm-shim/cli/terminal.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

static struct termios saved, raw;
static _Atomic pid_t guard_pid;
/* Keeps a SIGCONT that comes as the command ends from making the terminal raw after its release. */
static pthread_mutex_t take_lock = PTHREAD_MUTEX_INITIALIZER;

struct window local_terminal_window(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		struct winsize size;

		if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col)
			return (struct window){ size.ws_row, size.ws_col };
	}
	return WINDOW_DEFAULT;
}

/* Once we have been stopped or killed, a shell may have chosen settings of its own, and those must stay. */
static void restore_if_raw(void)
{
	struct termios now;

	if (tcgetattr(STDIN_FILENO, &now) == 0 && now.c_iflag == raw.c_iflag && now.c_oflag == raw.c_oflag &&
	    now.c_lflag == raw.c_lflag)
		tcsetattr(STDIN_FILENO, TCSANOW, &saved);
}

/* It waits for the end of a pipe. Its own process group keeps a signal to the whole job from reaching it. */
static _Noreturn void guard_main(int pipe_fd)
{
	char byte;

	prctl(PR_SET_NAME, "blkvm-tty");
	dup2(pipe_fd, STDOUT_FILENO);
	closefrom(STDERR_FILENO);
	while (read(STDOUT_FILENO, &byte, 1) < 0 && errno == EINTR)
		continue;
	restore_if_raw();
	_exit(0);
}

static bool is_foreground(void)
{
	pid_t group = tcgetpgrp(STDIN_FILENO);

	return group < 0 || group == getpgrp();
}

int local_terminal_guard(struct err *err)
{
	int ends[2];
	pid_t pid;

	if (!is_foreground() || tcgetattr(STDIN_FILENO, &saved) < 0)
		return 0;
	raw = saved;
	cfmakeraw(&raw);
	signal(SIGTTOU, SIG_IGN);
	if (pipe2(ends, O_CLOEXEC) < 0 || (pid = fork()) < 0)
		return err_sys(err, "cannot start the process that restores the terminal");
	if (pid == 0)
		guard_main(ends[0]);
	setpgid(pid, pid);
	close(ends[0]);
	guard_pid = pid;
	return 0;
}

void local_terminal_take(void)
{
	sigset_t all, before;

	/* A signal's handler may release the terminal, so none may run in the thread that has the lock. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	pthread_mutex_lock(&take_lock);
	if (guard_pid && is_foreground())
		tcsetattr(STDIN_FILENO, TCSANOW, &raw);
	pthread_mutex_unlock(&take_lock);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void local_terminal_restore(void)
{
	if (guard_pid)
		restore_if_raw();
}

void local_terminal_release(void)
{
	pid_t pid = atomic_exchange(&guard_pid, 0);

	if (!pid)
		return;
	pthread_mutex_lock(&take_lock);
	restore_if_raw();
	pthread_mutex_unlock(&take_lock);
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
}
