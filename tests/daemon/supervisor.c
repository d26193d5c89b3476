/* Receives the daemon's notices on a unix socket, and passes the stored descriptors to its next start. */
#include "tests/daemon/supervisor.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/wire.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "vhost/protocol.h"

enum {
	FIRST_FD = 3,
	STORED_MAX = 2048,
};

struct supervisor {
	struct node *node;
	const char *const *node_env;
	const char *path;
	int fd;
	bool ready, stopping;
	char pid_entry[32];
	struct {
		const char *name;
		int fd;
	} stored[STORED_MAX];
	size_t count;
};

void supervisor_store(struct supervisor *supervisor, const char *name, int fd)
{
	assert_true(supervisor->count < STORED_MAX);
	supervisor->stored[supervisor->count].name = rig_format("%s", name);
	supervisor->stored[supervisor->count++].fd = fd;
}

int supervisor_stored_fd(const struct supervisor *supervisor, size_t index)
{
	assert_true(index < supervisor->count);
	return supervisor->stored[index].fd;
}

static void remove_named(struct supervisor *supervisor, const char *name)
{
	size_t left = 0;

	for (size_t i = 0; i < supervisor->count; i++) {
		if (strcmp(supervisor->stored[i].name, name) == 0)
			close(supervisor->stored[i].fd);
		else
			supervisor->stored[left++] = supervisor->stored[i];
	}
	supervisor->count = left;
}

static void heed(struct supervisor *supervisor, char *text, int fd)
{
	const char *name = "stored";
	bool stores = false, removes = false;

	for (const char *line; (line = strsep(&text, "\n"));) {
		supervisor->ready |= strcmp(line, "READY=1") == 0;
		supervisor->stopping |= strcmp(line, "STOPPING=1") == 0;
		stores |= strcmp(line, "FDSTORE=1") == 0;
		removes |= strcmp(line, "FDSTOREREMOVE=1") == 0;
		if (str_starts(line, "FDNAME="))
			name = line + strlen("FDNAME=");
	}
	assert_int_equal(stores, fd >= 0);
	assert_null(strchr(name, ':'));
	if (removes)
		remove_named(supervisor, name);
	if (stores)
		supervisor_store(supervisor, name, fd);
}

size_t supervisor_count(struct supervisor *supervisor)
{
	for (;;) {
		char text[256] = "";
		union {
			struct cmsghdr aligned;
			char bytes[CMSG_SPACE(sizeof(int))];
		} space;
		struct iovec iov = { text, sizeof(text) - 1 };
		struct msghdr message = { .msg_iov = &iov,
					  .msg_iovlen = 1,
					  .msg_control = &space,
					  .msg_controllen = sizeof(space) };
		int fd = -1;

		if (recvmsg(supervisor->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0)
			return supervisor->count;
		assert_false(message.msg_flags & (MSG_TRUNC | MSG_CTRUNC));
		if (message.msg_controllen)
			memcpy(&fd, space.bytes + CMSG_LEN(0), sizeof(fd));
		heed(supervisor, text, fd);
	}
}

/* Runs in the child. It first moves the stored descriptors clear of the numbers that they are to get. */
static void pass_stored(void *arg)
{
	struct supervisor *supervisor = arg;
	int count = (int)supervisor->count;

	for (int i = 0; i < count; i++)
		supervisor->stored[i].fd = fcntl(supervisor->stored[i].fd, F_DUPFD_CLOEXEC, FIRST_FD + count);
	for (int i = 0; i < count; i++)
		dup2(supervisor->stored[i].fd, FIRST_FD + i);
	snprintf(supervisor->pid_entry, sizeof(supervisor->pid_entry), "LISTEN_PID=%d", getpid());
}

void supervisor_spawn(struct supervisor *supervisor)
{
	AUTO_BUF struct buf names = { 0 };

	buf_printf(&names, "LISTEN_FDNAMES=");
	for (size_t i = 0; i < supervisor->count; i++)
		buf_printf(&names, "%s%s", i ? ":" : "", supervisor->stored[i].name);
	supervisor->node->spec.env = list_join(
		supervisor->node_env,
		LIST(rig_format("NOTIFY_SOCKET=%s", supervisor->path), supervisor->pid_entry,
		     rig_format("LISTEN_FDS=%zu", supervisor->count), rig_format("%s", names.data)));
	supervisor->ready = supervisor->stopping = false;
	node_spawn(supervisor->node);
}

static bool is_ready(struct supervisor *supervisor)
{
	process_check(supervisor->node->process);
	supervisor_count(supervisor);
	return supervisor->ready;
}

void supervisor_await(struct supervisor *supervisor)
{
	WAIT_UNTIL(is_ready(supervisor));
}

struct supervisor *supervisor_start(struct node *node)
{
	struct supervisor *supervisor = rig_keep(NEW(struct supervisor));
	struct sockaddr_un address;

	supervisor->node = node;
	supervisor->node_env = node->spec.env;
	supervisor->path = temp_path("notify");
	supervisor->fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	STR_SET(supervisor->pid_entry, "LISTEN_PID=");
	assert_int_equal(vhost_socket_address(supervisor->path, &address, NULL), 0);
	assert_int_equal(bind(supervisor->fd, (struct sockaddr *)&address, sizeof(address)), 0);
	node->spec.prepare = (struct process_hook){ pass_stored, supervisor };
	supervisor_spawn(supervisor);
	supervisor_await(supervisor);
	return supervisor;
}

void supervisor_signal(struct supervisor *supervisor, int signal)
{
	supervisor_count(supervisor);
	if (signal == SIGKILL)
		node_kill(supervisor->node);
	else
		node_stop(supervisor->node);
	supervisor_count(supervisor);
	assert_int_equal(supervisor->stopping, signal != SIGKILL);
}

void supervisor_restart(struct supervisor *supervisor, int signal)
{
	supervisor_signal(supervisor, signal);
	supervisor_spawn(supervisor);
	supervisor_await(supervisor);
}
