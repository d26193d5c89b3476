/* Reads and writes HTTP messages. Its peers are our own client and a server that the test started. */
#include "tests/objstore/message.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "base/mem.h"

enum {
	LINE_SIZE = 16 * 1024
};

static bool has_name(const char *line, const char *name)
{
	return strncasecmp(line, name, strlen(name)) == 0 && line[strlen(name)] == ':';
}

static bool read_exactly(FILE *in, struct buf *body, size_t len)
{
	if (len > GIB || fread(buf_reserve(body, len + 1), 1, len, in) != len)
		return false;
	body->len += len;
	body->data[body->len] = '\0';
	return true;
}

static bool read_chunks(FILE *in, struct buf *body)
{
	char line[64];
	size_t len;

	do {
		if (!fgets(line, sizeof(line), in))
			return false;
		len = strtoul(line, NULL, 16);
		if (!read_exactly(in, body, len) || !fgets(line, sizeof(line), in))
			return false;
	} while (len > 0);
	return true;
}

bool message_read_headers(FILE *in, struct message *message, size_t *body_len)
{
	char line[LINE_SIZE];

	message->headers.len = message->body.len = *body_len = 0;
	while (fgets(line, sizeof(line), in)) {
		if (strcmp(line, "\r\n") == 0)
			return message->headers.len;
		if (has_name(line, "Content-Length"))
			*body_len = strtoul(strchr(line, ':') + 1, NULL, 10);
		else if (has_name(line, "Transfer-Encoding"))
			*body_len = MESSAGE_CHUNKED;
		else
			buf_printf(&message->headers, "%s", line);
	}
	return false;
}

bool message_read(FILE *in, struct message *message)
{
	size_t len;

	return message_read_headers(in, message, &len) &&
	       (len == MESSAGE_CHUNKED ? read_chunks(in, &message->body)
				       : read_exactly(in, &message->body, len));
}

static bool send_all(int fd, const void *data, size_t len, int flags)
{
	for (size_t done = 0; done < len;) {
		ssize_t step = send(fd, (const char *)data + done, len - done, flags | MSG_NOSIGNAL);

		if (step < 0 && errno != EINTR)
			return false;
		done += MAX(step, 0);
	}
	return true;
}

bool message_send(int fd, const struct message *message, size_t body_len)
{
	AUTO_FREE char *head = str_format("%sContent-Length: %zu\r\n\r\n",
					  (const char *)message->headers.data, message->body.len);

	return send_all(fd, head, strlen(head), body_len ? MSG_MORE : 0) &&
	       send_all(fd, message->body.data, body_len, 0);
}

void message_free(struct message *message)
{
	buf_free(&message->headers);
	buf_free(&message->body);
}

struct header_value message_header(const struct message *message, const char *name)
{
	struct header_value value = { "" };

	for (const char *line = (const char *)message->headers.data; (line = strchr(line, '\n'));) {
		if (!has_name(++line, name))
			continue;
		line += strlen(name) + 1;
		line += strspn(line, " ");
		snprintf(value.text, sizeof(value.text), "%.*s", (int)strcspn(line, "\r"), line);
		break;
	}
	return value;
}

void message_answer(struct message *reply, int status, const char *headers, const char *body)
{
	reply->headers.len = reply->body.len = 0;
	buf_printf(&reply->headers, "HTTP/1.1 %d Scripted\r\n%s", status, headers ? headers : "");
	buf_printf(&reply->body, "%s", body ? body : "");
}

void message_fault(struct message *reply, int status, const char *code)
{
	AUTO_FREE char *body = str_format("<Error><Code>%s</Code><Message>injected</Message></Error>", code);

	message_answer(reply, status, NULL, body);
}
