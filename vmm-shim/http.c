/* A reply to HTTP/1.0 ends where the connection does, so there are no headers to understand. */
#include "vmm-shim/http.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/mem.h"
#include "base/poll.h"
#include "base/units.h"
#include "vmm-shim/unix.h"

/* The limit guards against a monitor that its guest has taken over. */
#define REPLY_BYTES_MAX MIB
#define READ_BYTES (16 * KIB)

static int read_reply(int fd, const struct transport_call *call, struct buf *text, struct err *err)
{
	uint64_t start_ns = clock_now_ns();

	while (text->len <= REPLY_BYTES_MAX) {
		ssize_t got = recv(fd, buf_reserve(text, READ_BYTES), READ_BYTES, 0);

		if (got > 0) {
			text->len += (size_t)got;
			continue;
		}
		if (got == 0 || errno != EAGAIN)
			return 0;
		if (call->timeout_ns && clock_now_ns() - start_ns >= call->timeout_ns)
			return err_set(err, -ETIMEDOUT, "%s did not answer within %s", call->socket_path,
				       duration_text(call->timeout_ns).text);
		poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 100);
	}
	return err_set(err, -EPROTO, "the reply from %s is too long", call->socket_path);
}

static int parse_reply(struct transport_call *call, const char *text, struct err *err)
{
	const char *body = strstr(text, "\r\n\r\n"), *status = strchr(text, ' ');

	if (!body || !status || !str_starts(text, "HTTP/1."))
		return err_set(err, -ECONNRESET, "%s hung up without an HTTP reply", call->socket_path);
	call->status = (unsigned)strtoul(status, NULL, 10);
	buf_put(&call->reply, body, strlen(body));
	return 0;
}

static int exchange(void **connection, struct transport_call *call, struct err *err)
{
	const char *body = call->json ? call->json : "";
	AUTO_FREE char *request =
		str_format("%s %s HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/json\r\n"
			   "Content-Length: %zu\r\n\r\n%s",
			   call->method, call->path, strlen(body), body);
	AUTO_CLOSE int fd = unix_dial(call->socket_path);
	AUTO_BUF struct buf text = { 0 };
	int rc;

	(void)connection;
	if (fd < 0) {
		call->connect_errno = -fd;
		return err_set(err, -ECONNREFUSED, "cannot connect to %s: %s", call->socket_path,
			       strerror(-fd));
	}
	if (send(fd, request, strlen(request), MSG_NOSIGNAL) < 0)
		return err_sys(err, "cannot send to %s", call->socket_path);
	rc = read_reply(fd, call, &text, err);
	buf_put_u8(&text, 0);
	return rc < 0 ? rc : parse_reply(call, (char *)text.data, err);
}

const struct transport small_transport = { .exchange = exchange, .grace_ns = 10 * NS_PER_S };
