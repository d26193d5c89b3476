/*
 * A blocking client of the daemon's HTTP API (docs/openapi.yaml), on its unix socket or at a URL. One thread
 * uses it at a time, and it keeps its connection between calls.
 *
 * If the daemon refuses a call, the result is the errno of its error code (client/control.h), with its
 * message. -ECONNREFUSED means that the daemon cannot be reached, and -ECONNRESET that it went away during
 * the call.
 */
#pragma once

#include <jansson.h>

#include "client/transport.h"

#define AUTO_JSON __attribute__((cleanup(json_decrefp)))

struct client;

/* If socket_path is NULL, it uses control_default_socket. It connects at the first call. */
struct client *client_new(const char *socket_path);
/* The same with a transport other than libcurl. */
struct client *client_new_with(const struct transport *transport, const char *socket_path);
/* A client of the node at this URL. The target, from client/node_url.h, must outlive it and its clones. */
struct client *client_new_remote(const char *url, const struct node_target *target);
/* What the transport makes that with. */
struct client *client_new_for(const struct transport *transport, const char *url,
			      const struct node_target *target);
/* Another client of the same daemon, with a connection of its own and no deadline. */
struct client *client_clone(const struct client *client);
void client_free(struct client *client);
/* For a remote client, its URL. */
const char *client_socket_path(const struct client *client);
/*
 * Sets one deadline for all later calls together, timeout_ns from now, or none if that is 0. Each call tells
 * the daemon how much time is left, so that the daemon can say what it was waiting for.
 */
void client_set_timeout(struct client *client, uint64_t timeout_ns);

/*
 * Makes a call with JSON in both directions. For example:
 *
 * client_call(client, "PUT", json_pack("{s:I}", "size_bytes", size), &reply, err, "/v1/volumes/%s", name)
 *
 * It releases body, which may be NULL. If reply is not NULL, the caller releases *reply after a success.
 * Names that have passed client/names.h need no escaping in the path.
 */
int client_call(struct client *client, const char *method, json_t *body, json_t **reply, struct err *err,
		const char *path_format, ...) PRINTF_LIKE(6, 7);

/* Appends NAME=VALUE to the query of path, escaped. Does nothing if value is NULL. */
void client_add_query(struct buf *path, const char *name, const char *value);

/* Streams a large body: a PUT if the stream has `produce`, and otherwise a GET. */
int client_transfer(struct client *client, const char *path, const struct body_stream *stream, json_t **reply,
		    struct err *err);

/* These return a member of a reply, or "" or 0 if it is absent or null. */
const char *reply_text(const json_t *object, const char *name);
uint64_t reply_count(const json_t *object, const char *name);
/*
 * Turns an error object of the API into err, preferring its wording for the command line. Returns the errno.
 */
int reply_error(const json_t *error, struct err *err);
