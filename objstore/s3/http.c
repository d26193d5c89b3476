/*
 * Drives libcurl from a loop's watches and a timer. Connections are kept and reused. Each new one goes to a
 * random address of its host, since S3 limits the traffic to one address. A transfer that stalls is ended.
 * Redirects are never followed, since a signature is valid for only one host.
 */
#include "objstore/s3/http.h"

#include <string.h>

#include "base/check.h"
#include "base/file.h"
#include "base/mem.h"
#include "base/poll.h"

#define CONNECTIONS_KEPT 128L /* one for each of the limiter's default slots */
/* Allows for two lost SYNs, which Linux sends again after 1 s and 3 s. */
#define CONNECT_TIMEOUT_MS 5000L
#define REPLY_HEADERS_MAX (64 * KIB) /* only a bound on the memory that a bad server can use */
/* A transfer that is this slow for this long is ended. The rate is so low that only a dead link meets it. */
#define STALL_S 10L
#define STALL_BYTES_PER_S 256L
#define TRANSFER_BUFFER_BYTES (256 * 1024L) /* fewer system calls for each byte */

struct http {
	struct loop *loop;
	CURLM *multi;
	struct timer timer;
	const char *ca_bundle;
};

struct connection {
	struct watch watch;
	struct http *http;
};

static void drive(struct http *http, curl_socket_t fd, int events)
{
	const CURLMsg *message;
	int count;

	curl_multi_socket_action(http->multi, fd, events, &count);
	while ((message = curl_multi_info_read(http->multi, &count))) {
		struct http_exchange *exchange;
		char *owner = NULL;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &owner);
		exchange = (void *)owner;
		exchange->outcome = message->data.result;
		exchange->finished = true;
		waitq_wake(&exchange->wake);
	}
}

static void connection_ready(struct watch *watch, uint32_t events)
{
	drive(container_of(watch, struct connection, watch)->http, watch->fd,
	      (events & (EPOLLIN | EPOLLHUP | EPOLLERR) ? CURL_CSELECT_IN : 0) |
		      (events & EPOLLOUT ? CURL_CSELECT_OUT : 0));
}

static int on_socket(CURL *easy, curl_socket_t fd, int what, void *arg, void *assigned)
{
	struct http *http = arg;
	struct connection *connection = assigned;

	(void)easy;
	if (what == CURL_POLL_REMOVE) {
		if (connection)
			watch_stop(http->loop, &connection->watch);
		free(connection);
		return 0;
	}
	if (!connection) {
		connection = NEW(struct connection);
		*connection = (struct connection){ .watch.ready = connection_ready, .http = http };
		curl_multi_assign(http->multi, fd, connection);
	}
	/* A failure is not reported, as libcurl would abort all transfers. This one just times out. */
	watch_start(http->loop, &connection->watch, fd,
		    (what & CURL_POLL_IN ? EPOLLIN : 0U) | (what & CURL_POLL_OUT ? EPOLLOUT : 0U));
	return 0;
}

static void timer_fired(struct timer *timer)
{
	drive(container_of(timer, struct http, timer), CURL_SOCKET_TIMEOUT, 0);
}

static int on_timeout_change(CURLM *multi, long timeout_ms, void *arg)
{
	struct http *http = arg;

	(void)multi;
	/* The loop's clock dates from the start of its turn, and libcurl would ignore an early call. */
	if (timeout_ms >= 0)
		timer_start(http->loop, &http->timer,
			    (uint64_t)timeout_ms * NS_PER_MS + clock_now_ns() - loop_now_ns(http->loop));
	else
		timer_stop(http->loop, &http->timer);
	return 0;
}

struct http *http_new(struct loop *loop, const char *ca_bundle)
{
	struct http *http = NEW(struct http);

	*http = (struct http){
		.loop = loop, .multi = curl_multi_init(), .timer.fire = timer_fired, .ca_bundle = ca_bundle
	};
	ASSERT(http->multi);
	curl_multi_setopt(http->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
	curl_multi_setopt(http->multi, CURLMOPT_SOCKETDATA, http);
	curl_multi_setopt(http->multi, CURLMOPT_TIMERFUNCTION, on_timeout_change);
	curl_multi_setopt(http->multi, CURLMOPT_TIMERDATA, http);
	curl_multi_setopt(http->multi, CURLMOPT_MAXCONNECTS, CONNECTIONS_KEPT);
	return http;
}

void http_free(struct http *http)
{
	curl_multi_cleanup(http->multi);
	timer_stop(http->loop, &http->timer);
	free(http);
}

static void add_header_line(struct http_exchange *exchange, const char *line)
{
	exchange->headers = curl_slist_append(exchange->headers, line);
	ASSERT(exchange->headers);
}

void http_add_header(struct http_exchange *exchange, const char *name, const char *value)
{
	AUTO_FREE char *line = str_format("%s: %s", name, value);

	add_header_line(exchange, line);
}

static size_t on_body(char *data, size_t size, size_t count, void *arg)
{
	struct http_exchange *exchange = arg;
	size_t len = size * count;
	curl_off_t announced = 0;

	if (exchange->body.len == 0)
		curl_easy_getinfo(exchange->easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &announced);
	if (MAX(len, (size_t)MAX(announced, 0)) > exchange->body_max - exchange->body.len) {
		exchange->overflowed = true;
		return 0;
	}
	if (announced > 0)
		buf_reserve(&exchange->body, (size_t)announced);
	buf_put(&exchange->body, data, len);
	return len;
}

/* libcurl passes one line at a time. */
static size_t on_header(char *data, size_t size, size_t count, void *arg)
{
	struct http_exchange *exchange = arg;
	AUTO_FREE char *line = str_format("%.*s", (int)(size * count), data);
	const char *trimmed = str_trim(line);

	/* A status line starts a new reply. Earlier headers were an interim reply's, or a proxy's. */
	if (str_starts(trimmed, "HTTP/"))
		exchange->reply_headers.len = 0;
	/* Close the connection after a 5xx, so that the next request may reach a healthier server. */
	if (str_starts(trimmed, "HTTP/1.1 5"))
		curl_easy_setopt(exchange->easy, CURLOPT_FORBID_REUSE, 1L);
	buf_put(&exchange->reply_headers, trimmed, strlen(trimmed) + 1);
	return exchange->reply_headers.len > REPLY_HEADERS_MAX ? 0 : size * count;
}

/*
 * libcurl calls this each time it has a connection for the request. If a kept one dies before any reply, it
 * would send the request again, although the server may have the first.
 */
static int on_send(void *arg, char *server, char *local, int server_port, int local_port)
{
	struct http_exchange *exchange = arg;
	bool is_repeat = exchange->was_sent;

	(void)server, (void)local, (void)server_port, (void)local_port;
	exchange->was_sent = true;
	return is_repeat && exchange->at_most_once ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
}

static void set_connection_options(const struct http *http, CURL *easy)
{
	curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(easy, CURLOPT_USERAGENT, "blkd");
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
	/* libcurl shuffles only when it looks a name up, so it must not remember the answer. */
	curl_easy_setopt(easy, CURLOPT_DNS_SHUFFLE_ADDRESSES, 1L);
	curl_easy_setopt(easy, CURLOPT_DNS_CACHE_TIMEOUT, 0L);
	curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
	curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS);
	curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, STALL_S);
	curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, STALL_BYTES_PER_S);
	curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, TRANSFER_BUFFER_BYTES);
	curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, TRANSFER_BUFFER_BYTES);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
	curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
	/* Without this, ending a transfer would block the thread until its DNS look-up returned. */
	curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#else
	curl_easy_setopt(easy, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
	if (http->ca_bundle)
		curl_easy_setopt(easy, CURLOPT_CAINFO, http->ca_bundle);
	/* With a folder of certificates as well, libcurl parses the whole bundle for each connection. */
	if (http->ca_bundle || curl_version_info(CURLVERSION_NOW)->cainfo)
		curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
}

static void set_request_options(struct http_exchange *exchange)
{
	CURL *easy = exchange->easy;

	if (strcmp(exchange->method, "PUT") == 0 || strcmp(exchange->method, "POST") == 0) {
		curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)exchange->len);
		curl_easy_setopt(easy, CURLOPT_POSTFIELDS, exchange->len ? exchange->data : "");
		add_header_line(exchange, "Expect:"); /* 100-continue costs a round trip */
	}
	if (exchange->no_proxy)
		curl_easy_setopt(easy, CURLOPT_PROXY, "");
	curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT, (long)exchange->new_connection);
	curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, exchange->method);
	curl_easy_setopt(easy, CURLOPT_URL, exchange->url);
	curl_easy_setopt(easy, CURLOPT_HTTPHEADER, exchange->headers);
	curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, exchange->timeout_ms);
	curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
	curl_easy_setopt(easy, CURLOPT_HEADERDATA, exchange);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, exchange);
	curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, on_send);
	curl_easy_setopt(easy, CURLOPT_PREREQDATA, exchange);
	curl_easy_setopt(easy, CURLOPT_PRIVATE, exchange);
}

static int explain_outcome(const struct http_exchange *exchange, const char *detail, struct err *err)
{
	const char *cause = *detail ? detail : curl_easy_strerror(exchange->outcome);

	if (!exchange->finished)
		return err_set(err, -ECANCELED, "cancelled");
	if (exchange->overflowed)
		return err_set(err, -EFBIG, "the reply exceeds the size limit");
	switch (exchange->outcome) {
	case CURLE_OK:
		return 0;
	case CURLE_ABORTED_BY_CALLBACK:
		return err_set(err, -EAGAIN, "the connection closed before any reply");
	case CURLE_PEER_FAILED_VERIFICATION:
	case CURLE_SSL_CACERT_BADFILE:
		return err_set(
			err, -EREMOTEIO,
			"the server's TLS certificate is not trusted (%s); check the endpoint's name, or "
			"name its authority's certificate in AWS_CA_BUNDLE",
			cause);
	case CURLE_COULDNT_RESOLVE_HOST:
	case CURLE_COULDNT_CONNECT:
	case CURLE_SSL_CONNECT_ERROR:
		return err_set(
			err, -EAGAIN,
			"cannot reach the server (%s); check the endpoint URL, and that the server runs",
			cause);
	default:
		return err_set(err, -EAGAIN, "the connection failed (%s)", cause);
	}
}

int http_perform(struct http *http, struct http_exchange *exchange, struct err *err)
{
	const struct deadline *deadline = fiber_deadline();
	char detail[CURL_ERROR_SIZE] = "";

	exchange->easy = curl_easy_init();
	ASSERT(exchange->easy);
	set_connection_options(http, exchange->easy);
	set_request_options(exchange);
	if (exchange->adjust)
		exchange->adjust(exchange, exchange->easy);
	curl_easy_setopt(exchange->easy, CURLOPT_ERRORBUFFER, detail);
	ASSERT(curl_multi_add_handle(http->multi, exchange->easy) == CURLM_OK);
	while (!exchange->finished && !(deadline && deadline->cancelled))
		fiber_wait_for(&exchange->wake, NS_PER_S);
	curl_multi_remove_handle(http->multi, exchange->easy);
	curl_easy_setopt(exchange->easy, CURLOPT_ERRORBUFFER, NULL);
	curl_easy_getinfo(exchange->easy, CURLINFO_RESPONSE_CODE, &exchange->status);
	return explain_outcome(exchange, detail, err);
}

const char *http_header(const struct http_exchange *exchange, const char *name)
{
	const struct buf *lines = &exchange->reply_headers;
	size_t len = strlen(name);

	for (size_t at = 0; at < lines->len;) {
		const char *line = (const char *)lines->data + at;

		if (strncasecmp(line, name, len) == 0 && line[len] == ':')
			return line + len + 1 + strspn(line + len + 1, " \t");
		at += strlen(line) + 1;
	}
	return "";
}

void http_exchange_clear(struct http_exchange *exchange)
{
	curl_easy_cleanup(exchange->easy);
	curl_slist_free_all(exchange->headers);
	buf_free(&exchange->body);
	buf_free(&exchange->reply_headers);
	*exchange = (struct http_exchange){ 0 };
}
