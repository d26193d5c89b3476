/* Builds the agent's requests, and explains the answers of an older agent. */
#include "vmm-shim/guest.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/poll.h"
#include "base/units.h"

#define RETRY_MIN_NS (2 * NS_PER_MS)
#define RETRY_MAX_NS (200 * NS_PER_MS)
/* How every agent refuses a word that it does not know. */
#define UNKNOWN_WORD "the agent does not understand this request"

/* It sleeps for a twentieth of the time waited so far, so polling adds about 5%. */
bool guest_back_off(uint64_t start_ns, uint64_t limit_ns)
{
	uint64_t waited_ns = clock_now_ns() - start_ns;

	if (waited_ns >= limit_ns)
		return false;
	usleep((useconds_t)(MIN(MAX(waited_ns / 20, RETRY_MIN_NS), RETRY_MAX_NS) / NS_PER_US));
	return true;
}

int guest_await_agent(int (*attempt)(void *arg, struct err *err), void *arg, uint64_t wait_ns,
		      struct err *err)
{
	uint64_t start_ns = clock_now_ns();

	do {
		int rc = attempt(arg, err);

		if (rc != -EAGAIN)
			return rc;
	} while (guest_back_off(start_ns, wait_ns));
	return err_set(
		err, -ETIMEDOUT,
		"no agent answered in the guest within %s; it comes with the initramfs of `blkvm setup`",
		duration_text(wait_ns).text);
}

void guest_command_add(struct guest_command *command, enum exec_word kind, const char *text)
{
	buf_put_u8(&command->words, (uint8_t)kind);
	buf_put(&command->words, text, strlen(text) + 1);
}

/* TERM comes before the other variables, so that one of them may replace it. */
static void compose(const struct guest_command *command, struct buf *request)
{
	buf_put_u64(request, command->timeout_ns);
	if (command->term) {
		buf_printf(request, "%c%u %u", EXEC_TERMINAL, command->window.rows, command->window.columns);
		buf_put_u8(request, 0);
		buf_printf(request, "%cTERM=%s", EXEC_VARIABLE, command->term);
		buf_put_u8(request, 0);
	}
	if (command->words.len)
		buf_put(request, command->words.data, command->words.len);
}

int guest_command_check(const struct guest_command *command, struct err *err)
{
	AUTO_BUF struct buf request = { 0 };

	compose(command, &request);
	if (request.len > FRAME_BYTES_MAX)
		return err_set(err, -E2BIG, "the command and its variables are longer than %d bytes",
			       FRAME_BYTES_MAX);
	return 0;
}

int guest_command_start(struct guest_command *command, int fd, struct err *err)
{
	AUTO_BUF struct buf request = { 0 };
	int rc;

	compose(command, &request);
	command->fd = fd;
	rc = frame_send(fd, FRAME_EXEC, request.data, request.len);
	return rc < 0 ? err_set(err, -ECONNRESET, "cannot send the command to the guest: %s", strerror(-rc))
		      : 0;
}

static bool send_locked(struct guest_command *command, enum frame_type type, const void *payload, size_t len)
{
	int rc;

	pthread_mutex_lock(&command->send_lock);
	rc = frame_send(command->fd, type, payload, len);
	pthread_mutex_unlock(&command->send_lock);
	return rc == 0;
}

bool guest_command_feed(struct guest_command *command, const void *data, size_t len)
{
	size_t done = 0;

	do {
		size_t step = MIN(len - done, (size_t)FRAME_CHUNK_BYTES);

		if (!send_locked(command, FRAME_STDIN, step ? (const char *)data + done : NULL, step))
			return false;
		done += step;
	} while (done < len);
	return true;
}

bool guest_command_resize(struct guest_command *command, struct window window)
{
	AUTO_BUF struct buf size = { 0 };

	buf_put_u16(&size, window.rows);
	buf_put_u16(&size, window.columns);
	return send_locked(command, FRAME_RESIZE, size.data, size.len);
}

bool guest_command_signal(struct guest_command *command, int signal, bool kills_group)
{
	command->was_signalled = true;
	return send_locked(command, FRAME_SIGNAL, (uint8_t[]){ (uint8_t)signal, kills_group }, 2);
}

/* An agent of version 0 takes a SIGNAL frame for the loss of the host. */
static int read_status(const struct guest_command *command, const struct frame *done, struct err *err)
{
	int status = done->payload.data[0];

	if (done->payload.len == 1 && command->was_signalled && status == 128 + SIGKILL)
		return err_set(err, -ENOSYS,
			       "the guest's agent is too old to pass on a signal, and has killed the command "
			       "instead; " GUEST_AGENT_REMEDY);
	return status;
}

int guest_command_await(struct guest_command *command, guest_output_fn *take, void *arg, struct err *err)
{
	AUTO_FRAME struct frame frame = { 0 };
	int rc;

	while ((rc = frame_receive(command->fd, &frame, err)) == 0) {
		if (frame.type == FRAME_DONE)
			return read_status(command, &frame, err);
		if (frame.type != FRAME_STDOUT && frame.type != FRAME_STDERR)
			return frame_refuse(&frame, err);
		rc = take(arg, frame.type == FRAME_STDOUT ? STDOUT_FILENO : STDERR_FILENO, &frame.payload,
			  err);
		if (rc < 0)
			return rc;
	}
	if (rc == -EREMOTEIO && command->term && str_starts(frame_text(&frame), UNKNOWN_WORD))
		return err_set(err, -ENOSYS,
			       "the guest's agent is too old for a terminal; " GUEST_AGENT_REMEDY);
	return rc;
}

void guest_begin_put(int fd, const char *path, const char *name)
{
	AUTO_BUF struct buf request = { 0 };

	buf_put_str(&request, path);
	buf_put_str(&request, name);
	frame_send(fd, FRAME_PUT, request.data, request.len);
}

/* If the agent hung up, it sent the reason first. */
int guest_end_put(int fd, int rc, struct err *err)
{
	return rc < 0 && rc != -EPIPE ? rc : frame_await_done(fd, err);
}
