#include "vmm-shim/jail/warden.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/mem.h"

enum errand {
	ERRAND_DIAL_DISK,
	ERRAND_DIAL_VSOCK,
	ERRAND_DIAL_MEMORY,
	ERRAND_EXIT,
};

struct request {
	uint32_t errand;
	uint32_t number;
};

/* A result, with a descriptor if it is not negative. */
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

static int dial(const struct vm_spec *spec, const struct warden_duties *duties, struct request request)
{
	if (request.errand == ERRAND_DIAL_MEMORY && duties->dial_memory)
		return duties->dial_memory(duties->owner);
	if (request.errand == ERRAND_DIAL_DISK && request.number < spec->disk_count)
		return unix_dial(spec->disks[request.number].socket);
	if (request.errand == ERRAND_DIAL_VSOCK && spec->vsock_path[0]) {
		AUTO_FREE char *path = str_format("%s_%u", spec->vsock_path, request.number);

		return unix_dial(path);
	}
	return -EINVAL;
}

/* Returns whether the monitor announced its exit. */
static bool serve(int fd, const struct vm_spec *spec, const struct warden_duties *duties)
{
	struct request request;

	while (recv(fd, &request, sizeof(request), 0) == sizeof(request)) {
		if (request.errand == ERRAND_EXIT)
			return true;
		AUTO_CLOSE int result = dial(spec, duties, request);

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

/* We get a new parent once all its threads are exiting, but the last of them has yet to close its sockets. */
static void await_end(pid_t monitor_pid, int pid_fd)
{
	while (getppid() == monitor_pid)
		usleep(2000);
	if (pid_fd >= 0)
		poll(&(struct pollfd){ .fd = pid_fd, .events = POLLIN }, 1, -1);
}

static _Noreturn void warden_main(int fd, pid_t monitor_pid, const struct vm_spec *spec,
				  const struct warden_duties *duties)
{
	static const int ignored[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTTOU };
	bool announced;
	int pid_fd;

	prctl(PR_SET_NAME, "blkvm-warden");
	for (size_t i = 0; i < ARRAY_LEN(ignored); i++)
		signal(ignored[i], SIG_IGN);
	/* It needs no stdout, and must not keep the monitor's sockets listening. */
	dup2(fd, STDOUT_FILENO);
	close_all_but(duties->kept_fds);
	pid_fd = (int)syscall(SYS_pidfd_open, monitor_pid, 0);
	if (duties->start)
		duties->start(duties->owner);
	announced = serve(STDOUT_FILENO, spec, duties);
	if (announced)
		duties->before_exit(duties->owner);
	shutdown(STDOUT_FILENO, SHUT_RDWR);
	await_end(monitor_pid, pid_fd);
	duties->after_exit(duties->owner, announced);
	_exit(EXIT_SUCCESS);
}

int warden_start(struct warden *warden, const struct vm_spec *spec, const struct warden_duties *duties,
		 struct err *err)
{
	pid_t monitor_pid = getpid(), pid;
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return err_sys(err, "cannot make a socket for the warden");
	pid = fork();
	if (pid == 0)
		warden_main(pair[1], monitor_pid, spec, duties);
	close(pair[1]);
	if (pid < 0) {
		close(pair[0]);
		return err_sys(err, "cannot start the warden");
	}
	*warden =
		(struct warden){ .spec = spec, .pid = pid, .fd = pair[0], .lock = PTHREAD_MUTEX_INITIALIZER };
	return 0;
}

void warden_dismiss(struct warden *warden)
{
	if (!warden->pid)
		return;
	kill(warden->pid, SIGKILL);
	waitpid(warden->pid, NULL, 0);
	close(warden->fd);
	warden->pid = 0;
}

static int ask(struct warden *warden, enum errand errand, uint32_t number)
{
	struct request request = { errand, number };
	struct answer answer;
	ssize_t got = -1;
	int fd;

	answer_init(&answer);
	pthread_mutex_lock(&warden->lock);
	if (send(warden->fd, &request, sizeof(request), MSG_NOSIGNAL) == sizeof(request))
		got = TEMP_FAILURE_RETRY(recvmsg(warden->fd, &answer.message, MSG_CMSG_CLOEXEC));
	pthread_mutex_unlock(&warden->lock);
	if (got != sizeof(answer.result))
		return -ECHILD;
	if (answer.result < 0)
		return answer.result;
	if (answer.message.msg_controllen < CMSG_LEN(sizeof(fd)))
		return -EMFILE;
	memcpy(&fd, CMSG_DATA((struct cmsghdr *)answer.control), sizeof(fd));
	return fd;
}

void warden_announce_exit(struct warden *warden)
{
	ask(warden, ERRAND_EXIT, 0);
}

int warden_dial_disk(void *warden, const char *path)
{
	const struct vm_spec *spec = ((struct warden *)warden)->spec;
	uint32_t index = 0;

	while (index < spec->disk_count && strcmp(spec->disks[index].socket, path) != 0)
		index++;
	return ask(warden, ERRAND_DIAL_DISK, index);
}

int warden_dial_vsock(void *warden, uint32_t port)
{
	return ask(warden, ERRAND_DIAL_VSOCK, port);
}

int warden_dial_memory(void *warden)
{
	return ask(warden, ERRAND_DIAL_MEMORY, 0);
}
