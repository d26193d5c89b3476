/*
 * The guest's half of `blkvm exec`: runs one command in a process group of its own, and relays its streams.
 * The request ends when the command exits, even if it left other processes running. A timeout, or the loss of
 * the connection to the host, kills the whole group. A command with a terminal has that for all three
 * streams, and its whole session is killed.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/mem.h"
#include "vmm-shim/agent/agent.h"

enum {
	STREAMS = 3,
	/* Bounds how long a command that ignores its input outlives its client. See relay_turn. */
	PROBE_INTERVAL_MS = 1000,
	/* More than the kernel buffers for a terminal's output. */
	TERMINAL_BUFFER_BYTES = 128 * 1024,
};

struct invocation {
	uint64_t timeout_ns;
	VEC(char *) arguments;
	VEC(char *) variables;
	const char *folder, *user; /* NULL for the image's */
	const char *terminal_size; /* NULL for pipes */
};

struct relay {
	int host_fd, exit_fd;
	int streams[STREAMS]; /* our ends of the command's pipes; -1 once closed */
	struct terminal terminal;
	bool kills_group; /* when the command exits */
	struct frame input;
	size_t input_done; /* bytes of `input` that the command has taken */
};

/* For the signal handler. */
static pid_t command_pid;
static volatile sig_atomic_t timed_out;

static int parse(const struct frame *request, struct invocation *call, struct err *err)
{
	struct reader in = reader_of(request->payload.data, request->payload.len);

	call->timeout_ns = read_u64(&in);
	while (in.left && !in.bad) {
		uint8_t kind = read_u8(&in);
		char *text = (char *)read_span(&in, strlen((const char *)in.at) + 1);

		if (kind == EXEC_ARGUMENT)
			vec_push(&call->arguments, text);
		else if (kind == EXEC_VARIABLE)
			vec_push(&call->variables, text);
		else if (kind == EXEC_FOLDER)
			call->folder = text;
		else if (kind == EXEC_USER)
			call->user = text;
		else if (kind == EXEC_TERMINAL)
			call->terminal_size = text;
		else
			in.bad = true;
	}
	if (in.bad)
		return err_set(err, -EPROTO,
			       "the agent does not understand this request; run `blkvm setup` again");
	return 0;
}

/* Takes the image's command if the request has none, and ends the arguments with NULL. */
static int complete_arguments(struct invocation *call, struct err *err)
{
	const struct image_config *config = agent_config();

	if (call->arguments.len == 0) {
		for (size_t i = 0; i < config->command.len; i++)
			vec_push(&call->arguments, config->command.items[i]);
	}
	if (call->arguments.len == 0)
		return err_set(
			err, -EINVAL,
			"the root disk has no Entrypoint or Cmd from a container image; name a command");
	vec_push(&call->arguments, NULL);
	return 0;
}

static int take_place_and_user(const struct invocation *call, struct err *err)
{
	int rc = call->folder && call->folder[0] == '/' ? 0 : agent_enter_working_dir(err);

	if (rc == 0)
		rc = agent_switch_user(call->user, err);
	if (rc == 0 && call->folder && chdir(call->folder) < 0)
		return err_sys(err, "cannot enter %s in the guest", call->folder);
	return rc;
}

static _Noreturn void become_command(const struct invocation *call, const int streams[STREAMS])
{
	int status = EXIT_BLKVM_FAILED, rc;
	struct err err;
	sigset_t none;

	setsid();
	for (int fd = 0; fd < STREAMS; fd++)
		dup2(streams[fd], fd);
	if (call->terminal_size)
		ioctl(STDIN_FILENO, TIOCSCTTY, 0);
	signal(SIGPIPE, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	agent_set_environment(call->variables.items, call->variables.len);
	rc = take_place_and_user(call, &err);
	if (rc == 0) {
		execvp(call->arguments.items[0], call->arguments.items);
		rc = err_sys(&err, "cannot run %s in the guest", call->arguments.items[0]);
		status = rc == -ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
	}
	dprintf(STDERR_FILENO, "blkvm: %s\n", err.text);
	_exit(status);
}

/* Kills the process itself first, as it may not have made its group yet. */
static void kill_command(void)
{
	kill(command_pid, SIGKILL);
	kill(-command_pid, SIGKILL);
}

/* The timeout is a signal, because the relay may be blocked on a host that is not reading. */
static void on_timeout(int signal)
{
	int saved_errno = errno;

	(void)signal;
	timed_out = true;
	kill_command();
	errno = saved_errno;
}

static void set_timeout(uint64_t timeout_ns)
{
	uint64_t us = div_round_up(timeout_ns, NS_PER_US);
	struct itimerval timer = { .it_value = { (time_t)(us / 1000000), (long)(us % 1000000) } };

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_timeout, .sa_flags = SA_RESTART }, NULL);
	setitimer(ITIMER_REAL, &timer, NULL);
}

static void close_stream(struct relay *relay, int stream)
{
	cleanup_close(&relay->streams[stream]);
	relay->streams[stream] = -1;
}

/* Opens both ends of each stream. `theirs` gets the command's ends. */
static int open_streams(const struct invocation *call, struct relay *relay, int theirs[STREAMS],
			struct err *err)
{
	int rc = call->terminal_size ? terminal_open(&relay->terminal, call->terminal_size, err) : 0;

	for (int fd = 0; rc == 0 && fd < STREAMS; fd++) {
		int ends[2];

		if (call->terminal_size) {
			theirs[fd] = fcntl(relay->terminal.slave_fd, F_DUPFD_CLOEXEC, STREAMS);
			relay->streams[fd] = fcntl(relay->terminal.master_fd, F_DUPFD_CLOEXEC, STREAMS);
		} else if (pipe2(ends, O_CLOEXEC) == 0) {
			theirs[fd] = ends[fd != STDIN_FILENO];
			relay->streams[fd] = ends[fd == STDIN_FILENO];
		}
		if (theirs[fd] < 0 || fcntl(relay->streams[fd], F_SETFL, O_NONBLOCK) < 0)
			return err_sys(err, "the guest cannot make the command's streams");
	}
	if (call->terminal_size)
		close_stream(relay, STDERR_FILENO);
	return rc;
}

static int spawn(const struct invocation *call, struct relay *relay, struct err *err)
{
	int theirs[STREAMS] = { -1, -1, -1 }, rc;
	sigset_t child_ended;

	sigemptyset(&child_ended);
	sigaddset(&child_ended, SIGCHLD);
	sigprocmask(SIG_SETMASK, &child_ended, NULL);
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP }, NULL);
	relay->exit_fd = signalfd(-1, &child_ended, SFD_CLOEXEC);
	if (relay->exit_fd < 0)
		return err_sys(err, "the guest cannot watch a process");
	rc = open_streams(call, relay, theirs, err);
	if (rc < 0)
		return rc;
	command_pid = fork();
	if (command_pid < 0)
		return err_sys(err, "the guest cannot start a process");
	if (command_pid == 0)
		become_command(call, theirs);
	for (int fd = 0; fd < STREAMS; fd++)
		close(theirs[fd]);
	set_timeout(call->timeout_ns);
	return 0;
}

/* Forwards a chunk of output. Returns its length, or a negative errno if the host is gone. */
static int pass_output(struct relay *relay, int stream)
{
	char chunk[FRAME_CHUNK_BYTES];
	ssize_t got = read(relay->streams[stream], chunk, sizeof(chunk));
	int rc;

	if (got == 0)
		close_stream(relay, stream);
	if (got <= 0)
		return 0;
	rc = frame_send(relay->host_fd, stream == STDOUT_FILENO ? FRAME_STDOUT : FRAME_STDERR, chunk,
			(size_t)got);
	return rc < 0 ? rc : (int)got;
}

static bool holds_input(const struct relay *relay)
{
	return relay->streams[STDIN_FILENO] >= 0 && relay->input_done < relay->input.payload.len;
}

static void pass_input(struct relay *relay)
{
	const struct buf *data = &relay->input.payload;
	ssize_t step = write(relay->streams[STDIN_FILENO], data->data + relay->input_done,
			     data->len - relay->input_done);

	if (step >= 0)
		relay->input_done += (size_t)step;
	else if (errno != EAGAIN)
		close_stream(relay, STDIN_FILENO);
}

/* Carries out a frame from the host that is not input. */
static int take_control(struct relay *relay)
{
	struct reader in = reader_of(relay->input.payload.data, relay->input.payload.len);

	relay->input.payload.len = 0;
	if (relay->input.type == FRAME_RESIZE) {
		uint16_t rows = read_u16(&in), columns = read_u16(&in);

		terminal_resize(&relay->terminal, rows, columns);
	} else if (relay->input.type == FRAME_SIGNAL) {
		int signal = read_u8(&in);

		relay->kills_group |= read_u8(&in) != 0;
		/* The command may not have made its group yet. */
		if (kill(-command_pid, signal) < 0)
			kill(command_pid, signal);
	} else {
		return -EPROTO;
	}
	return 0;
}

static int take_input(struct relay *relay)
{
	if (frame_receive(relay->host_fd, &relay->input, NULL) < 0)
		return -ECONNRESET;
	relay->input_done = 0;
	if (relay->input.type != FRAME_STDIN)
		return take_control(relay);
	if (relay->input.payload.len == 0)
		close_stream(relay, STDIN_FILENO);
	return 0;
}

/*
 * Waits for events and relays them. Returns 1 once the command has exited, or an error if the host is gone.
 */
static int relay_turn(struct relay *relay)
{
	enum {
		HOST = STREAMS,
		EXIT
	};
	bool held = holds_input(relay);
	bool offers_end = relay->terminal.master_fd >= 0 && relay->streams[STDIN_FILENO] < 0;
	int wait_ms = held ? PROBE_INTERVAL_MS : offers_end ? TERMINAL_END_INTERVAL_MS : -1;
	struct pollfd ready[] = {
		{ .fd = held ? relay->streams[STDIN_FILENO] : -1, .events = POLLOUT },
		{ .fd = relay->streams[STDOUT_FILENO], .events = POLLIN },
		{ .fd = relay->streams[STDERR_FILENO], .events = POLLIN },
		[HOST] = { .fd = held ? -1 : relay->host_fd, .events = POLLIN },
		[EXIT] = { .fd = relay->exit_fd, .events = POLLIN },
	};

	if (offers_end)
		terminal_end_input(&relay->terminal);
	/*
	 * While the command leaves its input unread we do not read the host's socket, so only a write can
	 * show that the host has gone. Send an empty frame as a probe.
	 */
	if (poll(ready, ARRAY_LEN(ready), wait_ms) == 0 && held)
		return frame_send(relay->host_fd, FRAME_STDOUT, NULL, 0);
	if (ready[EXIT].revents)
		return 1;
	if (ready[HOST].revents && take_input(relay) < 0)
		return -ECONNRESET;
	if (holds_input(relay))
		pass_input(relay);
	for (int stream = STDOUT_FILENO; stream < STREAMS; stream++) {
		if (ready[stream].revents && pass_output(relay, stream) < 0)
			return -ECONNRESET;
	}
	return 0;
}

/* Forwards only the output that is in the pipe already, since a background process may write for ever. */
static void drain(struct relay *relay, int stream)
{
	int left = TERMINAL_BUFFER_BYTES, step;

	/* FIONREAD would count only a part of what a terminal holds. */
	if (relay->terminal.master_fd < 0)
		ioctl(relay->streams[stream], FIONREAD, &left);
	while (left > 0 && (step = pass_output(relay, stream)) > 0)
		left -= step;
}

static int relay_to_end(struct relay *relay)
{
	int rc, status = 0;

	while ((rc = relay_turn(relay)) == 0)
		continue;
	set_timeout(0);
	relay->kills_group |= rc < 0 || timed_out;
	if (relay->kills_group)
		kill_command();
	if (relay->kills_group && relay->terminal.master_fd >= 0)
		terminal_kill_session(command_pid);
	waitpid(command_pid, &status, 0);
	drain(relay, STDOUT_FILENO);
	drain(relay, STDERR_FILENO);
	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	return timed_out ? EXIT_TIMED_OUT : 128 + WTERMSIG(status);
}

int agent_exec(int fd, const struct frame *request, struct err *err)
{
	struct invocation call = { 0 };
	struct relay relay = { .host_fd = fd, .terminal.master_fd = -1 };
	int rc = parse(request, &call, err);

	if (rc == 0)
		rc = complete_arguments(&call, err);
	if (rc == 0)
		rc = spawn(&call, &relay, err);
	if (rc == 0)
		rc = relay_to_end(&relay);
	frame_free(&relay.input);
	free(call.arguments.items);
	free(call.variables.items);
	return rc;
}
