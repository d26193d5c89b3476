/*
 * The tools' transport, which keeps its connection between calls. client_new is defined here, so that a
 * program which does not call it need not link libcurl.
 */
#include <curl/curl.h>

#include "base/mem.h"
#include "client/client.h"

/* Only a guard against a server that never stops: the tree of a large store is a single reply. */
#define REPLY_BYTES_MAX GIB
/* More than a unix socket holds by default, so that one system call can empty or fill it. */
#define TRANSFER_BUFFER_BYTES (512L * 1024)

struct exchange {
	CURL *curl;
	struct transport_call *call;
	struct err failure; /* of a callback */
};

static size_t on_reply_bytes(char *data, size_t one, size_t len, void *arg)
{
	struct exchange *exchange = arg;
	const struct body_stream *stream = exchange->call->stream;
	long status = 0;

	(void)one;
	curl_easy_getinfo(exchange->curl, CURLINFO_RESPONSE_CODE, &status);
	if (stream && stream->consume && status == (stream->range ? 206 : 200))
		return stream->consume(stream->arg, data, len, &exchange->failure) < 0 ? 0 : len;
	if (exchange->call->reply.len + len > REPLY_BYTES_MAX) {
		err_format(&exchange->failure, -EMSGSIZE, "the daemon's reply is too long");
		return 0;
	}
	buf_put(&exchange->call->reply, data, len);
	return len;
}

static size_t on_request_room(char *out, size_t one, size_t room, void *arg)
{
	struct exchange *exchange = arg;
	const struct body_stream *stream = exchange->call->stream;
	ssize_t len = stream->produce(stream->arg, out, room, &exchange->failure);

	(void)one;
	return len < 0 ? CURL_READFUNC_ABORT : (size_t)len;
}

static CURLcode perform(struct exchange *exchange)
{
	const struct transport_call *call = exchange->call;
	struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
	AUTO_FREE char *url = str_format("http://blkd%s", call->path);
	CURL *curl = exchange->curl;
	CURLcode code;

	curl_easy_reset(curl);
	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
	curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, call->socket_path);
	curl_easy_setopt(curl, CURLOPT_PROXY, "");
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)MIN(call->timeout_ns / NS_PER_MS, INT32_MAX));
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_reply_bytes);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
	if (call->json)
		curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call->json);
	if (call->stream)
		curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, TRANSFER_BUFFER_BYTES);
	else
		curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
	if (call->stream && call->stream->range)
		curl_easy_setopt(curl, CURLOPT_RANGE, call->stream->range);
	if (call->stream && call->stream->produce) {
		curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
		curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, TRANSFER_BUFFER_BYTES);
		curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_request_room);
		curl_easy_setopt(curl, CURLOPT_READDATA, exchange);
	}
	code = curl_easy_perform(curl);
	curl_slist_free_all(headers);
	return code;
}

static int exchange_by_curl(void **connection, struct transport_call *call, struct err *err)
{
	struct exchange exchange = { *connection ?: curl_easy_init(), call };
	long status = 0, cause = 0;
	CURLcode code;

	*connection = exchange.curl;
	if (!exchange.curl)
		return err_set(err, -ENOMEM, "cannot start libcurl");
	code = perform(&exchange);
	curl_easy_getinfo(exchange.curl, CURLINFO_RESPONSE_CODE, &status);
	curl_easy_getinfo(exchange.curl, CURLINFO_OS_ERRNO, &cause);
	call->status = (unsigned)status;
	if (exchange.failure.code)
		return err_set(err, exchange.failure.code, "%s", exchange.failure.text);
	/* The daemon refuses an upload by answering and hanging up. Its answer says more than curl can. */
	if (code == CURLE_OK || (status >= 400 && call->reply.len))
		return 0;
	if (code == CURLE_COULDNT_CONNECT) {
		call->connect_errno = (int)cause;
		return err_set(err, -ECONNREFUSED, "cannot connect to %s", call->socket_path);
	}
	if (code == CURLE_OPERATION_TIMEDOUT)
		return err_set(err, -ETIMEDOUT, "timed out waiting for the daemon at %s", call->socket_path);
	return err_set(err, -ECONNRESET, "lost the connection to the daemon at %s (%s); see its log",
		       call->socket_path, curl_easy_strerror(code));
}

struct client *client_new(const char *socket_path)
{
	static const struct transport by_curl = { exchange_by_curl, curl_easy_cleanup, 1500 * NS_PER_MS };

	return client_new_with(&by_curl, socket_path);
}
