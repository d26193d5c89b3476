#include "tests/vmm-shim/name_server.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

enum {
	HEADER_BYTES = 12,
	QUERY_BYTES_MAX = 512,
};

/* Turns the query into its answer, and returns that one's length. */
static size_t make_answer(uint8_t *message, size_t len, const char *answer)
{
	static const uint8_t record[] = { 0xc0, HEADER_BYTES, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4 };
	size_t end = HEADER_BYTES + strnlen((char *)message + HEADER_BYTES, len - HEADER_BYTES) + 5;
	bool wants_ip4 = message[end - 3] == 1;

	memcpy(message + 2, (uint8_t[]){ 0x81, 0x80, 0, 1, 0, wants_ip4, 0, 0, 0, 0 }, HEADER_BYTES - 2);
	memcpy(message + end, record, sizeof(record));
	inet_pton(AF_INET, answer, message + end + sizeof(record));
	return wants_ip4 ? end + sizeof(record) + 4 : end;
}

static _Noreturn void serve(int fd, const char *answer)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (;;) {
		uint8_t message[2 * QUERY_BYTES_MAX] = { 0 };
		struct sockaddr_storage client;
		socklen_t client_len = sizeof(client);
		ssize_t len =
			recvfrom(fd, message, QUERY_BYTES_MAX, 0, (struct sockaddr *)&client, &client_len);

		if (len > HEADER_BYTES)
			sendto(fd, message, make_answer(message, len, answer), 0, (struct sockaddr *)&client,
			       client_len);
	}
}

void name_server_start(const char *address, const char *answer)
{
	AUTO_CLOSE int fd = -1;
	struct addrinfo *name;

	assert_int_equal(getaddrinfo(address, "53", &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &name),
			 0);
	fd = socket(name->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	assert_return_code(bind(fd, name->ai_addr, name->ai_addrlen), errno);
	freeaddrinfo(name);
	if (fork() == 0)
		serve(fd, answer);
}

void resolver_set(const char *text)
{
	const char *path = temp_file(text);

	assert_return_code(chmod(path, 0644), errno);
	assert_return_code(unshare(CLONE_NEWNS), errno);
	assert_return_code(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), errno);
	assert_return_code(mount(path, "/etc/resolv.conf", NULL, MS_BIND, NULL), errno);
}
