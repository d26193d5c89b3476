/*
 * `blkvm exec`. One thread sends stdin to the agent, while the main thread writes out the command's output.
 * If this process dies, the agent sees the connection close and kills the command.
 */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "vmm-shim/channel/frame.h"
#include "vmm-shim/cli/commands.h"
#include "vmm-shim/cli/remote.h"

/*
 * The agent enforces the timeout. We exit this much later regardless, in case the guest hangs or ignores it.
 */
#define TIMEOUT_GRACE_S 10

static void add_word(struct buf *words, enum exec_word kind, const char *text)
{
	buf_put_u8(words, (uint8_t)kind);
	buf_put(words, text, strlen(text) + 1);
}

static int take_variable(void *words, const char *value, struct err *err)
{
	if (value[0] == '=' || !strchr(value, '='))
		return err_set(err, -EINVAL, "\"%s\" is not of the form NAME=VALUE", value);
	add_word(words, EXEC_VARIABLE, value);
	return 0;
}

static int take_folder(void *words, const char *value, struct err *err)
{
	(void)err;
	add_word(words, EXEC_FOLDER, value);
	return 0;
}

static int take_user(void *words, const char *value, struct err *err)
{
	(void)err;
	add_word(words, EXEC_USER, value);
	return 0;
}

/* Returns whether to retry. Another process that shares our streams may have made them non-blocking. */
static bool await_stream(int fd, short events)
{
	return errno == EINTR || (errno == EAGAIN && poll(&(struct pollfd){ fd, events, 0 }, 1, -1) > 0);
}

static void *send_input(void *agent_fd)
{
	int fd = *(int *)agent_fd;
	char chunk[FRAME_CHUNK_BYTES];
	ssize_t got;

	do {
		while ((got = read(STDIN_FILENO, chunk, sizeof(chunk))) < 0 &&
		       await_stream(STDIN_FILENO, POLLIN))
			continue;
	} while (frame_send(fd, FRAME_STDIN, chunk, (size_t)MAX(got, 0)) == 0 && got > 0);
	return NULL;
}

static int pass_on(int fd, const struct buf *data, struct err *err)
{
	for (size_t done = 0; done < data->len;) {
		ssize_t step = write(fd, data->data + done, data->len - done);

		if (step < 0 && !await_stream(fd, POLLOUT))
			return err_sys(err, "cannot write the command's output");
		done += (size_t)MAX(step, 0);
	}
	return 0;
}

/* Relays the command's output. Returns its exit status, or a negative errno. */
static int receive_output(int fd, struct err *err)
{
	AUTO_FRAME struct frame frame = { 0 };
	int rc;

	while ((rc = frame_receive(fd, &frame, err)) == 0) {
		if (frame.type == FRAME_DONE)
			return frame.payload.data[0];
		if (frame.type != FRAME_STDOUT && frame.type != FRAME_STDERR)
			return frame_refuse(&frame, err);
		rc = pass_on(frame.type == FRAME_STDOUT ? STDOUT_FILENO : STDERR_FILENO, &frame.payload, err);
		if (rc < 0)
			return rc == -EPIPE ? 128 + SIGPIPE : rc;
	}
	return rc;
}

static void on_overdue(int signal)
{
	(void)signal;
	_exit(EXIT_TIMED_OUT);
}

static int converse(const struct remote *remote, const struct buf *words, uint64_t timeout_ns,
		    struct err *err)
{
	static int fd; /* static, as the input thread may outlive this call */
	struct itimerval overdue = { .it_value.tv_sec = (time_t)(timeout_ns / NS_PER_S) + TIMEOUT_GRACE_S };
	AUTO_BUF struct buf request = { 0 };
	pthread_t thread;

	buf_put_u64(&request, timeout_ns);
	buf_put(&request, words->data, words->len);
	if (request.len > FRAME_BYTES_MAX)
		return err_set(err, -E2BIG, "the command and its variables are longer than %d bytes",
			       FRAME_BYTES_MAX);
	fd = remote_dial_agent(remote, err);
	if (fd < 0)
		return fd;
	signal(SIGALRM, on_overdue);
	if (timeout_ns)
		setitimer(ITIMER_REAL, &overdue, NULL);
	if (frame_send(fd, FRAME_EXEC, request.data, request.len) < 0)
		return err_sys(err, "cannot send the command to the guest");
	if (pthread_create(&thread, NULL, send_input, &fd) != 0)
		return err_set(err, -EAGAIN, "cannot start a thread for stdin");
	pthread_detach(thread);
	return receive_output(fd, err);
}

int command_exec(int argc, char **argv)
{
	struct remote remote = REMOTE_DEFAULT;
	AUTO_BUF struct buf words = { 0 };
	uint64_t timeout_ns = 0;
	const struct arg args[] = {
		REMOTE_ARGS(remote),
		{ "cwd", "DIR", "the command's working folder (the image's, or /)", .take = take_folder },
		{ "env", "NAME=VALUE", "set an environment variable; repeatable", .take = take_variable,
		  .repeats = true },
		{ "user", "USER[:GROUP]",
		  "run as this user of the guest, by name or number (the image's, or root)",
		  .take = take_user },
		{ "timeout", "TIME", "kill the command after this long, and exit 124",
		  .duration_ns = &timeout_ns },
		{ 0 },
	};
	struct usage usage = {
		"exec --api-sock PATH [OPTION]... [-- COMMAND [ARGUMENT]...]",
		"Runs a command in the guest, passing on its input, output and exit status.\n"
		"With no command, it runs the Entrypoint and Cmd of the root disk's container image.",
		args,
		&words,
		-1,
		EXIT_BLKVM_FAILED
	};
	struct err err;
	int rc;

	for (char **word = remote_parse(&remote, &usage, argc, argv); *word; word++)
		add_word(&words, EXEC_ARGUMENT, *word);
	/* A background job that reads its terminal is normally stopped. With this, its stdin just ends. */
	signal(SIGTTIN, SIG_IGN);
	rc = converse(&remote, &words, timeout_ns, &err);
	return rc < 0 ? args_fail(&err, EXIT_BLKVM_FAILED) : rc;
}
