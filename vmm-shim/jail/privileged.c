/* The monitor and the vsock's process each send one request at a time, and get descriptors back. */
#include "vmm-shim/jail/privileged.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/mem.h"

enum request_type {
	REQUEST_DIAL_DISK,
	REQUEST_DIAL_VSOCK,
	REQUEST_DIAL_MEMORY,
	REQUEST_DIAL_GUEST,
	REQUEST_TAKE_CLIENT, /* comes with a descriptor, and has no answer */
	REQUEST_EXIT,
};

struct request {
	uint32_t type;
	uint32_t number;
};

/* The monitor could not make the socket blocking itself. */
static int dial_guest(const struct vm_spec *spec)
{
	int fd = unix_dial(spec->vsock_path);

	if (fd >= 0)
		fcntl(fd, F_SETFL, 0);
	return fd;
}

static int dial(const struct vm_spec *spec, const struct privileged_hooks *hooks, struct request request)
{
	if (request.type == REQUEST_DIAL_MEMORY && hooks->dial_memory)
		return hooks->dial_memory(hooks->owner);
	if (request.type == REQUEST_DIAL_DISK && request.number < spec->disk_count)
		return unix_dial(spec->disks[request.number].socket);
	return request.type == REQUEST_DIAL_GUEST ? dial_guest(spec) : -EINVAL;
}

/* The reply is a result, and a descriptor if that is not negative. An asker that does not read loses it. */
static void answer(int to_fd, int result)
{
	unix_send(to_fd, &result, sizeof(result), &result, result >= 0, MSG_DONTWAIT);
	cleanup_close(&result);
}

/* The vsock's process can ask for a port and nothing else. Returns false once it has gone. */
static bool serve_vsock(int fd, const struct vm_spec *spec)
{
	AUTO_FREE char *path = NULL;
	struct request request;

	if (recv(fd, &request, sizeof(request), MSG_DONTWAIT) != sizeof(request))
		return false;
	path = str_format("%s_%u", spec->vsock_path, request.number);
	answer(fd, request.type == REQUEST_DIAL_VSOCK && spec->vsock_path[0] ? unix_dial(path) : -EINVAL);
	return true;
}

/* Serves requests until the monitor exits. Returns whether it announced its exit. */
static bool serve(int fd, int vsock_fd, const struct vm_spec *spec, const struct privileged_hooks *hooks)
{
	struct pollfd askers[] = { { .fd = fd, .events = POLLIN }, { .fd = vsock_fd, .events = POLLIN } };
	struct request request;

	for (;;) {
		AUTO_CLOSE int client_fd = -1;

		if (poll(askers, ARRAY_LEN(askers), -1) < 0)
			continue;
		if (askers[1].revents && !serve_vsock(vsock_fd, spec))
			askers[1].fd = -1;
		if (!askers[0].revents)
			continue;
		if (unix_receive(fd, &request, sizeof(request), &client_fd, 1, 0) != sizeof(request))
			return false;
		if (request.type == REQUEST_EXIT)
			return true;
		if (request.type == REQUEST_TAKE_CLIENT && hooks->take_client)
			hooks->take_client(hooks->owner, client_fd);
		else
			answer(fd, dial(spec, hooks, request));
	}
}

/*
 * Waits until the monitor's sockets are closed. We get a new parent as soon as all of its threads are
 * exiting, which is too early, so we also wait for its pidfd.
 */
static void await_end(pid_t monitor_pid, int pid_fd)
{
	while (getppid() == monitor_pid)
		usleep(2000);
	if (pid_fd >= 0)
		poll(&(struct pollfd){ .fd = pid_fd, .events = POLLIN }, 1, -1);
}

static _Noreturn void privileged_main(int fd, int vsock_fd, pid_t monitor_pid, const struct vm_spec *spec,
				      const struct privileged_hooks *hooks)
{
	static const int ignored[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTTOU };
	bool announced;
	int pid_fd;

	prctl(PR_SET_NAME, "blkvm-warden");
	for (size_t i = 0; i < ARRAY_LEN(ignored); i++)
		signal(ignored[i], SIG_IGN);
	/*
	 * Put our socket in place of stdout, and close the rest so that the monitor's sockets do not stay
	 * open.
	 */
	dup2(fd, STDOUT_FILENO);
	close_all_but((int[]){ vsock_fd, hooks->kept_fds[0], hooks->kept_fds[1] }, 3);
	pid_fd = (int)syscall(SYS_pidfd_open, monitor_pid, 0);
	if (hooks->start)
		hooks->start(hooks->owner);
	announced = serve(STDOUT_FILENO, vsock_fd, spec, hooks);
	if (announced)
		hooks->before_exit(hooks->owner);
	shutdown(STDOUT_FILENO, SHUT_RDWR);
	await_end(monitor_pid, pid_fd);
	hooks->after_exit(hooks->owner, announced);
	_exit(EXIT_SUCCESS);
}

int privileged_start(struct privileged *privileged, const struct vm_spec *spec,
		     const struct privileged_hooks *hooks, struct err *err)
{
	pid_t monitor_pid = getpid(), pid = -1;
	int pair[2] = { -1, -1 }, vsock_pair[2] = { -1, -1 }, rc;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0 &&
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, vsock_pair) == 0)
		pid = fork();
	if (pid == 0)
		privileged_main(pair[1], vsock_pair[1], monitor_pid, spec, hooks);
	rc = pid < 0 ? err_sys(err, "cannot start the privileged process") : 0;
	cleanup_close(&pair[1]);
	cleanup_close(&vsock_pair[1]);
	if (rc < 0) {
		cleanup_close(&pair[0]);
		cleanup_close(&vsock_pair[0]);
		return rc;
	}
	*privileged = (struct privileged){ .spec = spec,
					   .pid = pid,
					   .fd = pair[0],
					   .vsock_fd = vsock_pair[0],
					   .lock = PTHREAD_MUTEX_INITIALIZER };
	return 0;
}

void privileged_kill(struct privileged *privileged)
{
	if (!privileged->pid)
		return;
	kill(privileged->pid, SIGKILL);
	waitpid(privileged->pid, NULL, 0);
	close(privileged->fd);
	cleanup_close(&privileged->vsock_fd);
	privileged->pid = 0;
}

static int ask_on(int socket_fd, struct request request)
{
	int result, fd;

	if (unix_send(socket_fd, &request, sizeof(request), NULL, 0, 0) < 0 ||
	    unix_receive(socket_fd, &result, sizeof(result), &fd, 1, 0) != sizeof(result))
		return -ECHILD;
	if (result < 0)
		return result;
	return fd < 0 ? -EMFILE : fd;
}

static int ask(struct privileged *privileged, enum request_type type, uint32_t number)
{
	int result;

	pthread_mutex_lock(&privileged->lock);
	result = ask_on(privileged->fd, (struct request){ type, number });
	pthread_mutex_unlock(&privileged->lock);
	return result;
}

void privileged_announce_exit(struct privileged *privileged)
{
	ask(privileged, REQUEST_EXIT, 0);
}

int privileged_dial_disk(void *privileged, const char *path)
{
	const struct vm_spec *spec = ((struct privileged *)privileged)->spec;
	uint32_t index = 0;

	while (index < spec->disk_count && strcmp(spec->disks[index].socket, path) != 0)
		index++;
	return ask(privileged, REQUEST_DIAL_DISK, index);
}

int privileged_dial_vsock(void *privileged, uint32_t port)
{
	return ask_on(((struct privileged *)privileged)->vsock_fd,
		      (struct request){ REQUEST_DIAL_VSOCK, port });
}

int privileged_dial_memory(void *privileged)
{
	return ask(privileged, REQUEST_DIAL_MEMORY, 0);
}

int privileged_dial_guest(struct privileged *privileged)
{
	return ask(privileged, REQUEST_DIAL_GUEST, 0);
}

int privileged_give_client(struct privileged *privileged, int fd)
{
	return unix_send(privileged->fd, &(struct request){ REQUEST_TAKE_CLIENT }, sizeof(struct request),
			 &fd, 1, 0);
}
