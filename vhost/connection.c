/*
 * The life of one front end's connection, on the loop's thread. Messages are handled one at a time. While a
 * message waits for a queue to drain, the socket is not read but the loop goes on. After a hang-up or a fault
 * the connection stays, with guest memory mapped, until its last request is done.
 */
#include "vhost/backend.h"

#include "base/check.h"
#include "base/mem.h"

/* Few, so that a front end that floods its socket cannot lengthen the loop's turns. */
#define MESSAGES_PER_TURN 4
/* Ample for a front end's next message. A bad address in that time is only reported later. */
#define REMAP_GRACE_NS (5 * NS_PER_S)
/* A ring's start is followed by a notice of any resize. QEMU drops it if it has not finished starting. */
#define RESIZE_NOTICE_DELAY_NS (100 * NS_PER_MS)

void connection_end(struct connection *connection)
{
	struct loop *loop = connection->server->loop;

	connection->ending = true;
	saved_connection_discard(connection->saved);
	connection->saved = NULL;
	watch_stop(loop, &connection->socket);
	device_state_release(connection);
	list_each(queue, &connection->queues, struct queue, link)
		queue_halt(queue);
	server_publish_status(connection->server);
	loop_defer(loop, &connection->after_drain);
}

static void hang_up(struct connection *connection)
{
	watch_stop(connection->server->loop, &connection->socket);
	cleanup_close(&connection->socket.fd);
	connection->socket.fd = -1;
	connection_end(connection);
}

void connection_fail(struct connection *connection, const char *why)
{
	AUTO_FREE char *line = NULL;

	if (connection->socket.fd < 0)
		return;
	line = str_format("disconnected a front end: %s", why);
	STR_SET(connection->server->last_fault, why);
	server_warn(connection->server, line);
	hang_up(connection);
}

bool connection_check_lost(struct connection *connection, const struct request *request)
{
	if (!memory_is_lost(connection->memory) && !mapping_is_lost(connection->log) &&
	    !mapping_is_lost(connection->inflight) && !(request && memory_is_lost(request->memory)))
		return false;
	connection_fail(connection, "a memory file that it shared has shrunk, or its filesystem is full");
	return true;
}

void connection_tell_size(struct connection *connection)
{
	struct vhost_header notice = { VHOST_BACKEND_CONFIG_CHANGE, VHOST_FLAG_VERSION, 0 };

	/* We ask for no acknowledgement. If the channel is full, it already has such a notice in it. */
	if (connection->backend_fd >= 0 &&
	    connection->told_size_bytes != SHARED_LOAD(connection->server->config.size_bytes))
		vhost_message_send_now(connection->backend_fd, notice, NULL, -1, NULL);
}

static void resize_notice_due(struct timer *timer)
{
	connection_tell_size(container_of(timer, struct connection, resize_notice));
}

static int update_queue(struct connection *connection, struct queue *queue, struct err *err)
{
	struct vhost_server *server = connection->server;
	bool starting = queue->state == QUEUE_STOPPED;
	int rc;

	if (starting && (connection->ending || connection->message_waits || !queue_is_ready(queue)))
		return 0;
	if (starting && server->active && server->active != connection) {
		if (!server->active->ending)
			server_warn(server,
				    "a second front end waits until the first has stopped using the disk");
		return 0;
	}
	rc = queue_update(queue, err);
	if (rc == -EFAULT) {
		/* The ring is outside guest memory, but a later message may still add its region. */
		if (!timer_is_running(&connection->remap_grace))
			server_warn(server, err->text);
		return 0;
	}
	if (rc == 0 && starting) {
		server->active = connection;
		device_state_ring_started(connection);
		timer_start(server->loop, &connection->resize_notice, RESIZE_NOTICE_DELAY_NS);
	}
	return rc;
}

void connection_update(struct connection *connection)
{
	struct vhost_server *server = connection->server;
	bool claims_disk = false;

	list_each(queue, &connection->queues, struct queue, link) {
		struct err err;

		if (update_queue(connection, queue, &err) < 0)
			connection_fail(connection, err.text);
		claims_disk |= queue->claims_disk;
	}
	if (server->active == connection && !claims_disk) {
		server->active = NULL;
		server_update(server);
	}
	server_publish_status(server);
}

static void remap_grace_over(struct timer *timer)
{
	connection_update(container_of(timer, struct connection, remap_grace));
}

void connection_expect_remap(struct connection *connection)
{
	timer_start(connection->server->loop, &connection->remap_grace, REMAP_GRACE_NS);
}

static void watch_socket(struct connection *connection)
{
	uint32_t events = connection->message_waits ? EPOLLRDHUP : EPOLLIN;

	if (watch_start(connection->server->loop, &connection->socket, connection->socket.fd, events) < 0)
		connection_fail(connection, "the daemon cannot watch another socket");
}

static void drop(struct connection *connection, const struct err *err)
{
	if (err->code == -ECONNRESET)
		hang_up(connection);
	else
		connection_fail(connection, err->text);
}

static void handle_message(struct connection *connection)
{
	bool waited = connection->message_waits;
	struct err err;
	int rc = message_handle(connection, &err);

	connection->has_spoken = true;
	connection->device_state.seemed_stranded = false;
	connection->message_waits = rc == MESSAGE_WAITS;
	if (!connection->message_waits)
		vhost_message_clear(&connection->message);
	if (rc < 0)
		drop(connection, &err);
	else if (waited != connection->message_waits)
		watch_socket(connection);
	connection_update(connection);
}

static void handle_waiting_message(struct connection *connection)
{
	saved_connection_clear(connection->saved);
	handle_message(connection);
	connection_save(connection);
}

static void read_messages(struct connection *connection)
{
	for (int i = 0; i < MESSAGES_PER_TURN && !connection->ending && !connection->message_waits; i++) {
		struct err err;
		int rc = vhost_message_receive(connection->socket.fd, &connection->message, &err);

		if (rc == -EAGAIN)
			return;
		if (rc < 0)
			drop(connection, &err);
		else
			handle_message(connection);
	}
}

static void socket_ready(struct watch *watch, uint32_t events)
{
	struct connection *connection = container_of(watch, struct connection, socket);

	(void)events;
	/* While a message waits, the socket is watched only for a hang-up. */
	if (connection->message_waits) {
		hang_up(connection);
		return;
	}
	saved_connection_clear(connection->saved);
	read_messages(connection);
	connection_save(connection);
}

void connection_resume(struct connection *connection)
{
	const struct vhost_message *message = &connection->message;

	connection_update(connection);
	if (!connection->ending &&
	    message->received_bytes == sizeof(message->header) + message->header.payload_bytes)
		handle_waiting_message(connection);
}

static void connection_free(struct connection *connection)
{
	struct vhost_server *server = connection->server;

	ASSERT(connection->ending && !connection->saved);
	ASSERT(!connection->long_request && list_is_empty(&connection->between_pieces));
	list_each(queue, &connection->queues, struct queue, link)
		queue_free(queue);
	poller_stop(&connection->poller);
	timer_stop(server->loop, &connection->remap_grace);
	timer_stop(server->loop, &connection->resize_notice);
	vhost_message_clear(&connection->message);
	memory_decref(connection->memory);
	mapping_decref(connection->log);
	mapping_decref(connection->inflight);
	cleanup_close(&connection->backend_fd);
	cleanup_close(&connection->socket.fd);
	link_remove(&connection->link);
	server->last_left_ns = loop_now_ns(server->loop);
	if (server->active == connection)
		server->active = NULL;
	free(connection);
	server_publish_status(server);
	server_report_connection(server, false);
	server_update(server);
}

static void after_drain(struct task *task)
{
	struct connection *connection = container_of(task, struct connection, after_drain);

	if (!connection->ending) {
		if (connection->message_waits)
			handle_waiting_message(connection);
		return;
	}
	list_each(queue, &connection->queues, struct queue, link) {
		if (queue->state != QUEUE_STOPPED)
			return;
	}
	connection_free(connection);
}

struct connection *connection_open(struct vhost_server *server, int fd)
{
	struct connection *connection = NEW(struct connection);

	connection->server = server;
	connection->socket = (struct watch){ .ready = socket_ready, .fd = fd };
	connection->after_drain.run = after_drain;
	connection->memory = memory_new();
	connection->remap_grace.fire = remap_grace_over;
	connection->backend_fd = -1;
	connection->resize_notice.fire = resize_notice_due;
	connection->poller.poll = queues_poll;
	connection->piece_poller.poll = pieces_poll;
	device_state_init(connection);
	list_push(&server->connections, &connection->link);
	watch_socket(connection);
	server_publish_status(server);
	server_report_connection(server, true);
	return connection;
}
