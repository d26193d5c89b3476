/* Turns calls into exchanges of client/transport.h, and the daemon's refusals into errors. */
#include "client/client.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/net.h"
#include "base/poll.h"
#include "client/control.h"

struct client {
	const struct transport *transport;
	void *connection;
	char *socket_path;
	const struct node_target *target; /* or NULL */
	uint64_t deadline_ns;		  /* 0 for none */
};

struct client *client_new_with(const struct transport *transport, const char *socket_path)
{
	struct client *client = NEW(struct client);

	client->transport = transport;
	client->socket_path = socket_path ? str_dup(socket_path) : control_default_socket();
	return client;
}

struct client *client_new_for(const struct transport *transport, const char *url,
			      const struct node_target *target)
{
	struct client *client = client_new_with(transport, url);

	client->target = target;
	return client;
}

struct client *client_clone(const struct client *client)
{
	return client_new_for(client->transport, client->socket_path, client->target);
}

void client_free(struct client *client)
{
	if (!client)
		return;
	if (client->connection)
		client->transport->close(client->connection);
	free(client->socket_path);
	free(client);
}

const char *client_socket_path(const struct client *client)
{
	return client->socket_path;
}

void client_set_timeout(struct client *client, uint64_t timeout_ns)
{
	client->deadline_ns = timeout_ns ? clock_now_ns() + timeout_ns : 0;
}

void client_add_query(struct buf *path, const char *name, const char *value)
{
	if (!value)
		return;
	buf_printf(path, "%c%s=", memchr(path->data, '?', path->len) ? '&' : '?', name);
	percent_encode(path, value, "");
}

const char *reply_text(const json_t *object, const char *name)
{
	const char *text = json_string_value(json_object_get(object, name));

	return text ? text : "";
}

uint64_t reply_count(const json_t *object, const char *name)
{
	return (uint64_t)json_integer_value(json_object_get(object, name));
}

int reply_error(const json_t *error, struct err *err)
{
	return err_set(err, control_error_of_code(reply_text(error, "code"))->errno_code, "%s",
		       reply_text(error, *reply_text(error, "cli_message") ? "cli_message" : "message"));
}

static int interpret(const struct client *client, const struct transport_call *call, int rc, json_t **reply,
		     struct err *err)
{
	AUTO_JSON json_t *parsed = json_loadb((const char *)call->reply.data, call->reply.len, 0, NULL);
	bool is_absent =
		!call->connect_errno || call->connect_errno == ENOENT || call->connect_errno == ECONNREFUSED;

	if (rc == -ECONNREFUSED && !client->target)
		return err_set(err, -ECONNREFUSED,
			       "cannot reach the daemon at %s: %s; %s, or name its socket with --socket or "
			       "BLKD_SOCKET",
			       client->socket_path,
			       is_absent ? "no blkd listens there" : strerror(call->connect_errno),
			       call->connect_errno == EACCES ? "run as blkd's user" : "start blkd");
	if (rc < 0)
		return rc;
	if (call->status == 401 && client->target)
		return err_set(err, -EKEYREJECTED, "the node at %s refuses the token; check --token-file",
			       client->socket_path);
	if (call->status >= 400 && *reply_text(parsed, "code"))
		return reply_error(parsed, err);
	if (call->status >= 300 || (reply && !parsed))
		return err_set(err, -EIO, "%s answered with status %u, and not as blkd does",
			       client->socket_path, call->status);
	if (reply)
		*reply = json_incref(parsed);
	return 0;
}

static int perform(struct client *client, struct transport_call call, json_t **reply, struct err *err)
{
	AUTO_FREE char *timed_path = NULL;
	int rc = client->target ? 0 : control_check_socket_path(client->socket_path, err);

	if (rc < 0)
		return rc;
	call.socket_path = client->socket_path;
	call.target = client->target;
	if (client->deadline_ns) {
		uint64_t now_ns = clock_now_ns();
		/* At least 1 ms, because the daemon takes 0 for no timeout. */
		uint64_t left_ms = now_ns < client->deadline_ns
					   ? div_round_up(client->deadline_ns - now_ns, NS_PER_MS)
					   : 1;

		timed_path = str_format("%s%ctimeout=%" PRIu64 "ms", call.path,
					strchr(call.path, '?') ? '&' : '?', left_ms);
		call.path = timed_path;
		call.timeout_ns = MIN(left_ms, INT32_MAX) * NS_PER_MS + client->transport->grace_ns;
	}
	rc = client->transport->exchange(&client->connection, &call, err);
	rc = interpret(client, &call, rc, reply, err);
	buf_free(&call.reply);
	return rc;
}

int client_call(struct client *client, const char *method, json_t *body, json_t **reply, struct err *err,
		const char *path_format, ...)
{
	AUTO_FREE char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
	char path[4096];
	va_list args;
	int len;

	json_decref(body);
	va_start(args, path_format);
	len = vsnprintf(path, sizeof(path), path_format, args);
	va_end(args);
	if (len < 0 || (size_t)len >= sizeof(path))
		return err_set(err, -EINVAL, "the request \"%.64s...\" is too long", path);
	return perform(client, (struct transport_call){ method, path, text }, reply, err);
}

int client_transfer(struct client *client, const char *path, const struct body_stream *stream, json_t **reply,
		    struct err *err)
{
	return perform(client,
		       (struct transport_call){ stream->produce ? "PUT" : "GET", path, .stream = stream },
		       reply, err);
}
