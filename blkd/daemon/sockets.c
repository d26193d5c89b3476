/* A unix socket counts as abandoned only if connecting to it is refused. */
#include "blkd/daemon/sockets.h"

#include <libgen.h>
#include <netdb.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/net.h"
#include "base/units.h"
#include "vhost/protocol.h"

#define SOCKET_TYPE (SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK)

int listen_try_path(const char *path, struct err *err)
{
	struct sockaddr_un address;
	AUTO_CLOSE int probe = socket(AF_UNIX, SOCKET_TYPE, 0);
	struct stat found;
	int rc = vhost_socket_address(path, &address, err);

	if (rc < 0)
		return rc;
	if (lstat(path, &found) < 0)
		return 0;
	if (!S_ISSOCK(found.st_mode))
		return err_set(err, -EEXIST, "%s exists and is not a socket; choose another --socket", path);
	if (connect(probe, (const struct sockaddr *)&address, sizeof(address)) == 0 || errno != ECONNREFUSED)
		return err_set(err, -EADDRINUSE,
			       "the socket %s is in use; stop that daemon, or choose another --socket", path);
	return 1;
}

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

int listen_on_path(const char *path, struct err *err)
{
	struct sockaddr_un address;
	AUTO_FREE char *copy = str_dup(path);
	/* Other users may traverse the folder, to reach a socket that `attach --mode` opened to them. */
	int rc = dir_make(dirname(copy), 0711, err), fd;
	mode_t old_mask;

	if (rc == 0)
		rc = vhost_socket_address(path, &address, err);
	if (rc == 0)
		rc = listen_try_path(path, err);
	if (rc < 0)
		return rc;
	if (rc == 1 && unlink(path) < 0)
		return err_sys(err, "cannot replace the old socket %s", path);
	old_mask = umask(0177);
	fd = bind_to(socket(AF_UNIX, SOCKET_TYPE, 0), &address, sizeof(address), path, err);
	umask(old_mask);
	return fd < 0 ? fd : start_listening(fd, path, err);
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
