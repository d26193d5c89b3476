/*
 * A blocking client of the daemon's HTTP API (docs/openapi.yaml) on its unix socket. One thread uses it
 * at a time, and it keeps its connection between calls.
 *
 * A refusal yields the errno of its code (client/control.h) and the daemon's message. -ECONNREFUSED means
 * that no daemon listens, and -ECONNRESET that it went away during the call.
 */
#pragma once

#include <jansson.h>

#include "client/transport.h"

#define AUTO_JSON __attribute__((cleanup(json_decrefp)))

struct client;

/* NULL finds the socket as blkctl does. It connects at the first call. */
struct client *client_new(const char *socket_path);
void client_free(struct client *client);
/* Bounds all later calls together, from now; the daemon is told, so that it can say what it waited for. */
void client_set_timeout(struct client *client, uint64_t timeout_ns);

/*
 * client_call(client, "PUT", json_pack("{s:I}", "size_bytes", size), &reply, err, "/v1/volumes/%s", name)
 *
 * It takes over body, which may be NULL. So may reply; else the caller releases *reply. Names that passed
 * client/names.h need no escaping in the path.
 */
int client_call(struct client *client, const char *method, json_t *body, json_t **reply, struct err *err,
		const char *path_format, ...) PRINTF_LIKE(6, 7);

/* Appends NAME=VALUE to the query of path, escaped. Does nothing if value is NULL. */
void client_add_query(struct buf *path, const char *name, const char *value);

/* A PUT if the stream produces, else a GET. */
int client_transfer(struct client *client, const char *path, const struct body_stream *stream, json_t **reply,
		    struct err *err);

/* Members of a reply: "" or 0 where one is absent or null. */
const char *reply_text(const json_t *object, const char *name);
uint64_t reply_count(const json_t *object, const char *name);
/* Yields the errno of an error object, with its message in the words of the command line. */
int reply_error(const json_t *error, struct err *err);
