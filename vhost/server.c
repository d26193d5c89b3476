/*
 * A server's life from start to stop. The home loop never touches a connection once the server has started:
 * it leaves orders for the serving loop, which in turn publishes a status.
 */
#include "vhost/backend.h"

#include <string.h>
#include <unistd.h>

#include "base/check.h"
#include "base/diag.h"

#define WARN_BURST 10 /* warnings in a row before the rate limit applies */

void server_warn(struct vhost_server *server, const char *text)
{
	uint64_t now_ns = clock_now_ns();
	bool may_warn;

	pthread_mutex_lock(&server->lock);
	may_warn = now_ns + WARN_BURST * NS_PER_S > server->warned_until_ns;
	if (may_warn)
		server->warned_until_ns = MAX(server->warned_until_ns, now_ns) + NS_PER_S;
	pthread_mutex_unlock(&server->lock);
	if (may_warn)
		diag_warn("%s: %s", server->config.name, text);
}

void server_publish_status(struct vhost_server *server)
{
	struct vhost_server_status status = { .last_left_ns = server->last_left_ns };

	STR_SET(status.last_fault, server->last_fault);
	list_each(connection, &server->connections, struct connection, link) {
		status.connections++;
		list_each(queue, &connection->queues, struct queue, link) {
			status.running_queues += queue->state == QUEUE_RUNNING;
			status.draining_queues += queue->state == QUEUE_DRAINING;
		}
	}
	status.is_abandoned = server->active && server->active->ending;
	status.write_through = server->active && !connection_has_feature(server->active, VIRTIO_BLK_F_FLUSH);
	pthread_mutex_lock(&server->lock);
	server->status = status;
	pthread_mutex_unlock(&server->lock);
}

/* Arrivals go first, so that a disk with a front end never seems to have none. */
static void tell_owner(struct task *task)
{
	struct vhost_server *server = container_of(task, struct vhost_server, tell_owner);
	unsigned arrivals, departures;

	pthread_mutex_lock(&server->lock);
	arrivals = server->arrivals;
	departures = server->departures;
	server->arrivals = server->departures = 0;
	pthread_mutex_unlock(&server->lock);
	for (unsigned i = 0; i < arrivals + departures && !server->stopped; i++)
		server->config.connection_changed(server->config.owner, i < arrivals);
}

/* The task that frees the server is posted later, and so runs later. */
void server_report_connection(struct vhost_server *server, bool has_connected)
{
	if (!server->config.connection_changed)
		return;
	pthread_mutex_lock(&server->lock);
	if (!server->arrivals && !server->departures)
		loop_post(server->home, &server->tell_owner);
	++*(has_connected ? &server->arrivals : &server->departures);
	pthread_mutex_unlock(&server->lock);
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

static void admit(struct vhost_server *server, int fd)
{
	if (make_room(server)) {
		connection_start_saving(connection_open(server, fd));
	} else {
		close(fd);
		server_warn(server, "refused a front end: the disk has too many connections");
	}
}

static void begin_stop(struct vhost_server *server)
{
	server->is_stopping = true;
	move_cancel(server);
	list_each(connection, &server->connections, struct connection, link)
		connection_end(connection);
	server_update(server);
}

static void obey(struct task *task)
{
	struct vhost_server *server = container_of(task, struct vhost_server, obey);
	struct orders orders;

	move_arrive(server);
	pthread_mutex_lock(&server->lock);
	orders = server->orders;
	server->orders = (struct orders){ 0 };
	server->is_posted = false;
	/* The status counts them meanwhile, so that a disk with a front end never seems to have none. */
	server->status.connections += orders.accepted_count;
	pthread_mutex_unlock(&server->lock);
	for (size_t i = 0; i < orders.accepted_count; i++)
		admit(server, orders.accepted_fds[i]);
	server_publish_status(server);
	list_each(connection, &server->connections, struct connection, link) {
		if (orders.was_resized)
			connection_tell_size(connection);
	}
	if (orders.must_stop)
		begin_stop(server);
	else if (orders.move_to.loop)
		move_begin(server, orders.move_to);
	move_if_drained(server);
}

void server_post(struct vhost_server *server)
{
	if (!server->is_posted)
		loop_post(server->loop, &server->obey);
	server->is_posted = true;
}

void server_send_orders(struct vhost_server *server)
{
	bool is_at_home = server->loop == server->home && !server->is_posted;

	if (!is_at_home)
		server_post(server);
	pthread_mutex_unlock(&server->lock);
	if (is_at_home)
		obey(&server->obey);
}

static void trim_pools(struct timer *timer)
{
	struct vhost_server *server = container_of(timer, struct vhost_server, trim);

	pool_trim(&server->requests);
	pool_trim(&server->long_iovs);
}

static void server_free(struct vhost_server *server)
{
	trim_pools(&server->trim);
	pthread_mutex_destroy(&server->lock);
	free((char *)server->config.name);
	free((char *)server->config.path);
	free(server);
}

static void finish_at_home(struct task *task)
{
	struct vhost_server *server = container_of(task, struct vhost_server, finish);
	void (*stopped)(void *owner) = server->stopped;
	void *owner = server->config.owner;

	server_free(server);
	stopped(owner);
}

static void finish(struct task *task)
{
	struct vhost_server *server = container_of(task, struct vhost_server, finish);

	ASSERT(server->inflight_count == 0 && server->account.count == 0);
	timer_stop(server->loop, &server->trim);
	task->run = finish_at_home;
	loop_post(server->home, task);
}

int vhost_server_start(struct loop *loop, const struct vhost_server_config *config, struct vhost_server **out,
		       struct err *err)
{
	struct vhost_server *server = NEW(struct vhost_server);
	int rc;

	ASSERT_ON_LOOP(loop);
	server->home = server->loop = loop;
	pthread_mutex_init(&server->lock, NULL);
	server->obey.run = obey;
	server->tell_owner.run = tell_owner;
	server->config = *config;
	server->config.name = str_dup(config->name);
	server->config.path = str_dup(config->path);
	memcpy(server->id, config->name, strnlen(config->name, sizeof(server->id)));
	listener_init(server);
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
	if (server->is_stopping && list_is_empty(&server->connections)) {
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
	ASSERT_ON_LOOP(server->home);
	SHARED_STORE(server->config.size_bytes, size_bytes);
	pthread_mutex_lock(&server->lock);
	server->orders.was_resized = true;
	server_send_orders(server);
}

void vhost_server_move(struct vhost_server *server, struct loop *loop, void *thread)
{
	ASSERT_ON_LOOP(server->home);
	pthread_mutex_lock(&server->lock);
	server->orders.move_to = (struct place){ loop, thread };
	server_send_orders(server);
}

void vhost_server_status(struct vhost_server *server, struct vhost_server_status *out)
{
	ASSERT_ON_LOOP(server->home);
	pthread_mutex_lock(&server->lock);
	*out = server->status;
	out->connections += server->orders.accepted_count;
	pthread_mutex_unlock(&server->lock);
}

void vhost_server_stop(struct vhost_server *server, void (*stopped)(void *owner))
{
	ASSERT_ON_LOOP(server->home);
	ASSERT(stopped && !server->stopped);
	server->stopped = stopped;
	listener_close(server);
	pthread_mutex_lock(&server->lock);
	server->orders.must_stop = true;
	server_send_orders(server);
}
