/*
 * Tests `blkvm cp` with standard input and output. The agent's code runs on the host, behind a fake monitor.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/rig/host.h"
#include "tests/rig/process.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"
#include "vmm-shim/agent/agent.h"
#include "vmm-shim/unix.h"

/* Accepts a connection, and reads it up to and including `end`. */
static int accept_request(int listener, const char *end)
{
	char request[1024] = "";
	int fd;

	poll(&(struct pollfd){ listener, POLLIN }, 1, RIG_TIMEOUT_S * 1000);
	fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	for (size_t len = 0; !strstr(request, end); len++) {
		if (len == sizeof(request) - 1 || read(fd, request + len, 1) != 1)
			_exit(1);
	}
	return fd;
}

/* blkvm asks for the machine's state and its configuration, and then dials the agent. */
static _Noreturn void play_machine(int api, int vsock)
{
	static const char state[] = "{\"state\": \"Running\"}";
	int fd;

	for (int calls = 0; calls < 2; calls++) {
		fd = accept_request(api, "\r\n\r\n");
		dprintf(fd, "HTTP/1.1 200 OK\r\nContent-Length: %zu\r\n\r\n%s", strlen(state), state);
		close(fd);
	}
	fd = accept_request(vsock, "\n");
	dprintf(fd, "OK 1\n");
	agent_answer(fd);
	_exit(0);
}

/* Runs `blkvm cp` in the folder, with the folder's file "input" on standard input. */
static struct output copy(const char *dir, const char *source, const char *dest)
{
	const char *socket = temp_path("api");
	AUTO_CLOSE int api = unix_listen(socket, NULL),
		       vsock = unix_listen(rig_format("%s.vsock", socket), NULL);
	pid_t machine = fork();
	struct output output;

	if (machine == 0)
		play_machine(api, vsock);
	output = RUN("sh", "-c", "cd \"$0\" && exec \"$@\" <input", dir, program_need("blkvm"), "cp",
		     "--api-sock", socket, source, dest);
	assert_int_equal(waitpid(machine, NULL, 0), machine);
	return output;
}

static void a_dash_is_standard_input_or_output(void)
{
	static const char data[200000] = "zeroes follow, and must not become a hole";
	const char *here = temp_dir(), *there = temp_dir(), *file = rig_format("guest:%s/f", there);
	struct output output;

	temp_write(rig_format("%s/input", here), data, sizeof(data));
	output = copy(here, rig_format("guest:%s/input", here), "-");
	assert_int_equal(output.status, 0);
	assert_int_equal(output.out_len, sizeof(data));
	assert_memory_equal(output.out, data, sizeof(data));
	assert_int_equal(copy(here, "-", file).status, 0);
	RUN_OK("cmp", rig_format("%s/input", here), rig_format("%s/f", there));

	assert_contains(copy(here, rig_format("guest:%s", there), "-").err, "only a file can be copied");
	assert_contains(copy(here, "-", rig_format("guest:%s", there)).err, "Is a directory");
	assert_int_equal(copy(here, rig_format("%s.none", file), "-").status, 1);
	assert_string_equal(RUN_OK("ls", here), "input\n");
	assert_string_equal(RUN_OK("ls", there), "f\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(a_dash_is_standard_input_or_output) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
