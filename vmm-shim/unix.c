/* A socket counts as stale if connecting to it is refused. */
#include "vmm-shim/unix.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/check.h"
#include "base/mem.h"

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(UNIX_FDS_MAX * sizeof(int))];
};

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

/* A connection is reset when its listener goes. */
void unix_remove_dying(const char *path)
{
	AUTO_CLOSE int fd = unix_dial(path);

	if (fd >= 0)
		poll(&(struct pollfd){ .fd = fd, .events = POLLRDHUP }, 1, 1000);
	unix_remove_stale(path);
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

int unix_send(int socket_fd, const void *data, size_t len, const int *fds, size_t fd_count, int flags)
{
	union rights rights = { .bytes = { 0 } };
	struct msghdr message = { .msg_iov = &(struct iovec){ (void *)data, len }, .msg_iovlen = 1 };

	ASSERT(fd_count <= UNIX_FDS_MAX);
	if (fd_count) {
		rights.header = (struct cmsghdr){ CMSG_LEN(fd_count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
		memcpy(rights.bytes + CMSG_LEN(0), fds, fd_count * sizeof(int));
		message.msg_control = &rights;
		message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
	}
	return TEMP_FAILURE_RETRY(sendmsg(socket_fd, &message, flags | MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

/* The room for descriptors is exact, so the kernel itself closes any that are too many. */
ssize_t unix_receive(int socket_fd, void *out, size_t len, int *fds, size_t fd_count, int flags)
{
	union rights rights = { .bytes = { 0 } };
	struct msghdr message = { .msg_iov = &(struct iovec){ out, len },
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = CMSG_LEN(fd_count * sizeof(int)) };
	ssize_t got;

	ASSERT(fd_count <= UNIX_FDS_MAX);
	for (size_t i = 0; i < fd_count; i++)
		fds[i] = -1;
	got = TEMP_FAILURE_RETRY(recvmsg(socket_fd, &message, flags | MSG_TRUNC | MSG_CMSG_CLOEXEC));
	if (got < 0)
		return -errno;
	if (fd_count && rights.header.cmsg_type == SCM_RIGHTS)
		memcpy(fds, rights.bytes + CMSG_LEN(0), rights.header.cmsg_len - CMSG_LEN(0));
	return got;
}

void close_all_but(const int *kept_fds, size_t count)
{
	int last = STDERR_FILENO;

	for (size_t i = 0; i < count; i++)
		last = MAX(last, kept_fds[i]);
	for (int fd = STDERR_FILENO + 1; fd < last; fd++) {
		bool is_kept = false;

		for (size_t i = 0; i < count; i++)
			is_kept |= fd == kept_fds[i];
		if (!is_kept)
			close(fd);
	}
	closefrom(last + 1);
}
