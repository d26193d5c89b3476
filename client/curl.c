/*
 * The tools' transport, which keeps its connection between calls. client_new is defined here, so that a
 * program which does not call it need not link libcurl.
 */
#include <curl/curl.h>

#include "base/mem.h"
#include "client/client.h"
#include "client/node_url.h"

/* Only a guard against a server that never stops: the tree of a large store is a single reply. */
#define REPLY_BYTES_MAX GIB
/* More than a unix socket holds by default, so that one system call can empty or fill it. */
#define TRANSFER_BUFFER_BYTES (512L * 1024)
/* With libcurl's own limit, a host that is gone would hold a command up for five minutes. */
#define CONNECT_TIMEOUT_S 15L
/* A call may be silent for hours, so only the kernel's probes can tell that the node has vanished. */
#define KEEPALIVE_S 10L

struct exchange {
	CURL *curl;
	struct transport_call *call;
	struct err failure; /* of a callback */
	char detail[CURL_ERROR_SIZE];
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

static void aim(CURL *curl, const struct transport_call *call)
{
	AUTO_FREE char *url = str_format("http://blkd%s", call->path);

	if (call->target) {
		node_target_apply(call->target, curl, call->path);
		curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
		curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
		curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, KEEPALIVE_S);
		curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, KEEPALIVE_S);
		return;
	}
	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, call->socket_path);
	curl_easy_setopt(curl, CURLOPT_PROXY, "");
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
}

static CURLcode perform(struct exchange *exchange)
{
	const struct transport_call *call = exchange->call;
	struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
	CURL *curl = exchange->curl;
	CURLcode code;

	curl_easy_reset(curl);
	aim(curl, call);
	curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, exchange->detail);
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
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
	curl_slist_free_all(headers);
	return code;
}

/* Explains a failure to get through to a node over TCP. Returns 0 for any other failure. */
static int explain_remote(const struct exchange *exchange, CURLcode code, struct err *err)
{
	const char *url = exchange->call->socket_path,
		   *detail = *exchange->detail ? exchange->detail : curl_easy_strerror(code);
	long sent_bytes = 0;

	curl_easy_getinfo(exchange->curl, CURLINFO_REQUEST_SIZE, &sent_bytes);
	if (code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_HOST ||
	    (code == CURLE_OPERATION_TIMEDOUT && !sent_bytes))
		return err_set(err, -ECONNREFUSED, "cannot reach the node at %s: %s", url, detail);
	if (code == CURLE_SSL_CACERT_BADFILE)
		return err_set(err, -EKEYREJECTED,
			       "%s; --tls-ca takes a file of certificates in PEM, with LF or CRLF line ends",
			       detail);
	if (code == CURLE_PEER_FAILED_VERIFICATION)
		return err_set(
			err, -EKEYREJECTED,
			"cannot trust the node at %s: %s; check --tls-ca, and --tls-name or the URL's host",
			url, detail);
	if (code == CURLE_SSL_CONNECT_ERROR)
		return err_set(err, -ECONNRESET,
			       "cannot start TLS with %s: %s; does that blkd have --tls-cert?", url, detail);
	return 0;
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
	if (call->target && explain_remote(&exchange, code, err) < 0)
		return err->code;
	if (code == CURLE_COULDNT_CONNECT) {
		call->connect_errno = (int)cause;
		return err_set(err, -ECONNREFUSED, "cannot connect to %s", call->socket_path);
	}
	if (code == CURLE_OPERATION_TIMEDOUT)
		return err_set(err, -ETIMEDOUT, "timed out waiting for the daemon at %s", call->socket_path);
	return err_set(err, -ECONNRESET, "lost the connection to the daemon at %s (%s); see its log",
		       call->socket_path, curl_easy_strerror(code));
}

static const struct transport by_curl = { exchange_by_curl, curl_easy_cleanup, 1500 * NS_PER_MS };

struct client *client_new(const char *socket_path)
{
	return client_new_with(&by_curl, socket_path);
}

struct client *client_new_remote(const char *url, const struct node_target *target)
{
	return client_new_for(&by_curl, url, target);
}
