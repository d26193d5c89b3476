/* A socket counts as stale if connecting to it is refused. */
#include "vmm-shim/unix.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/mem.h"

static int open_socket(void)
{
	return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int unix_set_path(char out[UNIX_PATH_BYTES], const char *path, struct err *err)
{
	if (!path[0] || strlen(path) >= UNIX_PATH_BYTES)
		return err_set(err, -ENAMETOOLONG, "a socket's path must have 1 to %d bytes, unlike \"%s\"",
			       UNIX_PATH_BYTES - 1, path);
	str_copy(out, UNIX_PATH_BYTES, path);
	return 0;
}

int unix_dial(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int rc = unix_set_path(address.sun_path, path, NULL), fd;

	if (rc < 0)
		return rc;
	fd = open_socket();
	if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
		return fd;
	rc = -errno;
	cleanup_close(&fd);
	return rc;
}

void unix_remove_stale(const char *path)
{
	AUTO_CLOSE int fd = unix_dial(path);
	struct stat status;

	if (fd == -ECONNREFUSED && lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
		unlink(path);
}

int unix_listen(const char *path, struct err *err)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int rc = unix_set_path(address.sun_path, path, err), fd;

	if (rc < 0)
		return rc;
	unix_remove_stale(path);
	fd = open_socket();
	/* Linux gives the file the mode that the socket had before it was bound. */
	if (fd >= 0 && fchmod(fd, 0600) == 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
	    listen(fd, SOMAXCONN) == 0)
		return fd;
	if (errno == EADDRINUSE)
		rc = err_set(err, -EADDRINUSE,
			     "%s is in use, by another process or as a file; choose another path", path);
	else
		rc = err_sys(err, "cannot listen on %s", path);
	cleanup_close(&fd);
	return rc;
}
