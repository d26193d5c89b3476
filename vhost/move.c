/*
 * Moves a disk to another serving loop. The disk fetches no requests until those in flight are done. Then all
 * that its connections have on the old loop is taken off, and put on the new one. Front ends and guests see
 * only the pause.
 */
#include "vhost/backend.h"

/* Ample for requests that the local device serves. A disk that waits for the store stays where it is. */
#define PAUSE_MAX_NS (10 * NS_PER_MS)

static bool is_drained(const struct vhost_server *server)
{
	return !server->inflight_count && !server->account.unmapping_count;
}

static void wake_queues(struct vhost_server *server)
{
	list_each(connection, &server->connections, struct connection, link) {
		list_each(queue, &connection->queues, struct queue, link)
			queue_wake(queue);
		if (!list_is_empty(&connection->busy_queues))
			poller_start(server->loop, &connection->poller);
	}
}

void move_cancel(struct vhost_server *server)
{
	if (!server->move.to.loop)
		return;
	server->move.to.loop = NULL;
	timer_stop(server->loop, &server->move.deadline);
	wake_queues(server);
}

static void take_watch(struct vhost_server *server, struct watch *watch)
{
	if (watch->active)
		vec_push(&server->move.watches, watch);
	watch_stop(server->loop, watch);
}

static void take_timer(struct vhost_server *server, struct timer *timer)
{
	if (timer_is_running(timer))
		vec_push(&server->move.timers, timer);
	timer_stop(server->loop, timer);
}

static void take_connection(struct vhost_server *server, struct connection *connection)
{
	take_watch(server, &connection->socket);
	take_watch(server, &connection->device_state.channel);
	take_timer(server, &connection->remap_grace);
	take_timer(server, &connection->resize_notice);
	take_timer(server, &connection->device_state.stranded);
	if (link_is_listed(&connection->after_drain.link))
		vec_push(&server->move.tasks, &connection->after_drain);
	task_cancel(&connection->after_drain);
	poller_stop(&connection->poller);
	poller_stop(&connection->piece_poller);
	list_each(queue, &connection->queues, struct queue, link) {
		ASSERT(!link_is_listed(&queue->publish.link));
		take_watch(server, &queue->kick);
	}
}

/* Runs when the pause has lasted too long, or at once when its last request is done. */
static void deadline_fire(struct timer *timer)
{
	struct vhost_server *server = container_of(timer, struct vhost_server, move.deadline);

	if (!is_drained(server)) {
		move_cancel(server);
		return;
	}
	/* Orders may put the move off, and the disk may not stay drained until they come. */
	timer_start(server->loop, timer, PAUSE_MAX_NS);
	move_if_drained(server);
}

void move_begin(struct vhost_server *server, struct place to)
{
	if (to.loop == server->loop) {
		move_cancel(server);
		return;
	}
	server->move.to = to;
	server->move.deadline.fire = deadline_fire;
	timer_start(server->loop, &server->move.deadline, PAUSE_MAX_NS);
}

void move_if_drained(struct vhost_server *server)
{
	struct move *move = &server->move;

	if (!move->to.loop || !is_drained(server))
		return;
	pthread_mutex_lock(&server->lock);
	/* If orders are on their way to this loop, carrying them out comes back here. */
	if (!server->is_posted) {
		timer_stop(server->loop, &move->deadline);
		take_timer(server, &server->trim);
		list_each(connection, &server->connections, struct connection, link)
			take_connection(server, connection);
		server->loop = server->account.loop = move->to.loop;
		server->config.thread = move->to.thread;
		move->is_arriving = true;
		server_post(server);
	}
	pthread_mutex_unlock(&server->lock);
}

void move_arrive(struct vhost_server *server)
{
	struct move move = server->move;
	struct loop *loop = server->loop;
	bool has_failed = false;

	if (!move.is_arriving)
		return;
	server->move = (struct move){ 0 };
	interrupt_prepare();
	for (size_t i = 0; i < move.watches.len; i++) {
		struct watch *watch = move.watches.items[i];

		has_failed |= watch_start(loop, watch, watch->fd, watch->events) < 0;
	}
	for (size_t i = 0; i < move.timers.len; i++) {
		struct timer *timer = move.timers.items[i];

		timer_start(loop, timer, timer->due_ns - MIN(loop_now_ns(loop), timer->due_ns));
	}
	for (size_t i = 0; i < move.tasks.len; i++)
		loop_defer(loop, move.tasks.items[i]);
	free(move.watches.items);
	free(move.timers.items);
	free(move.tasks.items);
	list_each(connection, &server->connections, struct connection, link) {
		if (has_failed)
			connection_fail(connection, "the daemon cannot watch another socket");
	}
	wake_queues(server);
}
