/* A unix socket counts as abandoned only if connecting to it is refused. */
#include "base/listen.h"

#include <fcntl.h>
#include <libgen.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"

#define SOCKET_TYPE (SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK)

int listen_try_path(const char *path, const char *option, struct err *err)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	AUTO_CLOSE int probe = socket(AF_UNIX, SOCKET_TYPE, 0);
	struct stat found;

	if (!*path || !STR_SET(address.sun_path, path))
		return err_set(err, -ENAMETOOLONG,
			       "the socket path \"%.200s\" must have 1 to %zu bytes; choose another %s", path,
			       sizeof(address.sun_path) - 1, option);
	if (lstat(path, &found) < 0)
		return 0;
	if (!S_ISSOCK(found.st_mode))
		return err_set(err, -EEXIST, "%s exists and is not a socket; choose another %s", path,
			       option);
	if (connect(probe, (const struct sockaddr *)&address, sizeof(address)) == 0 || errno != ECONNREFUSED)
		return err_set(err, -EADDRINUSE,
			       "the socket %s is in use; stop that daemon, or choose another %s", path,
			       option);
	return 1;
}

int listen_on_path(const char *path, const char *option, struct err *err)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	AUTO_FREE char *copy = str_dup(path);
	/* Other users may traverse the folder, to reach a socket that `attach --mode` opened to them. */
	int rc = dir_make(dirname(copy), 0711, err), fd;

	if (rc == 0)
		rc = listen_try_path(path, option, err);
	if (rc < 0)
		return rc;
	if (rc == 1 && unlink(path) < 0)
		return err_sys(err, "cannot replace the old socket %s", path);
	STR_SET(address.sun_path, path);
	fd = socket(AF_UNIX, SOCKET_TYPE, 0);
	/* The file gets the socket's mode. A umask would also apply to the files that other threads make. */
	rc = fd < 0 || fchmod(fd, 0600) < 0 ? -1
					    : bind(fd, (const struct sockaddr *)&address, sizeof(address));
	if (rc == 0 && listen(fd, SOMAXCONN) == 0)
		return fd;
	rc = err_sys(err, "cannot listen on %s", path);
	cleanup_close(&fd);
	return rc;
}

/* The folder may be a jailed VMM's or a tenant's, which could have put a link in the socket's place. */
int listen_set_access(const char *path, mode_t mode, gid_t group, struct err *err)
{
	if (group != (gid_t)-1 && lchown(path, (uid_t)-1, group) < 0)
		return err_sys(err, "cannot give the socket %s to group %u", path, group);
	if (fchmodat(AT_FDCWD, path, mode, AT_SYMLINK_NOFOLLOW) < 0)
		return err_sys(err, "cannot set the mode of the socket %s", path);
	return 0;
}

int listen_parse_mode(const char *text, mode_t *mode, struct err *err)
{
	unsigned long value = strtoul(text, NULL, 8);

	if (text[strspn(text, "01234567")] || value == 0 || value > 0777)
		return err_set(err, -EINVAL, "expected permissions in octal, such as 0660, not \"%.16s\"",
			       text);
	*mode = (mode_t)value;
	return 0;
}
