/* Moves one byte at a time between the standard streams and the serial port. */
#include "vmm-shim/vm/console.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	ESCAPE_KEY = 'A' - '@',
	QUIT_KEY = 'x',
};

void console_init(struct console *console)
{
	bool is_terminal = tcgetattr(STDIN_FILENO, &console->saved) == 0;
	pid_t foreground = tcgetpgrp(STDIN_FILENO);

	/* A background job that touches its terminal would be stopped, so it takes no input. */
	console->has_input = !is_terminal || foreground < 0 || foreground == getpgrp();
	console->is_terminal = is_terminal && console->has_input;
}

void console_take_terminal(const struct console *console)
{
	struct termios raw = console->saved;

	if (!console->is_terminal)
		return;
	cfmakeraw(&raw);
	raw.c_oflag = console->saved.c_oflag; /* our own log lines end in a bare newline */
	tcsetattr(STDIN_FILENO, TCSANOW, &raw);
}

void console_restore_terminal(const struct console *console)
{
	if (console->is_terminal)
		tcsetattr(STDIN_FILENO, TCSANOW, &console->saved);
}

/* Another process may have made the descriptor non-blocking. */
static bool should_retry(int fd, short events)
{
	if (errno != EAGAIN)
		return errno == EINTR;
	poll(&(struct pollfd){ .fd = fd, .events = events }, 1, -1);
	return true;
}

void console_print(uint8_t byte)
{
	while (write(STDOUT_FILENO, &byte, 1) < 0 && should_retry(STDOUT_FILENO, POLLOUT))
		continue;
}

static bool read_key(uint8_t *key)
{
	ssize_t got;

	while ((got = read(STDIN_FILENO, key, 1)) < 0 && should_retry(STDIN_FILENO, POLLIN))
		continue;
	return got == 1;
}

static void *input_main(void *arg)
{
	struct console *console = arg;
	uint8_t key;

	pthread_setname_np(pthread_self(), "console");
	while (read_key(&key)) {
		if (console->is_terminal && key == ESCAPE_KEY && read_key(&key) && key == QUIT_KEY)
			machine_cut_power(console->machine);
		/* On a terminal, drop keys that a hung guest does not read, so that Ctrl-A x still works. */
		uart_feed(&machine_parts(console->machine)->uart, key, !console->is_terminal);
	}
	return NULL;
}

int console_start_input(struct console *console, struct machine *machine, struct err *err)
{
	pthread_t thread;
	int failure;

	console->machine = machine;
	if (!console->has_input)
		return 0;
	failure = pthread_create(&thread, NULL, input_main, console);
	if (failure)
		return err_set(err, -failure, "cannot start the console's thread: %s", strerror(failure));
	pthread_detach(thread);
	return 0;
}
