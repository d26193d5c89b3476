/* A state machine that takes a line at a time, or some of the body's data. See RFC 9112. */
#include "vmm-shim/api/request.h"

#include <string.h>
#include <strings.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/units.h"

#define CONTINUE "HTTP/1.1 100 Continue\r\n\r\n"

enum {
	/* Most lines are shorter, and a longer one takes several steps. */
	LINE_STEP_BYTES = 256,
	BODY_STEP_BYTES = 4096,
	/* A chunk's size must fit 64 bits. */
	SIZE_DIGITS_MAX = 15,
};

void http_request_reset(struct http_request *request)
{
	free(request->path);
	buf_free(&request->line);
	*request = (struct http_request){ .fd = request->fd, .recv_flags = request->recv_flags };
}

static ssize_t receive(const struct http_request *request, void *out, size_t len, int flags, struct err *err)
{
	ssize_t got = TEMP_FAILURE_RETRY(recv(request->fd, out, len, request->recv_flags | flags));

	if (got < 0 && errno == EAGAIN)
		return -EAGAIN;
	return got > 0 ? got : err_set(err, -ECONNABORTED, "the request ended early");
}

static int refuse_long_head(struct err *err)
{
	return err_set(err, -EMSGSIZE, "the request's path and headers are longer than %d bytes",
		       HTTP_HEAD_BYTES_MAX);
}

/* Replaces the line's end, which is its last byte or two, by a NUL. */
static int end_line(char *line, size_t len, struct err *err)
{
	len -= len > 1 && line[len - 2] == '\r' ? 2 : 1;
	line[len] = '\0';
	return strcspn(line, "\r") == len ? 0 : err_set(err, -EINVAL, "the request is not HTTP");
}

/* Leaves the next line in request->line, as a string that is valid until the next call. */
static int read_line(struct http_request *request, struct err *err)
{
	struct buf *line = &request->line;
	size_t len;

	while (line->len == 0 || line->data[line->len - 1] != '\n') {
		uint8_t *next = buf_reserve(line, LINE_STEP_BYTES);
		ssize_t got = receive(request, next, LINE_STEP_BYTES, MSG_PEEK, err);
		const uint8_t *end = got > 0 ? memchr(next, '\n', (size_t)got) : NULL;

		if (got > 0)
			got = receive(request, next, (size_t)(end ? end + 1 - next : got), 0, err);
		if (got < 0)
			return (int)got;
		line->len += (size_t)got;
		request->head_bytes += (size_t)got;
		if (request->head_bytes > HTTP_HEAD_BYTES_MAX)
			return refuse_long_head(err);
	}
	len = line->len;
	line->len = 0;
	return end_line((char *)line->data, len, err);
}

static int parse_first_line(struct http_request *request, char *line, struct err *err)
{
	const char *method = strsep(&line, " "), *target = strsep(&line, " ");
	char *query;

	if (!line || !STR_SET(request->method, method) ||
	    (strcmp(line, "HTTP/1.1") != 0 && strcmp(line, "HTTP/1.0") != 0))
		return err_set(err, -EINVAL, "the request is not HTTP/1.1");
	request->is_http_1_0 = strcmp(line, "HTTP/1.0") == 0;
	request->wants_close = request->is_http_1_0;
	if (str_starts(target, "http://"))
		target += strlen("http://") + strcspn(target + strlen("http://"), "/?");
	free(request->path);
	request->path = str_format("%s%s", target[0] && target[0] != '?' ? "" : "/", target);
	query = request->path;
	strsep(&query, "?");
	request->query = query ?: "";
	return 0;
}

int http_peek(struct http_request *request, struct err *err)
{
	char text[HTTP_HEAD_BYTES_MAX + 1], *line, *end;
	ssize_t got = receive(request, text, HTTP_HEAD_BYTES_MAX, MSG_PEEK | MSG_DONTWAIT, err);
	int rc;

	if (got < 0)
		return (int)got;
	text[got] = '\0';
	line = text + strspn(text, "\r\n");
	end = memchr(line, '\n', (size_t)(text + got - line));
	if (!end)
		return got == HTTP_HEAD_BYTES_MAX ? refuse_long_head(err) : -EAGAIN;
	rc = end_line(line, (size_t)(end + 1 - line), err);
	return rc < 0 ? rc : parse_first_line(request, line, err);
}

static int parse_header(struct http_request *request, char *line, struct err *err)
{
	const char *name = strsep(&line, ":"), *value = line ? str_trim(line) : NULL;
	bool is_length = strcasecmp(name, "Content-Length") == 0;
	bool is_coding = strcasecmp(name, "Transfer-Encoding") == 0;

	if (!value)
		return err_set(err, -EINVAL, "a header of the request has no colon");
	/* To ignore "Content-Length : 5" would store an empty file, and report success. */
	if (strpbrk(name, " \t"))
		return err_set(err, -EINVAL, "a header of the request has white space before its colon");
	if ((is_length || is_coding) && (request->has_length || request->is_chunked))
		return err_set(err, -EINVAL, "the request gives the length of its body twice");
	if (is_length && count_parse(value, 0, INT64_MAX, &request->left_bytes, NULL) < 0)
		return err_set(err, -EINVAL, "Content-Length is not a number");
	if (is_coding && strcasecmp(value, "chunked") != 0)
		return err_set(err, -EINVAL, "the only Transfer-Encoding is chunked");
	if (strcasecmp(name, "Content-Encoding") == 0 && strcasecmp(value, "identity") != 0)
		return err_set(err, -EINVAL, "the body must have no Content-Encoding");
	request->has_length |= is_length;
	request->is_chunked |= is_coding;
	request->wants_close |= strcasecmp(name, "Connection") == 0 && strcasestr(value, "close");
	request->expects_continue |= strcasecmp(name, "Expect") == 0 && !request->is_http_1_0;
	return 0;
}

static int parse_chunk_size(struct http_request *request, const char *line, struct err *err)
{
	size_t digits = strspn(line, "0123456789abcdefABCDEF");

	if (digits == 0 || digits > SIZE_DIGITS_MAX || !strchr("; \t", line[digits]))
		return err_set(err, -EINVAL, "a chunk of the body does not start with its size");
	request->left_bytes = strtoull(line, NULL, 16);
	request->stage = request->left_bytes ? HTTP_AT_DATA : HTTP_AT_TRAILERS;
	request->head_bytes = 0;
	return 0;
}

static int take_line(struct http_request *request, struct err *err)
{
	int rc = read_line(request, err);
	char *line = (char *)request->line.data;

	if (rc < 0)
		return rc;
	switch (request->stage) {
	case HTTP_AT_START:
		if (!line[0])
			return 0;
		request->stage = HTTP_AT_HEADERS;
		return parse_first_line(request, line, err);
	case HTTP_AT_HEADERS:
		if (line[0])
			return parse_header(request, line, err);
		request->head_bytes = 0;
		request->stage = request->is_chunked   ? HTTP_AT_CHUNK_SIZE
				 : request->left_bytes ? HTTP_AT_DATA
						       : HTTP_AT_END;
		return 0;
	case HTTP_AT_CHUNK_SIZE:
		return parse_chunk_size(request, line, err);
	case HTTP_AT_CHUNK_END:
		request->stage = HTTP_AT_CHUNK_SIZE;
		return line[0] ? err_set(err, -EINVAL, "a chunk of the body is longer than its size") : 0;
	default:
		request->stage = line[0] ? HTTP_AT_TRAILERS : HTTP_AT_END;
		return 0;
	}
}

int http_read_head(struct http_request *request, struct err *err)
{
	int rc = 0;

	while (rc == 0 && request->stage <= HTTP_AT_HEADERS)
		rc = take_line(request, err);
	return rc;
}

ssize_t http_read_some(struct http_request *request, void *out, size_t room, struct err *err)
{
	ssize_t got = 0;

	if (request->expects_continue && request->stage != HTTP_AT_END)
		send(request->fd, CONTINUE, strlen(CONTINUE), MSG_DONTWAIT | MSG_NOSIGNAL);
	request->expects_continue = false;
	while (got == 0 && request->stage != HTTP_AT_DATA && request->stage != HTTP_AT_END)
		got = take_line(request, err);
	if (got < 0 || request->stage == HTTP_AT_END)
		return got;
	got = receive(request, out, MIN(room, request->left_bytes), 0, err);
	request->left_bytes -= (uint64_t)MAX(got, 0);
	if (request->left_bytes == 0)
		request->stage = request->is_chunked ? HTTP_AT_CHUNK_END : HTTP_AT_END;
	return got;
}

int http_read_body(struct http_request *request, struct buf *body, size_t max_bytes, struct err *err)
{
	while (body->len + request->left_bytes <= max_bytes) {
		ssize_t got =
			http_read_some(request, buf_reserve(body, BODY_STEP_BYTES), BODY_STEP_BYTES, err);

		if (got <= 0)
			return (int)got;
		body->len += (size_t)got;
	}
	return err_set(err, -EMSGSIZE, "the request's body is longer than %zu bytes", max_bytes);
}

json_t *http_read_json(struct http_request *request, struct err *err)
{
	AUTO_BUF struct buf body = { 0 };
	json_error_t problem;
	json_t *json;

	if (http_read_body(request, &body, HTTP_SMALL_BODY_BYTES, err) < 0)
		return NULL;
	if (body.len == 0)
		return json_object();
	json = json_loadb((const char *)body.data, body.len, JSON_REJECT_DUPLICATES, &problem);
	if (!json)
		err_format(err, -EINVAL, "the body is not JSON: %s", problem.text);
	return json;
}

/* Decodes in place. Returns false for a broken escape, or for one that stands for NUL. */
static bool unescape(char *text)
{
	char *out = text;

	for (; *text; text++, out++) {
		if (*text != '%')
			*out = (char)(*text == '+' ? ' ' : *text);
		else if (text[1] && text[2] && hex_decode(out, 1, (char[]){ text[1], text[2], '\0' }) && *out)
			text += 2;
		else
			return false;
	}
	*out = '\0';
	return true;
}

json_t *http_parse_query(const struct http_request *request, struct err *err)
{
	AUTO_FREE char *copy = str_dup(request->query);
	json_t *query = json_object();

	for (char *rest = copy, *value; (value = strsep(&rest, "&"));) {
		const char *name = strsep(&value, "=");

		if (!name[0] && !value)
			continue;
		if (!value || !unescape(value) || json_object_get(query, name)) {
			err_format(err, -EINVAL,
				   "the parameter \"%.64s\" needs one value, escaped as in a URL", name);
			json_decref(query);
			return NULL;
		}
		json_object_set_new_nocheck(query, name, json_string_nocheck(value));
	}
	return query;
}
