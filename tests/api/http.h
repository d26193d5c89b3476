/* Sends requests to a node's API. Every reply is checked against docs/openapi.yaml, and kept until exit. */
#pragma once

#include "tests/rig/node.h"
#include "tests/rig/rig.h"

struct http_call {
	const char *method, *path;
	const char *body; /* text in which ' stands for ", unless body_len is set */
	size_t body_len;
	const char *origin; /* such as https://localhost:1234, in place of the unix socket */
	const char *token, *ca_path;
	const char *const *headers; /* more lines for the request; or NULL */
};

struct http_answer {
	long status;  /* 0 if there was no answer */
	json_t *json; /* for NDJSON, an array of the lines */
	const char *text, *headers;
	size_t len;
};

struct http_answer http_ask(const struct node *node, struct http_call call);
/* Fails the test unless the reply has that status. Returns the reply's JSON. */
json_t *http_expect(const struct node *node, long status, struct http_call call);
/* Fails the test unless the reply is an error with that code, whose message contains `part`. */
void http_expect_error(const struct node *node, const char *code, const char *part, struct http_call call);

#define HTTP(node, ...) http_ask(node, (struct http_call){ .method = __VA_ARGS__ })
#define EXPECT(node, status, ...) http_expect(node, status, (struct http_call){ .method = __VA_ARGS__ })
#define EXPECT_ERROR(node, code, part, ...) \
	http_expect_error(node, code, part, (struct http_call){ .method = __VA_ARGS__ })

/* Connects to the unix socket and sends `text`, for requests that no library would make. */
int http_open_raw(const struct node *node, const char *text);
/* Reads until `part` has arrived or the connection closes, and returns all that was read. */
const char *http_read_raw(int fd, const char *part);
