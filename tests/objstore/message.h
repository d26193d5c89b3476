/* HTTP/1.1 messages on blocking sockets, for the proxy. A body is always held whole. */
#pragma once

#include <stdio.h>

#include "base/wire.h"

#define MESSAGE_CHUNKED SIZE_MAX

struct message {
	struct buf headers; /* text: the first line and headers, without Content-Length or the blank line */
	struct buf body;    /* with a NUL after it */
};

struct header_value {
	char text[4096];
};

/* Returns false if the connection ends before the message does. */
bool message_read(FILE *in, struct message *message);
/* Like message_read, but leaves the body in the stream. *body_len is its length, or MESSAGE_CHUNKED. */
bool message_read_headers(FILE *in, struct message *message, size_t *body_len);
/* Announces the whole body, but sends only body_len bytes of it. */
bool message_send(int fd, const struct message *message, size_t body_len);
void message_free(struct message *message);

/* Returns the header's value, which is empty if the message has no such header. */
struct header_value message_header(const struct message *message, const char *name);
/* Fills in a reply. headers may be NULL, and otherwise each line ends in CRLF. */
void message_answer(struct message *reply, int status, const char *headers, const char *body);
/* Fills in a reply that is an S3 error. */
void message_fault(struct message *reply, int status, const char *code);
