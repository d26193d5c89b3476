/* Formats status lines, headers and chunks. */
#include "vmm-shim/api/reply.h"

#include <string.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/mem.h"

#define JSON_TYPE "application/json"

enum {
	FLUSH_BYTES = 32 * 1024
};

static const struct {
	int status, code;
	const char *reason;
} statuses[] = {
	{ 200, 0, "OK" },
	{ 204, 0, "No Content" },
	{ 400, -EINVAL, "Bad Request" },
	{ 404, -ENOENT, "Not Found" },
	{ 413, -EMSGSIZE, "Content Too Large" },
	{ 429, -EUSERS, "Too Many Requests" },
	{ 501, -ENOSYS, "Not Implemented" },
	{ 502, -ECONNRESET, "Bad Gateway" },
	{ 502, -EPROTO, "Bad Gateway" },
	{ 503, 0, "Service Unavailable" },
	{ 504, -ETIMEDOUT, "Gateway Timeout" },
};

int http_status_of(const struct err *err)
{
	for (size_t i = 0; i < ARRAY_LEN(statuses); i++) {
		if (statuses[i].code == err->code)
			return statuses[i].status;
	}
	return 400;
}

/* JSON needs valid UTF-8, but the text may quote arbitrary bytes or be truncated within a character. */
json_t *http_fault(const struct err *err)
{
	struct err copy = *err;
	json_t *message = json_string(copy.text);

	for (char *c = copy.text; !message && *c; c++) {
		if ((unsigned char)*c >= 0x80)
			*c = '?';
	}
	return json_pack("{s:o}", "fault_message", message ? message : json_string(copy.text));
}

/* Leaves out the header that gives the body's length, and the empty line. */
static void format_head(struct buf *out, int status, const char *content_type, bool is_last)
{
	size_t i = 0;

	while (i + 1 < ARRAY_LEN(statuses) && statuses[i].status != status)
		i++;
	buf_printf(out, "HTTP/1.1 %d %s\r\n%s", status, statuses[i].reason,
		   is_last ? "Connection: close\r\n" : "");
	if (content_type)
		buf_printf(out, "Content-Type: %s\r\n", content_type);
}

void http_format_reply(struct buf *out, int status, json_t *body, bool is_last)
{
	AUTO_FREE char *text = body ? json_dumps(body, JSON_REAL_PRECISION(9)) : NULL;

	format_head(out, status, text ? JSON_TYPE : NULL, is_last);
	if (text)
		buf_printf(out, "Content-Length: %zu\r\n\r\n%s\n", strlen(text) + 1, text);
	else
		buf_printf(out, "\r\n");
	json_decref(body);
}

void http_send_last_reply(int fd, int status, json_t *body)
{
	AUTO_BUF struct buf out = { 0 };

	http_format_reply(&out, status, body, true);
	send(fd, out.data, out.len, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* Sends the pending bytes between `before`, which it releases, and `after`. */
static int send_pending(struct http_stream *stream, struct buf *before, const char *after, struct err *err)
{
	int fd = stream->request->fd, rc = fd_write_all(fd, before->data, before->len);

	buf_printf(&stream->pending, "%s", after);
	if (rc == 0)
		rc = fd_write_all(fd, stream->pending.data, stream->pending.len);
	stream->pending.len = 0;
	buf_free(before);
	return rc < 0 ? err_set(err, -ECONNABORTED, "the client has hung up") : 0;
}

int http_stream_flush(struct http_stream *stream, struct err *err)
{
	struct buf before = { 0 };

	/* Without chunks, the client could not tell a whole reply from one that has broken off. */
	if (stream->request->is_http_1_0)
		return err_set(err, -EINVAL, "a long or streamed reply needs HTTP/1.1");
	if (!stream->has_begun) {
		format_head(&before, 200, stream->content_type, true);
		buf_printf(&before, "Transfer-Encoding: chunked\r\n\r\n");
	}
	stream->has_begun = true;
	if (stream->pending.len)
		buf_printf(&before, "%zx\r\n", stream->pending.len);
	return send_pending(stream, &before, stream->pending.len ? "\r\n" : "", err);
}

int http_stream_offer(struct http_stream *stream, struct err *err)
{
	return stream->pending.len >= FLUSH_BYTES ? http_stream_flush(stream, err) : 0;
}

int http_stream_write(struct http_stream *stream, const void *data, size_t len, struct err *err)
{
	if (len)
		buf_put(&stream->pending, data, len);
	return http_stream_offer(stream, err);
}

void http_stream_end(struct http_stream *stream, const struct err *failure)
{
	struct buf before = { 0 };

	if (stream->has_begun) {
		if (!failure && http_stream_flush(stream, NULL) == 0)
			send_pending(stream, &before, "0\r\n\r\n", NULL);
	} else if (failure) {
		http_send_last_reply(stream->request->fd, http_status_of(failure), http_fault(failure));
	} else if (stream->content_type) {
		format_head(&before, 200, stream->content_type, true);
		buf_printf(&before, "Content-Length: %zu\r\n\r\n", stream->pending.len);
		send_pending(stream, &before, "", NULL);
	} else {
		http_send_last_reply(stream->request->fd, 204, NULL);
	}
	buf_free(&stream->pending);
}
