/*
 * Sends a request, then reads the status line, the headers and the body. The helpers return false when the
 * connection breaks or the deadline passes, and transport_exchange turns that into a message.
 */
#include "client/transport.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/poll.h"
#include "client/control.h"

/* More than a unix socket holds by default, so one recv can empty the socket. */
#define BUFFER_BYTES (256 * KIB)
#define LEN_UNKNOWN UINT64_MAX
enum {
	LINE_SIZE = 128 /* enough for the headers that matter here; longer lines are truncated */
};

struct exchange {
	struct transport *transport;
	struct transport_call *call;
	uint64_t body_bytes; /* from Content-Length, or LEN_UNKNOWN */
	bool is_chunked, timed_out;
	struct err failure; /* of the stream's callback, or a reply that is too long */
};

static int dial(struct transport *transport, struct transport_call *call, struct err *err)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd;

	if (control_check_socket_path(transport->socket_path, err) < 0)
		return -EINVAL;
	STR_SET(address.sun_path, transport->socket_path);
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0) {
		transport->fd = fd;
		transport->buffer = mem_alloc(BUFFER_BYTES);
		return 0;
	}
	call->connect_errno = errno;
	cleanup_close(&fd);
	return err_set(err, call->connect_errno == ENOENT ? -ECONNREFUSED : -call->connect_errno,
		       "cannot reach %s at %s: %s", transport->server_name, transport->socket_path,
		       strerror(call->connect_errno));
}

void transport_close(struct transport *transport)
{
	if (transport->buffer)
		close(transport->fd);
	free(transport->buffer);
	transport->buffer = NULL;
	transport->start = transport->end = 0;
}

static bool await_socket(struct exchange *exchange, short events)
{
	uint64_t deadline_ns = exchange->transport->deadline_ns ?: UINT64_MAX;

	for (uint64_t now_ns; (now_ns = clock_now_ns()) < deadline_ns;) {
		int timeout_ms = (int)MIN(div_round_up(deadline_ns - now_ns, NS_PER_MS), INT32_MAX);

		if (poll(&(struct pollfd){ exchange->transport->fd, events }, 1, timeout_ms) > 0)
			return true;
	}
	exchange->timed_out = true;
	return false;
}

static bool send_all(struct exchange *exchange, const void *data, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t sent =
			send(exchange->transport->fd, (const char *)data + done, len - done, MSG_NOSIGNAL);

		if (sent < 0 && (errno != EAGAIN || !await_socket(exchange, POLLOUT)))
			return false;
		done += (size_t)MAX(sent, 0);
	}
	return true;
}

/* Makes sure that the buffer has an unread byte. */
static bool receive(struct exchange *exchange)
{
	struct transport *transport = exchange->transport;

	while (transport->start == transport->end) {
		ssize_t got = await_socket(exchange, POLLIN)
				      ? recv(transport->fd, transport->buffer, BUFFER_BYTES, 0)
				      : 0;

		if (got == 0 || (got < 0 && errno != EAGAIN))
			return false;
		transport->start = 0;
		transport->end = (size_t)MAX(got, 0);
	}
	return true;
}

static bool read_line(struct exchange *exchange, char line[LINE_SIZE])
{
	for (size_t len = 0; receive(exchange);) {
		char next = exchange->transport->buffer[exchange->transport->start++];

		line[len] = '\0';
		if (next == '\n')
			return true;
		if (next != '\r' && len < LINE_SIZE - 1)
			line[len++] = next;
	}
	return false;
}

static bool read_headers(struct exchange *exchange)
{
	struct transport_call *call = exchange->call;
	char line[LINE_SIZE];

	if (!read_line(exchange, line) || !str_starts(line, "HTTP/1.") || !strchr(line, ' '))
		return false;
	call->status = (unsigned)strtoul(strchr(line, ' '), NULL, 10);
	exchange->body_bytes = call->status == 204 ? 0 : LEN_UNKNOWN;
	while (read_line(exchange, line)) {
		char *value = line;
		const char *name = strsep(&value, ":");

		if (!value)
			return !*name;
		if (strcasecmp(name, "Content-Length") == 0)
			exchange->body_bytes = strtoull(value, NULL, 10);
		if (strcasecmp(name, "Transfer-Encoding") == 0)
			exchange->is_chunked = strcasecmp(str_trim(value), "chunked") == 0;
	}
	return false;
}

/* Passes len bytes of the body to the stream, or appends them to the reply. */
static bool deliver(struct exchange *exchange, uint64_t len)
{
	struct transport *transport = exchange->transport;
	struct transport_call *call = exchange->call;
	const struct body_stream *stream = call->stream;

	while (len && !exchange->failure.code && receive(exchange)) {
		const char *data = transport->buffer + transport->start;
		size_t step = MIN(len, transport->end - transport->start);

		if (stream && stream->consume && call->status == 200)
			exchange->failure.code = stream->consume(stream->arg, data, step, &exchange->failure);
		else if (call->reply.len + step > transport->reply_bytes_max)
			err_format(&exchange->failure, -EMSGSIZE, "the reply from %s is too long",
				   transport->socket_path);
		else
			buf_put(&call->reply, data, step);
		transport->start += step;
		len -= step;
	}
	return len == 0 && !exchange->failure.code;
}

static bool read_body(struct exchange *exchange)
{
	char line[LINE_SIZE];
	uint64_t len = 1;

	/* A body without a length ends where the connection does. */
	if (!exchange->is_chunked)
		return deliver(exchange, exchange->body_bytes) ||
		       (exchange->body_bytes == LEN_UNKNOWN && !exchange->timed_out);
	while (len) {
		if (!read_line(exchange, line))
			return false;
		len = strtoull(line, NULL, 16);
		if (!deliver(exchange, len) || !read_line(exchange, line))
			return false;
	}
	return true;
}

/* Stops early if the server answers or hangs up, as it does to refuse the rest of the body. */
static void upload(struct exchange *exchange)
{
	const struct body_stream *stream = exchange->call->stream;
	struct pollfd answer = { exchange->transport->fd, POLLIN };
	AUTO_FREE char *chunk = mem_alloc(BUFFER_BYTES);
	char header[LINE_SIZE];

	for (ssize_t len = 1; len > 0 && poll(&answer, 1, 0) <= 0;) {
		len = stream->produce(stream->arg, chunk, BUFFER_BYTES, &exchange->failure);
		exchange->failure.code = (int)MIN(len, 0);
		if (len < 0 || !await_socket(exchange, POLLOUT) ||
		    !send_all(exchange, header, (size_t)sprintf(header, "%zx\r\n", (size_t)len)) ||
		    !send_all(exchange, chunk, (size_t)len) || !send_all(exchange, "\r\n", 2))
			return;
	}
}

static bool perform(struct exchange *exchange)
{
	const struct transport_call *call = exchange->call;
	const char *json = call->json ? call->json : "";
	bool uploads = call->stream && call->stream->produce;
	AUTO_BUF struct buf request = { 0 };

	buf_printf(&request, "%s %s HTTP/1.1\r\nHost: localhost\r\n", call->method, call->path);
	/* With Expect, the server can refuse an upload before we wait for a slow source. */
	if (uploads)
		buf_printf(&request, "Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n");
	else
		buf_printf(&request, "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
			   strlen(json), json);
	/* Even if sending fails, the server may have said why before it hung up. */
	send_all(exchange, request.data, request.len);
	if (!read_headers(exchange))
		return false;
	if (uploads && call->status == 100) {
		upload(exchange);
		if (exchange->failure.code || !read_headers(exchange))
			return false;
	}
	return read_body(exchange);
}

int transport_exchange(struct transport *transport, struct transport_call *call, struct err *err)
{
	struct exchange exchange = { transport, call };
	bool is_reused = transport->buffer != NULL, is_whole;
	int rc = is_reused ? 0 : dial(transport, call, err);

	if (rc < 0)
		return rc;
	is_whole = perform(&exchange);
	/* After a refusal or a failure, part of a body may still be under way. */
	if (!is_whole || call->status >= 300 || exchange.failure.code)
		transport_close(transport);
	if (exchange.failure.code)
		return err_set(err, exchange.failure.code, "%s", exchange.failure.text);
	if (is_whole)
		return 0;
	if (exchange.timed_out)
		return err_set(err, -ETIMEDOUT, "timed out waiting for %s at %s", transport->server_name,
			       transport->socket_path);
	/* The server may have closed the connection while it was idle, so try once more on a new one. */
	if (is_reused && !call->status)
		return transport_exchange(transport, call, err);
	return err_set(err, -ECONNRESET, "lost the connection to %s at %s; see its log",
		       transport->server_name, transport->socket_path);
}
