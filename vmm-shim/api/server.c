/*
 * Each connection goes through the states below. Its events are edge-triggered, because a request's first
 * line stays in the socket until all of it has come.
 */
#include "vmm-shim/api/server.h"

#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/list.h"
#include "base/mem.h"
#include "base/poll.h"

#define EVENTS (EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET)

enum {
	/* How much of a refused request is read and dropped, so that its client gets to read the refusal. */
	DISCARD_BYTES_MAX = 1024 * 1024,
	/* How soon to accept again after running out of descriptors. */
	ACCEPT_RETRY_MS = 100,
};

enum connection_state {
	PEEKING,     /* -> READING, IN_EXCHANGE, or REPLYING with a refusal */
	READING,     /* -> REPLYING */
	REPLYING,    /* -> PEEKING, or DISCARDING after the last reply */
	DISCARDING,  /* until the client closes */
	IN_EXCHANGE, /* until the exchange is done */
};

struct connection {
	enum connection_state state;
	struct http_request request;
	struct buf body, reply;
	size_t done_bytes; /* of the reply, and then of what is discarded */
	bool is_last, is_taken;
	void (*then)(void *owner);
	struct exchange *exchange;
	struct link link; /* in the server's list, while it has an exchange */
};

struct server {
	struct server_host host;
	int epoll_fd, listen_fd, wake_fd;
	bool must_accept;
	struct list in_exchanges;
	unsigned exchange_count;
};

/* Also reports the events again that have happened already. */
static int watch(const struct server *server, int operation, int fd, uint32_t events, void *tag)
{
	return epoll_ctl(server->epoll_fd, operation, fd, &(struct epoll_event){ events, { tag } });
}

static void connection_free(struct server *server, struct connection *connection)
{
	/* Closing would not end the watch if another process has a copy of the socket. */
	watch(server, EPOLL_CTL_DEL, connection->request.fd, 0, NULL);
	if (!connection->is_taken)
		close(connection->request.fd);
	http_request_reset(&connection->request);
	buf_free(&connection->body);
	buf_free(&connection->reply);
	free(connection);
}

static void accept_connections(struct server *server)
{
	int fd;

	while ((fd = accept4(server->listen_fd, NULL, NULL, SOCK_CLOEXEC)) >= 0) {
		struct connection *connection = NEW(struct connection);

		connection->request = (struct http_request){ .fd = fd, .recv_flags = MSG_DONTWAIT };
		if (watch(server, EPOLL_CTL_ADD, fd, EVENTS, connection) < 0)
			connection_free(server, connection);
	}
	server->must_accept = errno != EAGAIN;
}

static void begin_reply(struct connection *connection, int status, json_t *body, bool is_last)
{
	http_format_reply(&connection->reply, status, body, is_last);
	connection->is_last = is_last;
	connection->done_bytes = 0;
	connection->state = REPLYING;
}

static int peek(struct server *server, struct connection *connection, uint32_t events, struct err *err)
{
	struct http_request *request = &connection->request;
	int rc = http_peek(request, err);
	struct long_route route = { 0 };

	if (rc < 0)
		return rc == -EAGAIN && (events & EPOLLRDHUP) ? -ECONNABORTED : rc;
	if (server->host.find_exchange)
		route = server->host.find_exchange(server->host.exchanges.owner, request->method,
						   request->path);
	if (!route.run) {
		connection->state = READING;
		return 0;
	}
	if (server->exchange_count < SERVER_EXCHANGES_MAX + (route.is_urgent ? SERVER_URGENT_EXTRA : 0U))
		connection->exchange =
			exchange_start(route.run, &server->host.exchanges, request->fd, server->wake_fd);
	if (!connection->exchange)
		return err_set(err, -EUSERS, "this machine is serving %u long requests, and can take no more",
			       server->exchange_count);
	server->exchange_count++;
	list_push(&server->in_exchanges, &connection->link);
	connection->state = IN_EXCHANGE;
	watch(server, EPOLL_CTL_MOD, request->fd, EPOLLET, connection);
	return -EAGAIN;
}

static int read_and_serve(struct server *server, struct connection *connection, struct err *err)
{
	struct http_request *request = &connection->request;
	int rc = http_read_head(request, err);
	struct vm_request call;

	if (rc == 0)
		rc = http_read_body(request, &connection->body, HTTP_SMALL_BODY_BYTES, err);
	if (rc < 0)
		return rc;
	call = (struct vm_request){ request->method, request->path, (const char *)connection->body.data,
				    connection->body.len, request->fd };
	server->host.serve(server->host.exchanges.owner, &call);
	connection->is_taken = call.is_taken;
	if (call.is_taken)
		return -ECONNABORTED;
	connection->then = call.then;
	/* The body of a reply to HEAD would be taken for the next reply. */
	begin_reply(connection, call.status, call.reply,
		    request->wants_close || str_starts(request->method, "HEAD"));
	return 0;
}

static int send_reply(struct server *server, struct connection *connection)
{
	int fd = connection->request.fd;
	ssize_t sent = send(fd, connection->reply.data + connection->done_bytes,
			    connection->reply.len - connection->done_bytes, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (sent < 0 && errno == EAGAIN)
		return -EAGAIN;
	connection->done_bytes += (size_t)MAX(sent, 0);
	if (sent >= 0 && connection->done_bytes < connection->reply.len)
		return 0;
	if (connection->then)
		connection->then(server->host.exchanges.owner);
	if (sent < 0)
		return -ECONNABORTED;
	http_request_reset(&connection->request);
	buf_free(&connection->body);
	buf_free(&connection->reply);
	connection->state = connection->is_last ? DISCARDING : PEEKING;
	if (connection->is_last)
		shutdown(fd, SHUT_WR);
	/* Other clients get their turns before this one's next request. */
	watch(server, EPOLL_CTL_MOD, fd, EVENTS, connection);
	return -EAGAIN;
}

static int discard(struct connection *connection)
{
	char unwanted[4096];
	ssize_t got = recv(connection->request.fd, unwanted, sizeof(unwanted), MSG_DONTWAIT);

	if (got < 0 && errno == EAGAIN)
		return -EAGAIN;
	connection->done_bytes += (size_t)MAX(got, 0);
	return got > 0 && connection->done_bytes < DISCARD_BYTES_MAX ? 0 : -ECONNABORTED;
}

/* Returns 0 to go on, -EAGAIN to wait, -ECONNABORTED to drop the connection, or the reason for a refusal. */
static int step(struct server *server, struct connection *connection, uint32_t events, struct err *err)
{
	switch (connection->state) {
	case PEEKING:
		return peek(server, connection, events, err);
	case READING:
		return read_and_serve(server, connection, err);
	case REPLYING:
		return send_reply(server, connection);
	case DISCARDING:
		return discard(connection);
	default:
		if (events & (EPOLLHUP | EPOLLERR))
			exchange_note_hang_up(connection->exchange);
		return -EAGAIN;
	}
}

static void serve_connection(struct server *server, struct connection *connection, uint32_t events)
{
	struct err err;
	int rc;

	while ((rc = step(server, connection, events, &err)) != -EAGAIN && rc != -ECONNABORTED) {
		if (rc < 0)
			begin_reply(connection, http_status_of(&err), http_fault(&err), true);
	}
	if (rc == -ECONNABORTED)
		connection_free(server, connection);
}

/* Frees the exchanges that are done, and returns how long the server may sleep. */
static int review_exchanges(struct server *server)
{
	uint64_t now_ns = clock_now_ns(), next_ns = now_ns + 3600 * NS_PER_S;

	list_each(connection, &server->in_exchanges, struct connection, link) {
		if (connection->exchange->is_done) {
			exchange_free(connection->exchange);
			link_remove(&connection->link);
			server->exchange_count--;
			connection_free(server, connection);
		} else {
			uint64_t deadline_ns = exchange_check_deadline(connection->exchange, now_ns);

			next_ns = MIN(next_ns, deadline_ns);
		}
	}
	return (int)div_round_up(next_ns - now_ns, NS_PER_MS);
}

void server_turn(struct server *server, bool may_wait)
{
	int wait_ms = review_exchanges(server);
	struct epoll_event event = { 0 };
	eventfd_t count;

	if (server->must_accept)
		wait_ms = MIN(wait_ms, ACCEPT_RETRY_MS);
	epoll_wait(server->epoll_fd, &event, 1, may_wait ? wait_ms : 0);
	if (event.data.ptr == &server->listen_fd || server->must_accept)
		accept_connections(server);
	if (event.data.ptr == &server->wake_fd)
		eventfd_read(server->wake_fd, &count);
	else if (event.data.ptr && event.data.ptr != &server->listen_fd)
		serve_connection(server, event.data.ptr, event.events);
}

int server_fd(const struct server *server)
{
	return server->epoll_fd;
}

struct server *server_new(int listen_fd, const struct server_host *host, struct err *err)
{
	struct server *server = NEW(struct server);

	*server = (struct server){ *host, epoll_create1(EPOLL_CLOEXEC), listen_fd,
				   eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
	if (server->epoll_fd >= 0 && server->wake_fd >= 0 &&
	    watch(server, EPOLL_CTL_ADD, listen_fd, EPOLLIN | EPOLLET, &server->listen_fd) == 0 &&
	    watch(server, EPOLL_CTL_ADD, server->wake_fd, EPOLLIN, &server->wake_fd) == 0)
		return server;
	err_format(err, -errno, "cannot serve the API");
	err_append_errno(err);
	cleanup_close(&server->epoll_fd);
	cleanup_close(&server->wake_fd);
	free(server);
	return NULL;
}
