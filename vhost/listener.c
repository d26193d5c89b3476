/* A disk's listening socket, on the home loop. It hands each new connection to the serving loop. */
#include "vhost/backend.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/listen.h"

/* When accept fails the socket stays readable, so without this pause the loop would spin. */
#define ACCEPT_PAUSE_NS (100 * NS_PER_MS)
#define BACKLOG 16 /* twice the connections that a disk may have */

static void pause_accepting(struct vhost_server *server, const char *why)
{
	server_warn(server, why);
	watch_stop(server->home, &server->listener);
	timer_start(server->home, &server->accept_pause, ACCEPT_PAUSE_NS);
}

static void resume_accepting(struct timer *timer)
{
	struct vhost_server *server = container_of(timer, struct vhost_server, accept_pause);

	if (watch_start(server->home, &server->listener, server->listener.fd, EPOLLIN) < 0)
		pause_accepting(server, "cannot watch the socket");
}

static bool serving_loop_is_behind(struct vhost_server *server)
{
	bool is_behind;

	pthread_mutex_lock(&server->lock);
	is_behind = server->orders.accepted_count == ARRAY_LEN(server->orders.accepted_fds);
	pthread_mutex_unlock(&server->lock);
	return is_behind;
}

static void listener_ready(struct watch *watch, uint32_t events)
{
	struct vhost_server *server = container_of(watch, struct vhost_server, listener);
	int fd;

	(void)events;
	if (serving_loop_is_behind(server)) {
		pause_accepting(server, "front ends connect faster than they can be taken on");
		return;
	}
	fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (fd < 0) {
		if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
			pause_accepting(server, "cannot accept a front end: out of open files or memory");
		return;
	}
	pthread_mutex_lock(&server->lock);
	server->orders.accepted_fds[server->orders.accepted_count++] = fd;
	server_send_orders(server);
}

static int remove_stale_socket(const struct sockaddr_un *address, struct err *err)
{
	const char *path = address->sun_path;
	AUTO_CLOSE int probe = -1;
	struct stat file;

	if (lstat(path, &file) < 0)
		return 0;
	if (!S_ISSOCK(file.st_mode))
		return err_set(err, -EEXIST, "%s exists and is not a socket; choose another path", path);
	probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (probe >= 0 &&
	    (connect(probe, (const struct sockaddr *)address, sizeof(*address)) == 0 || errno == EAGAIN))
		return err_set(err, -EADDRINUSE, "something listens on %s already; choose another path",
			       path);
	if (errno != ECONNREFUSED || unlink(path) < 0)
		return err_sys(err, "cannot replace the socket %s", path);
	return 0;
}

static int start_listening(struct vhost_server *server, struct err *err)
{
	const struct vhost_server_config *config = &server->config;
	struct sockaddr_un address;
	struct stat file;
	int fd, rc = vhost_socket_address(config->path, &address, err);

	if (rc == 0)
		rc = remove_stale_socket(&address, err);
	if (rc < 0)
		return rc;
	fd = server->listener.fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    lstat(config->path, &file) < 0)
		return err_sys(err, "cannot make the socket %s", config->path);
	server->socket_device = file.st_dev;
	server->socket_inode = file.st_ino;
	/* Nobody can connect before listen, so the socket is never more open than was asked for. */
	rc = listen_set_access(config->path, config->mode, config->group, err);
	if (rc < 0)
		return rc;
	if (listen(fd, BACKLOG) < 0 || watch_start(server->home, &server->listener, fd, EPOLLIN) < 0)
		return err_sys(err, "cannot listen on %s", config->path);
	return 0;
}

void listener_close(struct vhost_server *server)
{
	struct stat file;

	if (lstat(server->config.path, &file) == 0 && file.st_dev == server->socket_device &&
	    file.st_ino == server->socket_inode)
		unlink(server->config.path);
	timer_stop(server->home, &server->accept_pause);
	watch_stop(server->home, &server->listener);
	cleanup_close(&server->listener.fd);
	server->listener.fd = -1;
}

int vhost_server_listen(struct vhost_server *server, struct err *err)
{
	int rc = server->listener.fd >= 0 ? 0 : start_listening(server, err);

	if (rc < 0)
		listener_close(server);
	return rc;
}

void listener_init(struct vhost_server *server)
{
	server->listener = (struct watch){ .ready = listener_ready, .fd = -1 };
	server->accept_pause.fire = resume_accepting;
}
