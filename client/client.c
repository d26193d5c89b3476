#include "client/client.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/poll.h"
#include "client/control.h"

#define REPLY_BYTES_MAX GIB
#define TRANSFER_BUFFER_BYTES (512L * 1024)
/* How long past the timeout the daemon has to say what it waited for. */
#define REPLY_GRACE_MS 1500

struct client {
	CURL *curl;
	char *socket_path;
	uint64_t deadline_ns;
	long status;
};

struct exchange {
	struct client *client;
	const struct client_stream *stream;
	struct buf reply;
	struct err failure; /* of a callback */
};

struct client *client_new(const char *socket_path)
{
	struct client *client = NEW(struct client);

	client->socket_path = socket_path ? str_dup(socket_path) : control_default_socket();
	return client;
}

void client_free(struct client *client)
{
	if (!client)
		return;
	curl_easy_cleanup(client->curl);
	free(client->socket_path);
	free(client);
}

void client_set_timeout(struct client *client, uint64_t timeout_ns)
{
	client->deadline_ns = timeout_ns ? clock_now_ns() + timeout_ns : 0;
}

void client_add_query(struct buf *path, const char *name, const char *value)
{
	char *escaped = value ? curl_easy_escape(NULL, value, 0) : NULL;

	if (escaped)
		buf_printf(path, "%c%s=%s", memchr(path->data, '?', path->len) ? '&' : '?', name, escaped);
	curl_free(escaped);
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

static size_t on_reply_bytes(char *data, size_t one, size_t len, void *arg)
{
	struct exchange *exchange = arg;
	const struct client_stream *stream = exchange->stream;
	long status = 0;

	(void)one;
	curl_easy_getinfo(exchange->client->curl, CURLINFO_RESPONSE_CODE, &status);
	if (stream && stream->consume && status == 200)
		return stream->consume(stream->arg, data, len, &exchange->failure) < 0 ? 0 : len;
	if (exchange->reply.len + len > REPLY_BYTES_MAX) {
		err_format(&exchange->failure, -EMSGSIZE, "the daemon's reply is too long");
		return 0;
	}
	buf_put(&exchange->reply, data, len);
	return len;
}

static size_t on_request_room(char *out, size_t one, size_t room, void *arg)
{
	struct exchange *exchange = arg;
	ssize_t len = exchange->stream->produce(exchange->stream->arg, out, room, &exchange->failure);

	(void)one;
	return len < 0 ? CURL_READFUNC_ABORT : (size_t)len;
}

static int exchange_begin(struct exchange *exchange, const char *path, struct err *err)
{
	struct client *client = exchange->client;
	AUTO_BUF struct buf url = { 0 };
	int rc = control_check_socket_path(client->socket_path, err);

	if (rc < 0)
		return rc;
	if (!client->curl)
		client->curl = curl_easy_init();
	if (!client->curl)
		return err_set(err, -ENOMEM, "cannot start libcurl");
	curl_easy_reset(client->curl);
	buf_printf(&url, "http://blkd%s", path);
	if (client->deadline_ns) {
		uint64_t now_ns = MIN(clock_now_ns(), client->deadline_ns - 1);
		uint64_t left_ms = div_round_up(client->deadline_ns - now_ns, NS_PER_MS);

		buf_printf(&url, "%ctimeout=%" PRIu64 "ms", strchr(path, '?') ? '&' : '?', left_ms);
		curl_easy_setopt(client->curl, CURLOPT_TIMEOUT_MS,
				 (long)MIN(left_ms + REPLY_GRACE_MS, INT32_MAX));
	}
	curl_easy_setopt(client->curl, CURLOPT_URL, url.data);
	curl_easy_setopt(client->curl, CURLOPT_UNIX_SOCKET_PATH, client->socket_path);
	curl_easy_setopt(client->curl, CURLOPT_PROXY, "");
	curl_easy_setopt(client->curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(client->curl, CURLOPT_WRITEFUNCTION, on_reply_bytes);
	curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, exchange);
	return 0;
}

static int explain_transport(const struct client *client, CURLcode code, struct err *err)
{
	long cause = 0;

	curl_easy_getinfo(client->curl, CURLINFO_OS_ERRNO, &cause);
	if (code == CURLE_COULDNT_CONNECT)
		return err_set(err, -ECONNREFUSED,
			       "cannot reach the daemon at %s: %s; %s, or name its socket with --socket or "
			       "BLKD_SOCKET",
			       client->socket_path, cause ? strerror((int)cause) : "no answer",
			       cause == EACCES ? "run as blkd's user" : "start blkd");
	if (code == CURLE_OPERATION_TIMEDOUT)
		return err_set(err, -ETIMEDOUT, "timed out waiting for the daemon at %s",
			       client->socket_path);
	return err_set(err, -ECONNRESET, "lost the connection to the daemon at %s (%s); see its log",
		       client->socket_path, curl_easy_strerror(code));
}

static int exchange_finish(struct exchange *exchange, json_t **reply, struct err *err)
{
	struct client *client = exchange->client;
	CURLcode code = curl_easy_perform(client->curl);
	AUTO_JSON json_t *parsed =
		json_loadb((const char *)exchange->reply.data, exchange->reply.len, 0, NULL);

	buf_free(&exchange->reply);
	curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &client->status);
	if (exchange->failure.code)
		return err_set(err, exchange->failure.code, "%s", exchange->failure.text);
	if (client->status >= 400 && *reply_text(parsed, "code"))
		return reply_error(parsed, err);
	if (code != CURLE_OK)
		return explain_transport(client, code, err);
	if (client->status >= 300 || (reply && !parsed))
		return err_set(err, -EIO, "%s answered with status %ld, and not as blkd does",
			       client->socket_path, client->status);
	if (reply)
		*reply = json_incref(parsed);
	return 0;
}

int client_call(struct client *client, const char *method, json_t *body, json_t **reply, struct err *err,
		const char *path_format, ...)
{
	struct exchange exchange = { .client = client };
	AUTO_FREE char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
	struct curl_slist *headers;
	char path[4096];
	va_list args;
	int rc;

	json_decref(body);
	va_start(args, path_format);
	rc = vsnprintf(path, sizeof(path), path_format, args);
	va_end(args);
	if (rc < 0 || (size_t)rc >= sizeof(path))
		return err_set(err, -EINVAL, "the request \"%.64s...\" is too long", path);
	rc = exchange_begin(&exchange, path, err);
	if (rc < 0)
		return rc;
	headers = curl_slist_append(NULL, "Content-Type: application/json");
	curl_easy_setopt(client->curl, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(client->curl, CURLOPT_CUSTOMREQUEST, method);
	if (text)
		curl_easy_setopt(client->curl, CURLOPT_POSTFIELDS, text);
	rc = exchange_finish(&exchange, reply, err);
	curl_slist_free_all(headers);
	return rc;
}

int client_transfer(struct client *client, const char *path, const struct client_stream *stream,
		    json_t **reply, struct err *err)
{
	struct exchange exchange = { .client = client, .stream = stream };
	int rc = exchange_begin(&exchange, path, err);

	if (rc < 0)
		return rc;
	curl_easy_setopt(client->curl, CURLOPT_BUFFERSIZE, TRANSFER_BUFFER_BYTES);
	if (stream->produce) {
		curl_easy_setopt(client->curl, CURLOPT_UPLOAD, 1L);
		curl_easy_setopt(client->curl, CURLOPT_UPLOAD_BUFFERSIZE, TRANSFER_BUFFER_BYTES);
		curl_easy_setopt(client->curl, CURLOPT_READFUNCTION, on_request_room);
		curl_easy_setopt(client->curl, CURLOPT_READDATA, &exchange);
	}
	return exchange_finish(&exchange, reply, err);
}
