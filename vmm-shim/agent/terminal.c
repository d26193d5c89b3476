/* The pseudo-terminal of a command that `blkvm exec --tty` runs. command.c relays its bytes. */
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "vmm-shim/agent/agent.h"

int terminal_open(struct terminal *terminal, const char *size, struct err *err)
{
	int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
	struct termios settings;
	char *rest;
	uint16_t rows = (uint16_t)strtoul(size, &rest, 10);

	terminal->master_fd = posix_openpt(flags);
	if (terminal->master_fd < 0 || unlockpt(terminal->master_fd) < 0)
		return err_sys(err, "the guest cannot make a terminal with /dev/ptmx");
	terminal->slave_fd = ioctl(terminal->master_fd, TIOCGPTPEER, flags);
	if (terminal->slave_fd < 0 || tcgetattr(terminal->slave_fd, &settings) < 0)
		return err_sys(err, "the guest cannot open a terminal in /dev/pts");
	/* So that the erase key removes a whole character. */
	settings.c_iflag |= IUTF8;
	tcsetattr(terminal->slave_fd, TCSANOW, &settings);
	terminal_resize(terminal, rows, (uint16_t)strtoul(rest, NULL, 10));
	return 0;
}

void terminal_resize(const struct terminal *terminal, uint16_t rows, uint16_t columns)
{
	if (terminal->master_fd >= 0)
		ioctl(terminal->master_fd, TIOCSWINSZ,
		      &(struct winsize){ .ws_row = rows, .ws_col = columns });
}

/*
 * One character would not do. It may only finish a line, or be taken by a child of the shell, or be lost when
 * the shell changes the terminal's mode. So another is typed whenever all input has been read.
 */
void terminal_end_input(struct terminal *terminal)
{
	struct termios settings;
	struct timespec now;
	uint64_t now_ms;

	clock_gettime(CLOCK_MONOTONIC, &now);
	now_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / NS_PER_MS;
	if (now_ms - terminal->end_sent_ms < TERMINAL_END_INTERVAL_MS ||
	    poll(&(struct pollfd){ .fd = terminal->slave_fd, .events = POLLIN }, 1, 0) != 0 ||
	    tcgetattr(terminal->slave_fd, &settings) < 0 || settings.c_cc[VEOF] == _POSIX_VDISABLE)
		return;
	if (write(terminal->master_fd, &settings.c_cc[VEOF], 1) == 1)
		terminal->end_sent_ms = now_ms;
}

void terminal_kill_session(pid_t session)
{
	DIR *processes = opendir("/proc");

	if (!processes)
		return;
	for (const struct dirent *entry; (entry = readdir(processes));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10), group = pid > 0 ? getpgid(pid) : -1;

		/* Killing the group also catches a child that is forked meanwhile. */
		if (group > 1 && getsid(pid) == session)
			kill(-group, SIGKILL);
	}
	closedir(processes);
}
