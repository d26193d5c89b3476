/* Resolves the address of --listen, and binds to it. */
#include "blkd/daemon/sockets.h"

#include <libgen.h>
#include <netdb.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/net.h"
#include "base/units.h"

#define SOCKET_TYPE (SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK)

static int cannot_listen(int fd, const char *name, struct err *err)
{
	int rc = err_sys(err, "cannot listen on %s", name);

	cleanup_close(&fd);
	return rc;
}

/* bind_to and start_listening return fd, or close it and fail. */
static int bind_to(int fd, const void *address, socklen_t len, const char *name, struct err *err)
{
	return fd < 0 || bind(fd, address, len) < 0 ? cannot_listen(fd, name, err) : fd;
}

static int start_listening(int fd, const char *name, struct err *err)
{
	return listen(fd, SOMAXCONN) < 0 ? cannot_listen(fd, name, err) : fd;
}

static int resolve(const char *address, struct addrinfo **out, struct err *err)
{
	const struct addrinfo hints = { .ai_flags = AI_PASSIVE | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
	AUTO_FREE char *copy = str_dup(address);
	char *host = copy, *port = strrchr(copy, ':');
	uint64_t number;
	int rc;

	if (!port || count_parse(port + 1, 1, UINT16_MAX, &number, NULL) < 0)
		return err_set(err, -EINVAL, "--listen \"%.100s\" is not HOST:PORT, such as 127.0.0.1:7070",
			       address);
	if (*host == '[' && port[-1] == ']') {
		host++;
		port[-1] = '\0';
	}
	*port++ = '\0';
	rc = getaddrinfo(*host ? host : NULL, port, &hints, out);
	return rc ? err_set(err, rc == EAI_AGAIN ? -EAGAIN : -EINVAL, "cannot resolve --listen %.100s: %s",
			    address, gai_strerror(rc))
		  : 0;
}

static int bind_tcp(const char *address, bool has_tls, struct err *err)
{
	struct addrinfo *info = NULL;
	int rc = resolve(address, &info, err), on = 1;

	if (rc < 0)
		return rc;
	if (has_tls || address_is_loopback(info->ai_addr)) {
		int fd = socket(info->ai_family, SOCKET_TYPE, 0);

		setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
		setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
		rc = bind_to(fd, info->ai_addr, info->ai_addrlen, address, err);
	} else {
		rc = err_set(err, -EINVAL,
			     "--listen %s is not loopback, so it needs --tls-cert and --tls-key", address);
	}
	freeaddrinfo(info);
	return rc;
}

int listen_on_tcp(const char *address, bool has_tls, struct err *err)
{
	int fd = bind_tcp(address, has_tls, err);

	return fd < 0 ? fd : start_listening(fd, address, err);
}

/* This only binds. With SO_REUSEADDR, a socket that does not listen cannot keep a daemon from starting. */
int listen_try_tcp(const char *address, bool has_tls, struct err *err)
{
	AUTO_CLOSE int fd = bind_tcp(address, has_tls, err);

	return MIN(fd, 0);
}

int socket_folder_make(const char *path, struct err *err)
{
	AUTO_FREE char *copy = str_dup(path);
	bool is_new = *path == '/' && access(path, F_OK) < 0 && errno == ENOENT;
	int rc = is_new ? socket_folder_make(dirname(copy), err) : 0;

	if (rc == 0)
		rc = dir_make(path, 0711, err);
	return rc == 0 && is_new && chmod(path, 0711) < 0 ? err_sys(err, "cannot set the mode of %s", path)
							  : rc;
}
