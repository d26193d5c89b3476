/*
 * Starts the confined process, carries its messages, and ends it if it loops or falls silent. The process is
 * a new run of this program and not just a fork, so it has none of our memory, environment or descriptors.
 */
#include "tools/blkctl/files/job.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/units.h"
#include "tools/blkctl/files/replies.h"
#include "tools/blkctl/teardown.h"

/*
 * The process may compute for 5 s, and 1 s more for every 2 MiB that it has read. That is many times what a
 * sound filesystem needs, whatever its size.
 */
#define CPU_BASE_NS (5 * NS_PER_S)
#define CPU_NS_PER_BYTE (NS_PER_S / (2 * MIB))
enum {
	POLL_MS = 100,
	/* For a process that neither computes nor talks. Polls are counted, so that Ctrl-Z uses none up. */
	IDLE_POLLS_MAX = 600,
	RECEIVE_BYTES = 256 * 1024,
	CHANGED_PER_MESSAGE = 4096,
};

struct process {
	pid_t pid;
	int fd;
	clockid_t cpu_clock;
	struct replies replies;
};

/* Returns 0 or a positive errno. */
static int spawn(pid_t *pid, int channel)
{
	const char *libraries = getenv("LD_LIBRARY_PATH");
	AUTO_FREE char *setting = libraries ? str_format("LD_LIBRARY_PATH=%s", libraries) : NULL;
	posix_spawn_file_actions_t actions;
	int rc = posix_spawn_file_actions_init(&actions);

	if (rc != 0)
		return rc;
	rc = posix_spawn_file_actions_adddup2(&actions, channel, STDIN_FILENO);
	if (rc == 0)
		rc = posix_spawn_file_actions_addclosefrom_np(&actions, STDIN_FILENO + 1);
	if (rc == 0)
		rc = posix_spawn(pid, "/proc/self/exe", &actions, NULL,
				 (char *[]){ "blkctl", CONFINED_ARGUMENT, NULL },
				 (char *[]){ setting, NULL });
	posix_spawn_file_actions_destroy(&actions);
	return rc;
}

static int start(struct process *process, struct err *err)
{
	int ends[2], rc;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return err_sys(err, "cannot start the process that reads the filesystem");
	process->fd = ends[0];
	rc = spawn(&process->pid, ends[1]);
	close(ends[1]);
	if (rc == 0) {
		teardown_add_child(process->pid);
		rc = clock_getcpuclockid(process->pid, &process->cpu_clock);
	}
	if (rc != 0)
		return err_set(err, -rc, "cannot start the process that reads the filesystem: %s",
			       strerror(rc));
	return 0;
}

/* Returns the status that waitpid gives. */
static int stop(struct process *process)
{
	int status = 0;

	if (process->pid) {
		kill(process->pid, SIGKILL);
		teardown_forget_child(process->pid);
		waitpid(process->pid, &status, 0);
		process->pid = 0;
	}
	return status;
}

static int report_end(struct process *process, struct err *err)
{
	int status = stop(process);

	if (WIFSIGNALED(status))
		return err_set(
			err, -EIO,
			"the process that reads the filesystem died (%s); the filesystem may be damaged",
			strsignal(WTERMSIG(status)));
	return err_set(err, -EIO, "the process that reads the filesystem ended early, with status %d",
		       WEXITSTATUS(status));
}

static int await(struct process *process, short event, struct err *err)
{
	uint64_t limit_ns = CPU_BASE_NS + process->replies.read_bytes * CPU_NS_PER_BYTE, before_ns = 0;

	for (unsigned idle_polls = 0; idle_polls < IDLE_POLLS_MAX;) {
		int ready = poll(&(struct pollfd){ process->fd, event }, 1, POLL_MS);
		struct timespec used = { 0 };
		uint64_t used_ns;

		clock_gettime(process->cpu_clock, &used);
		used_ns = (uint64_t)used.tv_sec * NS_PER_S + (uint64_t)used.tv_nsec;
		if (used_ns > limit_ns)
			return err_set(err, -ELOOP,
				       "reading the filesystem took more than its limit of %s of CPU time; "
				       "the filesystem probably has a loop",
				       duration_text(limit_ns / NS_PER_S * NS_PER_S).text);
		if (ready > 0)
			return 0;
		idle_polls += used_ns == before_ns;
		before_ns = used_ns;
	}
	return err_set(err, -ETIMEDOUT, "the process that reads the filesystem has stopped answering");
}

/* Empties `out`. If the process has gone, the next receive finds its last words or its end. */
static int send_all(struct process *process, struct buf *out, struct err *err)
{
	int rc = 0;

	for (size_t sent = 0; rc == 0 && sent < out->len;) {
		ssize_t len =
			send(process->fd, out->data + sent, out->len - sent, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (len >= 0)
			sent += (size_t)len;
		else if (errno == EAGAIN)
			rc = await(process, POLLOUT, err);
		else
			break;
	}
	out->len = 0;
	return rc;
}

static int receive(struct process *process, struct err *err)
{
	struct buf *received = &process->replies.received;
	int rc = await(process, POLLIN, err);
	ssize_t len;

	if (rc < 0)
		return rc;
	len = recv(process->fd, buf_reserve(received, RECEIVE_BYTES), RECEIVE_BYTES, 0);
	if (len <= 0)
		return report_end(process, err);
	received->len += (size_t)len;
	return 0;
}

/* Empties `body`. */
static void put_message(struct buf *out, enum message_type type, struct buf *body)
{
	buf_put_u8(out, (uint8_t)type);
	buf_put_u32(out, (uint32_t)body->len);
	buf_put(out, body->data, body->len);
	body->len = 0;
}

static void put_start(struct buf *out, const struct job *job)
{
	AUTO_BUF struct buf body = { 0 };

	for (size_t i = 0; i < JOB_DISKS_MAX && job->disks[i].name; i++) {
		buf_put_u64(&body, job->disks[i].size_bytes);
		buf_put_str(&body, job->disks[i].name);
		put_message(out, MESSAGE_DISK, &body);
	}
	for (size_t i = 1; i <= job->changed_count; i++) {
		buf_put_u64(&body, job->changed[i - 1].offset_bytes);
		buf_put_u64(&body, job->changed[i - 1].len_bytes);
		if (i % CHANGED_PER_MESSAGE == 0 || i == job->changed_count)
			put_message(out, MESSAGE_CHANGED, &body);
	}
	buf_put_u8(&body, (uint8_t)job->kind);
	buf_put_u32(&body, job->partition);
	if (job->request.len)
		buf_put(&body, job->request.data, job->request.len);
	put_message(out, MESSAGE_START, &body);
}

int job_run(const struct job *job, struct err *err)
{
	struct process process = { .fd = -1, .replies.job = job };
	struct replies *replies = &process.replies;
	int rc = start(&process, err);

	put_start(&replies->answer, job);
	while (rc == 0 && !replies->is_done) {
		rc = replies->answer.len ? send_all(&process, &replies->answer, err) : receive(&process, err);
		if (rc == 0)
			rc = replies_take(replies, err);
	}
	stop(&process);
	cleanup_close(&process.fd);
	replies_free(replies);
	return rc;
}
