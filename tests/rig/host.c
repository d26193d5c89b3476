/* Finds programs and ports, and tells which variables a test must not inherit. */
#include "tests/rig/host.h"

#include <arpa/inet.h>
#include <errno.h>
#include <liburing.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/rig/rig.h"

/* A test program is BUILD/tests/FOLDER/NAME. */
static const char *build_dir(void)
{
	static char *path;

	if (path)
		return path;
	path = realpath("/proc/self/exe", NULL);
	for (int level = 0; level < 3; level++) {
		char *slash = path ? strrchr(path, '/') : NULL;

		if (!slash)
			rig_fail("run the test from where make put it");
		*slash = '\0';
	}
	return path;
}

const char *program_find(const char *name)
{
	const char *path = getenv("PATH");
	char *dirs = rig_format("%s/bin:%s:/usr/sbin:/sbin:build/tools/bin", build_dir(), path ? path : "");

	for (char *dir; (dir = strsep(&dirs, ":"));) {
		AUTO_FREE char *file = str_format("%s/%s", dir, name);

		if (*dir && access(file, X_OK) == 0)
			return rig_format("%s", file);
	}
	return NULL;
}

const char *program_need(const char *name)
{
	const char *path = program_find(name);

	if (!path)
		rig_skip("%s is not built, not on PATH and not in build/tools/bin; see `make setup` in "
			 "docs/contributing.md",
			 name);
	return path;
}

void need_io_uring(void)
{
	struct io_uring ring;
	int rc = io_uring_queue_init(1, &ring, 0);

	if (rc < 0)
		rig_skip("io_uring is not available here: %s", strerror(-rc));
	io_uring_queue_exit(&ring);
}

static struct sockaddr_in loopback(uint16_t port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
				     .sin_port = htons(port),
				     .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
}

/*
 * The socket stays open, so the kernel gives the port to no other test and to no outgoing connection. It
 * never listens, so a server that sets SO_REUSEADDR as well can bind the port by its number.
 */
uint16_t port_free(void)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_in address = loopback(0);
	socklen_t len = sizeof(address);

	if (bind(fd, (struct sockaddr *)&address, len) < 0 ||
	    getsockname(fd, (struct sockaddr *)&address, &len) < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0)
		rig_fail("cannot bind a loopback port: %s", strerror(errno));
	return ntohs(address.sin_port);
}

bool port_is_listening(uint16_t port)
{
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_in address = loopback(port);

	return connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0;
}

bool variable_leads_outside(const char *entry)
{
	const char suffix[] = "_proxy";
	size_t len = strcspn(entry, "="), suffix_len = sizeof(suffix) - 1;

	return str_starts(entry, "AWS_") || str_starts(entry, "BLKD_") ||
	       str_starts(entry, "NOTIFY_SOCKET=") ||
	       (len >= suffix_len && !strncasecmp(entry + len - suffix_len, suffix, suffix_len));
}

void environment_scrub(void)
{
	for (size_t i = 0; environ[i];) {
		if (variable_leads_outside(environ[i]) && strchr(environ[i], '='))
			unsetenv(rig_keep(strndup(environ[i], strcspn(environ[i], "="))));
		else
			i++;
	}
	setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", 1);
	setenv("AWS_CONFIG_FILE", "/dev/null", 1);
}
