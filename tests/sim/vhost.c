/* The fake of vhost/server.h: the simulator's guests hand it their requests directly. */
#include <string.h>

#include "tests/sim/world.h"

struct vhost_server {
	struct link link;
	struct loop *loop, *serving; /* its home, and where its requests run */
	struct vhost_server_config config;
	unsigned in_flight;
	void (*stopped)(void *owner);
};

struct socket {
	const struct fake_front_end *front_end;
	struct loop *const *loop;
	const char *path;
};

static struct list servers;
static VEC(struct socket) sockets;
static uint64_t events;

struct vhost_server *fake_server_find(const struct loop *loop, const char *path)
{
	list_each(server, &servers, struct vhost_server, link) {
		if (server->loop == loop && strcmp(server->config.path, path) == 0)
			return server;
	}
	return NULL;
}

int vhost_server_start(struct loop *loop, const struct vhost_server_config *config, struct vhost_server **out,
		       struct err *err)
{
	if (fake_server_find(loop, config->path))
		return err_set(err, -EADDRINUSE, "%s is in use", config->path);
	*out = NEW(struct vhost_server);
	**out = (struct vhost_server){ .loop = loop, .serving = loop, .config = *config };
	(*out)->config.path = str_dup(config->path);
	list_push(&servers, &(*out)->link);
	return 0;
}

int vhost_server_listen(struct vhost_server *server, struct err *err)
{
	(void)server;
	(void)err;
	return 0;
}

static void report_stopped(void *arg)
{
	struct vhost_server *server = arg;

	server->stopped(server->config.owner);
}

/* Like the real server, it reports from the serving loop, after all that it has sent from there. */
static void finish(void *arg)
{
	struct vhost_server *server = arg;

	world_later(server->loop, 0, report_stopped, server);
}

static void io_end(struct fake_io *io, int res)
{
	if (io->done)
		violation("a request completed twice");
	io->done = true;
	io->ended = ++events;
	io->result = res;
	waitq_wake(io->finished);
}

void vhost_io_done(struct vhost_io *io, int res)
{
	struct fake_io *fake = container_of(io, struct fake_io, io);

	ASSERT_ON_LOOP(fake->server->serving);
	free(io->scratch);
	io_end(fake, res);
	if (--fake->server->in_flight == 0 && fake->server->stopped)
		world_later(fake->server->serving, 0, finish, fake->server);
}

static void deliver(void *arg)
{
	struct fake_io *io = arg;
	struct vhost_server *server = io->server;

	if (!loop_allows_this_thread(server->serving)) {
		world_later(server->serving, 0, deliver, io);
		return;
	}
	io->began = ++events;
	if (server->stopped) {
		io_end(io, -ECANCELED);
		return;
	}
	server->in_flight++;
	io->io.scratch = mem_alloc(server->config.scratch_bytes);
	io->io.thread = server->config.thread;
	server->config.submit(server->config.owner, &io->io);
}

void fake_server_submit(struct vhost_server *server, struct fake_io *io)
{
	io->server = server;
	world_later(server->serving, chance_below(chance(500) ? 2 : 3 * NS_PER_MS), deliver, io);
}

void vhost_server_resize(struct vhost_server *server, uint64_t size_bytes)
{
	server->config.size_bytes = size_bytes;
}

struct move {
	struct vhost_server *server;
	struct loop *to;
	void *thread;
};

static void move_if_drained(void *arg)
{
	AUTO_FREE struct move *move = arg;
	struct vhost_server *server = move->server;

	if (server->in_flight || server->stopped || !loop_allows_this_thread(server->serving))
		return;
	server->serving = move->to;
	server->config.thread = move->thread;
}

void vhost_server_move(struct vhost_server *server, struct loop *loop, void *thread)
{
	world_later(server->serving, chance_below(NS_PER_MS), move_if_drained,
		    mem_dup(&(struct move){ server, loop, thread }, sizeof(struct move)));
}

void fake_front_end_connect(const struct fake_front_end *front_end, struct loop *const *loop,
			    const char *path)
{
	vec_push(&sockets, (struct socket){ front_end, loop, path });
}

void vhost_server_status(struct vhost_server *server, struct vhost_server_status *out)
{
	*out = (struct vhost_server_status){ .connections = server->in_flight > 0 };
	for (size_t i = 0; i < sockets.len; i++) {
		const struct socket *socket = &sockets.items[i];

		if (*socket->loop == server->loop && strcmp(socket->path, server->config.path) == 0)
			*out = (struct vhost_server_status){ socket->front_end->is_connected,
							     socket->front_end->is_running,
							     .last_left_ns =
								     !socket->front_end->is_connected };
	}
}

void vhost_server_stop(struct vhost_server *server, void (*stopped)(void *owner))
{
	link_remove(&server->link);
	server->stopped = stopped;
	if (server->in_flight == 0)
		world_later(server->serving, 0, finish, server);
}
