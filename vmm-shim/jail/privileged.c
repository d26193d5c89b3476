/* The monitor sends one request at a time over a socket pair, and gets descriptors back by SCM_RIGHTS. */
#include "vmm-shim/jail/privileged.h"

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
	REQUEST_EXIT,
};

struct request {
	uint32_t type;
	uint32_t number;
};

/* The reply to a request. If `result` is not negative, a descriptor comes with it. */
struct answer {
	int result;
	struct iovec iov;
	struct msghdr message;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void answer_init(struct answer *answer)
{
	*answer = (struct answer){ .iov = { &answer->result, sizeof(answer->result) },
				   .message = { .msg_iov = &answer->iov,
						.msg_iovlen = 1,
						.msg_control = answer->control,
						.msg_controllen = sizeof(answer->control) } };
}

static void send_answer(int to_fd, int result)
{
	struct answer answer;
	struct cmsghdr *rights;

	answer_init(&answer);
	answer.result = result;
	rights = (struct cmsghdr *)answer.control;
	*rights = (struct cmsghdr){ CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(rights), &result, sizeof(result));
	if (result < 0)
		answer.message.msg_controllen = 0;
	sendmsg(to_fd, &answer.message, MSG_NOSIGNAL);
}

static int dial(const struct vm_spec *spec, const struct privileged_hooks *hooks, struct request request)
{
	if (request.type == REQUEST_DIAL_MEMORY && hooks->dial_memory)
		return hooks->dial_memory(hooks->owner);
	if (request.type == REQUEST_DIAL_DISK && request.number < spec->disk_count)
		return unix_dial(spec->disks[request.number].socket);
	if (request.type == REQUEST_DIAL_VSOCK && spec->vsock_path[0]) {
		AUTO_FREE char *path = str_format("%s_%u", spec->vsock_path, request.number);

		return unix_dial(path);
	}
	return -EINVAL;
}

/* Serves requests until the monitor exits. Returns whether it announced its exit. */
static bool serve(int fd, const struct vm_spec *spec, const struct privileged_hooks *hooks)
{
	struct request request;

	while (recv(fd, &request, sizeof(request), 0) == sizeof(request)) {
		if (request.type == REQUEST_EXIT)
			return true;
		AUTO_CLOSE int result = dial(spec, hooks, request);

		send_answer(fd, result);
	}
	return false;
}

static void close_all_but(const int kept_fds[2])
{
	int last = MAX(MAX(kept_fds[0], kept_fds[1]), STDERR_FILENO);

	for (int fd = STDERR_FILENO + 1; fd < last; fd++) {
		if (fd != kept_fds[0] && fd != kept_fds[1])
			close(fd);
	}
	closefrom(last + 1);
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

static _Noreturn void privileged_main(int fd, pid_t monitor_pid, const struct vm_spec *spec,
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
	close_all_but(hooks->kept_fds);
	pid_fd = (int)syscall(SYS_pidfd_open, monitor_pid, 0);
	if (hooks->start)
		hooks->start(hooks->owner);
	announced = serve(STDOUT_FILENO, spec, hooks);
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
	pid_t monitor_pid = getpid(), pid;
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return err_sys(err, "cannot make a socket for the privileged process");
	pid = fork();
	if (pid == 0)
		privileged_main(pair[1], monitor_pid, spec, hooks);
	close(pair[1]);
	if (pid < 0) {
		close(pair[0]);
		return err_sys(err, "cannot start the privileged process");
	}
	*privileged = (struct privileged){
		.spec = spec, .pid = pid, .fd = pair[0], .lock = PTHREAD_MUTEX_INITIALIZER
	};
	return 0;
}

void privileged_kill(struct privileged *privileged)
{
	if (!privileged->pid)
		return;
	kill(privileged->pid, SIGKILL);
	waitpid(privileged->pid, NULL, 0);
	close(privileged->fd);
	privileged->pid = 0;
}

static int ask(struct privileged *privileged, enum request_type type, uint32_t number)
{
	struct request request = { type, number };
	struct answer answer;
	ssize_t got = -1;
	int fd;

	answer_init(&answer);
	pthread_mutex_lock(&privileged->lock);
	if (send(privileged->fd, &request, sizeof(request), MSG_NOSIGNAL) == sizeof(request))
		got = TEMP_FAILURE_RETRY(recvmsg(privileged->fd, &answer.message, MSG_CMSG_CLOEXEC));
	pthread_mutex_unlock(&privileged->lock);
	if (got != sizeof(answer.result))
		return -ECHILD;
	if (answer.result < 0)
		return answer.result;
	if (answer.message.msg_controllen < CMSG_LEN(sizeof(fd)))
		return -EMFILE;
	memcpy(&fd, CMSG_DATA((struct cmsghdr *)answer.control), sizeof(fd));
	return fd;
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
	return ask(privileged, REQUEST_DIAL_VSOCK, port);
}

int privileged_dial_memory(void *privileged)
{
	return ask(privileged, REQUEST_DIAL_MEMORY, 0);
}
