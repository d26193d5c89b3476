/* A disk's listening socket, and the server's life from start to stop, on the loop's thread. */
#include "vhost/backend.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/mem.h"

/* When accept fails the socket stays readable, so without this pause the loop would spin. */
#define ACCEPT_PAUSE_NS (100 * NS_PER_MS)
#define BACKLOG 16    /* twice the connections that a disk may have */
#define WARN_BURST 10 /* warnings in a row before the rate limit applies */

void server_warn(struct vhost_server *server, const char *text)
{
	uint64_t now_ns = loop_now_ns(server->loop);

	if (now_ns + WARN_BURST * NS_PER_S <= server->warned_until_ns)
		return;
	server->warned_until_ns = MAX(server->warned_until_ns, now_ns) + NS_PER_S;
	diag_warn("%s: %s", server->config.name, text);
}

/*
 * Returns whether a new connection fits. A front end may stay silent, since a VMM may connect long before it
 * is ready. But at the limit, the oldest one that has sent nothing is dropped to make room.
 */
static bool make_room(struct vhost_server *server)
{
	struct connection *silent = NULL;
	unsigned count = 0;

	list_each(connection, &server->connections, struct connection, link) {
		count += !connection->ending;
		if (!silent && !connection->ending && !connection->has_spoken)
			silent = connection;
	}
	if (count < VHOST_CONNECTIONS_MAX)
		return true;
	if (silent)
		connection_fail(silent, "it stayed silent while others wanted to connect");
	return silent != NULL;
}

static void pause_accepting(struct vhost_server *server, const char *why)
{
	server_warn(server, why);
	watch_stop(server->loop, &server->listener);
	timer_start(server->loop, &server->accept_pause, ACCEPT_PAUSE_NS);
}

static void resume_accepting(struct timer *timer)
{
	struct vhost_server *server = container_of(timer, struct vhost_server, accept_pause);

	if (watch_start(server->loop, &server->listener, server->listener.fd, EPOLLIN) < 0)
		pause_accepting(server, "cannot watch the socket");
}

static void listener_ready(struct watch *watch, uint32_t events)
{
	struct vhost_server *server = container_of(watch, struct vhost_server, listener);
	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	(void)events;
	if (fd < 0) {
		if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
			pause_accepting(server, "cannot accept a front end: out of open files or memory");
	} else if (make_room(server)) {
		connection_start_saving(connection_open(server, fd));
	} else {
		close(fd);
		server_warn(server, "refused a front end: the disk has too many connections");
	}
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

static int listen_on_path(struct vhost_server *server, struct err *err)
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
	if (config->group != (gid_t)-1 && lchown(config->path, (uid_t)-1, config->group) < 0)
		return err_sys(err, "cannot give the socket %s to group %u", config->path, config->group);
	/* The folder may be a jailed VMM's, which could have put a link in the socket's place by now. */
	if (fchmodat(AT_FDCWD, config->path, config->mode, AT_SYMLINK_NOFOLLOW) < 0)
		return err_sys(err, "cannot set the mode of the socket %s", config->path);
	if (listen(fd, BACKLOG) < 0 || watch_start(server->loop, &server->listener, fd, EPOLLIN) < 0)
		return err_sys(err, "cannot listen on %s", config->path);
	return 0;
}

/* Closes and removes the socket, but leaves the path alone if another file has replaced it. */
static void stop_listening(struct vhost_server *server)
{
	struct stat file;

	if (lstat(server->config.path, &file) == 0 && file.st_dev == server->socket_device &&
	    file.st_ino == server->socket_inode)
		unlink(server->config.path);
	timer_stop(server->loop, &server->accept_pause);
	watch_stop(server->loop, &server->listener);
	cleanup_close(&server->listener.fd);
	server->listener.fd = -1;
}

int vhost_server_listen(struct vhost_server *server, struct err *err)
{
	int rc = server->listener.fd >= 0 ? 0 : listen_on_path(server, err);

	if (rc < 0)
		stop_listening(server);
	return rc;
}

static void trim_pools(struct timer *timer)
{
	struct vhost_server *server = container_of(timer, struct vhost_server, trim);

	pool_trim(&server->requests);
	pool_trim(&server->long_iovs);
}

static void server_free(struct vhost_server *server)
{
	timer_stop(server->loop, &server->trim);
	trim_pools(&server->trim);
	free((char *)server->config.name);
	free((char *)server->config.path);
	free(server);
}

static void finish(struct task *task)
{
	struct vhost_server *server = container_of(task, struct vhost_server, finish);
	void (*stopped)(void *owner) = server->stopped;
	void *owner = server->config.owner;

	ASSERT(server->inflight_count == 0 && server->account.count == 0);
	server_free(server);
	stopped(owner);
}

int vhost_server_start(struct loop *loop, const struct vhost_server_config *config, struct vhost_server **out,
		       struct err *err)
{
	struct vhost_server *server = NEW(struct vhost_server);
	int rc;

	ASSERT_ON_LOOP(loop);
	server->loop = loop;
	server->config = *config;
	server->config.name = str_dup(config->name);
	server->config.path = str_dup(config->path);
	memcpy(server->id, config->name, strnlen(config->name, sizeof(server->id)));
	server->listener = (struct watch){ .ready = listener_ready, .fd = -1 };
	server->accept_pause.fire = resume_accepting;
	server->requests = POOL_OF(sizeof(struct request) + config->scratch_bytes, VHOST_INFLIGHT_MAX);
	server->long_iovs = POOL_OF(REQUEST_POOLED_IOVS * sizeof(struct iovec), VHOST_INFLIGHT_MAX);
	server->trim.fire = trim_pools;
	server->finish.run = finish;
	server->account.loop = loop;
	server->account.retains_fds = saved_connections_are_enabled();
	interrupt_prepare();
	rc = vhost_server_listen(server, err);
	server_resume(server);
	if (rc < 0 && list_is_empty(&server->connections)) {
		server_free(server);
		return rc;
	}
	/* A jailer may have taken away our access to the folder. Its guest must still be served. */
	if (rc < 0)
		diag_warn("%s: serving only the front ends that were connected before the restart: %s",
			  config->name, err ? err->text : "");
	*out = server;
	return 0;
}

void server_update(struct vhost_server *server)
{
	if (server->stopped && list_is_empty(&server->connections)) {
		server->account.on_empty = &server->finish;
		if (server->account.count == 0)
			loop_defer(server->loop, &server->finish);
	}
	list_each(connection, &server->connections, struct connection, link) {
		if (server->active)
			return;
		connection_update(connection);
		if (server->active == connection)
			connection_save(connection);
	}
}

void vhost_server_resize(struct vhost_server *server, uint64_t size_bytes)
{
	ASSERT_ON_LOOP(server->loop);
	server->config.size_bytes = size_bytes;
	list_each(connection, &server->connections, struct connection, link)
		connection_tell_size(connection);
}

void vhost_server_status(const struct vhost_server *server, struct vhost_server_status *out)
{
	ASSERT_ON_LOOP(server->loop);
	*out = (struct vhost_server_status){ .last_left_ns = server->last_left_ns };
	STR_SET(out->last_fault, server->last_fault);
	list_each(connection, &server->connections, struct connection, link) {
		out->connections++;
		list_each(queue, &connection->queues, struct queue, link)
			out->running_queues += queue->state == QUEUE_RUNNING;
	}
	out->write_through = server->active && !connection_has_feature(server->active, VIRTIO_BLK_F_FLUSH);
}

void vhost_server_stop(struct vhost_server *server, void (*stopped)(void *owner))
{
	ASSERT_ON_LOOP(server->loop);
	ASSERT(stopped && !server->stopped);
	server->stopped = stopped;
	stop_listening(server);
	list_each(connection, &server->connections, struct connection, link)
		connection_end(connection);
	server_update(server);
}
