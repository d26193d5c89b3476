/*
 * The agent's main loop, which forks a process for each request from the host. As process 1 it also reaps
 * orphans, keeps a shell on the console and carries out shutdowns.
 */
#include <sys/socket.h>

#include <limits.h>
#include <linux/vm_sockets.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/mem.h"
#include "vmm-shim/agent/agent.h"
#include "vmm-shim/channel/tree.h"

#define POWER_OFF_SIGNAL SIGUSR2 /* the signal that busybox's poweroff sends */

enum {
	/* At shutdown, processes get 3 seconds to exit after each signal. */
	GRACE_POLLS = 300,
	GRACE_POLL_US = 10000,
	/*
	 * Below the 60 seconds after which `blkvm stop` cuts the power, to leave time for our own shutdown.
	 */
	INIT_GRACE_S = 45,
};

int agent_listen(void)
{
	struct sockaddr_vm address = { .svm_family = AF_VSOCK,
				       .svm_cid = VMADDR_CID_ANY,
				       .svm_port = AGENT_PORT };
	int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
	    listen(fd, SOMAXCONN) == 0)
		return fd;
	cleanup_close(&fd);
	return -1;
}

static int receive_files(int fd, const struct frame *request, struct err *err)
{
	struct reader in = reader_of(request->payload.data, request->payload.len);
	char path[PATH_MAX], name[NAME_MAX + 1];

	read_str(&in, path, sizeof(path));
	read_str(&in, name, sizeof(name));
	if (in.bad)
		return err_set(err, -ENAMETOOLONG, "the path is too long");
	return tree_receive(fd, &(struct tree_target){ path, name, .trusted = true }, err);
}

static int carry_out(int fd, const struct frame *request, struct err *err)
{
	switch (request->type) {
	case FRAME_EXEC:
		return agent_exec(fd, request, err);
	case FRAME_PUT:
		return receive_files(fd, request, err);
	case FRAME_GET:
		return tree_send(fd, frame_text(request), err);
	case FRAME_FREEZE:
		return agent_freeze(err);
	case FRAME_THAW:
		return agent_thaw(err);
	case FRAME_WAKE:
		return agent_wake(fd, request, err);
	case FRAME_SHUT_DOWN:
		return kill(getppid(), POWER_OFF_SIGNAL) < 0 ? err_sys(err, "cannot shut down") : 0;
	default:
		return frame_refuse(request, err);
	}
}

void agent_answer(int fd)
{
	AUTO_FRAME struct frame request = { 0 };
	struct err err;
	int rc = frame_receive(fd, &request, &err);

	if (rc == 0)
		rc = carry_out(fd, &request, &err);
	if (rc < 0)
		frame_send_text(fd, FRAME_FAILED, err.text);
	else if (frame_send(fd, FRAME_DONE, (uint8_t[]){ (uint8_t)rc, AGENT_VERSION }, 2) < 0 &&
		 request.type == FRAME_FREEZE)
		agent_thaw(NULL); /* the host gave up, and may have sent its thaw before we froze */
}

static pid_t fork_plain(void)
{
	pid_t pid = fork();
	sigset_t none;

	sigemptyset(&none);
	if (pid == 0)
		sigprocmask(SIG_SETMASK, &none, NULL);
	return pid;
}

/* Serves only the host. With vsock's loopback driver loaded, any user of the guest could connect too. */
static void take_call(int listen_fd)
{
	struct sockaddr_vm peer = { 0 };
	AUTO_CLOSE int fd =
		accept4(listen_fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) }, SOCK_CLOEXEC);

	if (fd < 0 || peer.svm_cid != VMADDR_CID_HOST || fork_plain() != 0)
		return;
	close(listen_fd);
	signal(SIGPIPE, SIG_IGN);
	agent_answer(fd);
	_exit(EXIT_SUCCESS);
}

static pid_t start_shell(unsigned delay_s)
{
	pid_t pid = access("/bin/sh", X_OK) == 0 ? fork_plain() : -1;

	if (pid != 0)
		return pid;
	sleep(delay_s);
	setsid();
	ioctl(STDIN_FILENO, TIOCSCTTY, 1);
	execl("/bin/sh", "sh", NULL);
	_exit(EXIT_FAILURE);
}

static void end_processes(int signal)
{
	kill(-1, signal);
	for (int polls = 0; polls < GRACE_POLLS;) {
		pid_t pid = waitpid(-1, NULL, WNOHANG);

		if (pid < 0)
			return;
		if (pid == 0) {
			usleep(GRACE_POLL_US);
			polls++;
		}
	}
}

/* Runs `poweroff`. Returns only if that fails, or if the system is still up after INIT_GRACE_S. */
static void ask_init_to_power_off(void)
{
	pid_t pid = fork_plain();
	int status = 0;

	if (pid == 0) {
		execlp("poweroff", "poweroff", NULL);
		_exit(EXIT_NOT_FOUND);
	}
	if (pid > 0 && waitpid(pid, &status, 0) == pid && (!WIFEXITED(status) || WEXITSTATUS(status) == 0))
		sleep(INIT_GRACE_S);
}

static _Noreturn void shut_down(pid_t shell_pid)
{
	agent_thaw(NULL);
	if (getpid() != 1) {
		agent_put_back_hosts();
		agent_uncover_resolver();
		ask_init_to_power_off();
	}
	/* An interactive shell ignores SIGTERM. */
	if (shell_pid > 0)
		kill(shell_pid, SIGHUP);
	end_processes(SIGTERM);
	end_processes(SIGKILL);
	agent_put_back_hosts();
	agent_uncover_resolver();
	agent_power_off();
}

static int watch_signals(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	sigaddset(&set, POWER_OFF_SIGNAL);
	/* busybox's halt and reboot send these. Under another init, SIGTERM must simply end the agent. */
	if (getpid() == 1) {
		sigaddset(&set, SIGUSR1);
		sigaddset(&set, SIGTERM);
	}
	sigprocmask(SIG_BLOCK, &set, NULL);
	return signalfd(-1, &set, SFD_CLOEXEC);
}

static void follow_resize(int watch_fd)
{
	if (!agent_take_resize_events(watch_fd) || fork_plain() != 0)
		return;
	agent_grow_root();
	_exit(EXIT_SUCCESS);
}

void agent_serve(int listen_fd, int watch_fd)
{
	struct pollfd ready[] = { { .fd = listen_fd, .events = POLLIN },
				  { .fd = watch_signals(), .events = POLLIN },
				  { .fd = watch_fd, .events = POLLIN } };
	pid_t shell_pid = getpid() == 1 ? start_shell(0) : -1, pid;
	struct signalfd_siginfo signal;

	prctl(PR_SET_NAME, "blkvm-agent");
	setsid();
	for (;;) {
		if (poll(ready, ARRAY_LEN(ready), -1) <= 0)
			continue;
		if (ready[0].revents)
			take_call(listen_fd);
		if (ready[2].revents)
			follow_resize(watch_fd);
		if (!ready[1].revents || read(ready[1].fd, &signal, sizeof(signal)) != sizeof(signal))
			continue;
		if (signal.ssi_signo != SIGCHLD)
			shut_down(shell_pid);
		while ((pid = waitpid(-1, NULL, WNOHANG)) > 0)
			shell_pid = pid == shell_pid ? start_shell(1) : shell_pid;
	}
}
