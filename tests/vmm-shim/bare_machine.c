/* Of Firecracker's routes, it answers only what the commands need to find the agent. */
#include "tests/vmm-shim/bare_machine.h"

#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/roots.h"
#include "vmm-shim/agent/agent.h"
#include "vmm-shim/api/routes.h"

static pid_t server_pid, guest_pid;

static int dial_vsock(void *path, struct err *err)
{
	int fd = unix_dial(path);

	fcntl(fd, F_SETFL, 0);
	return fd < 0 ? err_set(err, fd, "no vsock") : fd;
}

static struct long_route find_exchange(void *owner, const char *method, const char *path)
{
	const struct vm_route *route = vm_route_find(method, path);

	(void)owner;
	return route ? route->exchange : (struct long_route){ 0 };
}

static void serve(void *owner, struct vm_request *request)
{
	(void)owner;
	request->status = 200;
	request->reply = json_pack("{s:s s:s s:s s:s}", "id", "bare", "state", "Running", "vmm_version", "0",
				   "app_name", "blkvm");
}

static _Noreturn void guest_main(int listen_fd, void (*answer)(int fd))
{
	fcntl(listen_fd, F_SETFL, 0);
	signal(SIGCHLD, SIG_IGN);
	/* A test that runs as a background job inherits these as ignored, unlike a guest's agent. */
	signal(SIGINT, SIG_DFL);
	signal(SIGQUIT, SIG_DFL);
	for (;;) {
		AUTO_CLOSE int fd = accept4(listen_fd, NULL, NULL, SOCK_CLOEXEC);
		char line[sizeof("CONNECT 1023")];

		if (fork() != 0)
			continue;
		if (answer && fd_read_all(fd, line, sizeof(line)) == sizeof(line) &&
		    fd_write_all(fd, "OK 1\n", 5) == 0)
			answer(fd);
		_exit(0);
	}
}

static pid_t fork_tied(int kept_fd)
{
	pid_t pid = fork();

	assert_return_code(pid, 0);
	if (pid != 0)
		return pid;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGSEGV, SIG_DFL);
	close_all_but(&kept_fd, 1);
	return 0;
}

struct sandbox bare_machine_start(void (*answer)(int fd))
{
	struct sandbox box = { .api = temp_path("api.sock") };
	char *vsock_path = rig_format("%s.vsock", box.api);
	AUTO_CLOSE int api_fd = unix_listen(box.api, NULL);
	AUTO_CLOSE int vsock_fd = unix_listen(vsock_path, NULL);
	const char *disk = temp_file("");

	/* Commands run as the test's own user, which is the only one that it can become. */
	root_put_config(disk, &(struct image_config){ .user = rig_format("%u", getuid()) });
	agent_load_config(disk);
	guest_pid = fork_tied(vsock_fd);
	if (guest_pid == 0)
		guest_main(vsock_fd, answer);
	server_pid = fork_tied(api_fd);
	if (server_pid == 0) {
		struct server *server = server_new(
			api_fd, &(struct server_host){ { vsock_path, dial_vsock }, find_exchange, serve },
			NULL);

		for (;;)
			server_turn(server, true);
	}
	return box;
}

void bare_machine_stop(void)
{
	int status;

	kill(guest_pid, SIGKILL);
	waitpid(guest_pid, NULL, 0);
	kill(server_pid, SIGKILL);
	waitpid(server_pid, &status, 0);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

/* Every path is an empty folder, and every command runs until it is killed or its input ends. */
void old_agent_answer(int fd)
{
	static const uint8_t folder[18] = { 0, S_IFDIR >> 8 };
	AUTO_FRAME struct frame frame = { 0 };
	uint8_t status = 0;

	frame_receive(fd, &frame, NULL);
	if (frame.type == FRAME_GET) {
		frame_send(fd, FRAME_ENTRY, folder, sizeof(folder));
		frame_send(fd, FRAME_END, NULL, 0);
	} else if (frame.payload.data[sizeof(uint64_t)] == EXEC_TERMINAL) {
		frame_send_text(fd, FRAME_FAILED,
				"the agent does not understand this request; run `blkvm setup` again");
		return;
	} else {
		frame_send_text(fd, FRAME_STDOUT, "started");
		while (frame_receive(fd, &frame, NULL) == 0 && frame.type == FRAME_STDIN && frame.payload.len)
			continue;
		status = frame.type == FRAME_STDIN ? 0 : 128 + SIGKILL;
	}
	frame_send(fd, FRAME_DONE, &status, 1);
}
