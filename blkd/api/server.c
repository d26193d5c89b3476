/*
 * HTTP and TLS, through libmicrohttpd, which streams request bodies. The library calls on_request on the
 * connection's thread: first with the headers, then with each piece of the body, and once more for the reply.
 */
#include <inttypes.h>
#include <microhttpd.h>
#include <poll.h>
#include <string.h>

#include "base/diag.h"
#include "base/units.h"
#include "blkd/api/connections.h"
#include "blkd/api/render.h"
#include "blkd/api/routes.h"
#include "blkd/api/sender.h"
#include "client/control.h"

enum {
	IDLE_S_MAX = 60 /* saves a busy client from reconnecting, and frees an abandoned thread soon */
};

/* One HTTP request and its response. */
struct transaction {
	struct MHD_Connection *connection;
	struct api_request *request;
	struct buf body;
	int result;
	bool answered; /* refuse_midway has already sent the response */
};

static struct connection *tracked(struct MHD_Connection *connection)
{
	return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static int dispatch(struct transaction *transaction)
{
	struct api_request *request = transaction->request;
	unsigned flags = request->route->flags;
	int rc = connection_begin_work(tracked(transaction->connection),
				       flags & ROUTE_PROBE     ? CONNECTION_PROBES
				       : flags & ROUTE_FOLLOWS ? CONNECTION_FOLLOWS
							       : CONNECTION_RUNS,
				       &request->err);

	if (rc < 0)
		return rc;
	/*
	 * Turn off the idle timeout: a command, or the pipe that feeds an import, may be silent for long. A
	 * follower gets heartbeats, so its connection is silent only if it has stopped reading.
	 */
	if (!(flags & ROUTE_FOLLOWS))
		MHD_set_connection_option(transaction->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
	return api_dispatch(&transaction->request, transaction->body.data, transaction->body.len);
}

static void end_work(struct MHD_Connection *connection)
{
	connection_end_work(tracked(connection));
	MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, (unsigned)IDLE_S_MAX);
}

static int put_text(const char *text, size_t len, void *arg)
{
	struct api_request *request = arg;

	if (request->account.json_may_fail && api_account_claim(&request->account, len, &request->err) < 0)
		return -1;
	buf_put(&request->text, text, len);
	return 0;
}

/* Turns a JSON reply into text. Fails if the reply is incomplete for lack of memory. */
static int dump_reply(struct api_request *request)
{
	int rc = 0;

	if (request->reply) {
		access_hide(request->tenant, api_key_id(request), request->reply);
		request->err.code = 0;
		request->text.len = 0;
		if (json_dump_callback(request->reply, put_text, request,
				       JSON_COMPACT | JSON_REAL_PRECISION(15)) < 0)
			rc = request->err.code;
		buf_printf(&request->text, "\n");
	}
	return rc == 0 && request->account.json_may_fail ? api_account_check(&request->account, &request->err)
							 : rc;
}

static void make_error_reply(struct api_request *request, int result)
{
	request->err.code = result;
	request->account.json_may_fail = false;
	json_decref(request->reply);
	buf_free(&request->text);
	api_reply(request, control_error_of_errno(result)->status, render_error(&request->err));
	diag_print(request->status >= 500 ? DIAG_WARN : DIAG_DEBUG, "%s: %s", request->command,
		   request->err.text);
	if (request->stream)
		request->stream->close(request);
	dump_reply(request);
}

/* Frees everything but the text of the reply, since the client may take long to read it. */
static void keep_only_text(struct transaction *transaction)
{
	struct api_request *request = transaction->request;

	if (request->stream)
		request->stream->close(request);
	buf_free(&transaction->body);
	api_request_drop_fields(request);
	json_decref(request->reply);
	request->reply = NULL;
	api_account_set(&request->account, request->text.len);
	end_work(transaction->connection);
}

static bool is_download(const struct api_request *request)
{
	return request->stream && request->stream->produce;
}

static ssize_t on_download_room(void *arg, uint64_t position, char *out, size_t room)
{
	struct api_request *request = arg;
	ssize_t len = api_check_sender(request, NULL) < 0 ? -1 : request->stream->produce(request, out, room);

	(void)position;
	if (len < 0)
		return MHD_CONTENT_READER_END_WITH_ERROR;
	return len ? len : MHD_CONTENT_READER_END_OF_STREAM;
}

static void add_image_headers(struct MHD_Response *response, const struct api_request *request)
{
	const struct image_headers *image = &request->image;
	char size[24];

	if (*image->content_range)
		MHD_add_response_header(response, "Content-Range", image->content_range);
	if (!is_download(request) || request->stream->is_lines)
		return;
	snprintf(size, sizeof(size), "%" PRIu64, image->disk_bytes);
	MHD_add_response_header(response, "Blkd-Size-Bytes", size);
	MHD_add_response_header(response, "ETag", image->etag.text);
	MHD_add_response_header(response, "Accept-Ranges", image->accepts_ranges ? "bytes" : "none");
}

static struct MHD_Response *make_response(struct api_request *request)
{
	const struct api_stream *stream = request->stream;
	struct MHD_Response *response;
	const char *type = request->reply	     ? "application/json"
			   : request->text_is_binary ? "application/octet-stream"
						     : "text/plain; version=0.0.4";

	if (is_download(request)) {
		type = stream->is_lines ? "application/x-ndjson" : "application/octet-stream";
		response = MHD_create_response_from_callback(
			stream->len_bytes ? stream->len_bytes : MHD_SIZE_UNKNOWN,
			api_stream_block_bytes(stream), on_download_room, request, NULL);
	} else {
		response = MHD_create_response_from_buffer(request->text.len, request->text.data,
							   MHD_RESPMEM_PERSISTENT);
	}
	if (!response)
		return NULL;
	MHD_add_response_header(response, "Content-Type", type);
	add_image_headers(response, request);
	if (request->status == MHD_HTTP_UNAUTHORIZED) {
		AUTO_FREE char *id = str_format("%016" PRIx64, ops_node_id(request->api->node));

		MHD_add_response_header(response, "WWW-Authenticate", "Bearer");
		MHD_add_response_header(response, CONTROL_NODE_ID_HEADER, id);
	}
	return response;
}

static enum MHD_Result answer(struct MHD_Connection *connection, struct transaction *transaction)
{
	struct MHD_Response *response;
	enum MHD_Result queued;

	if (transaction->result == 0)
		transaction->result = dump_reply(transaction->request);
	if (transaction->result < 0)
		make_error_reply(transaction->request, transaction->result);
	else
		diag_debug("%s: %u", transaction->request->command, transaction->request->status);
	response = make_response(transaction->request);
	if (!is_download(transaction->request))
		keep_only_text(transaction);
	if (!response)
		return MHD_NO;
	queued = MHD_queue_response(connection, transaction->request->status, response);
	MHD_destroy_response(response);
	return queued;
}

/*
 * Refuses a request whose body is still arriving. The library cannot answer before the body ends, which may
 * take hours. So this writes the response straight to the socket, which works only without TLS. The rest of
 * the body is dropped until the client reads the response and hangs up.
 */
static void refuse_midway(struct transaction *transaction)
{
	struct api_request *request = transaction->request;
	AUTO_BUF struct buf out = { 0 };

	make_error_reply(request, transaction->result);
	keep_only_text(transaction);
	buf_printf(&out,
		   "HTTP/1.1 %u %s\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n"
		   "Connection: close\r\n\r\n%s",
		   request->status, MHD_get_reason_phrase_for(request->status), request->text.len,
		   (char *)request->text.data);
	send(request->client_fd, out.data, out.len, MSG_NOSIGNAL);
	transaction->answered = true;
}

static int check_body_size(struct api_request *request, uint64_t len)
{
	if (len <= API_BODY_BYTES_MAX)
		return 0;
	return err_set(&request->err, -EMSGSIZE, "the body is larger than the limit of %s",
		       size_text(API_BODY_BYTES_MAX).text);
}

static enum MHD_Result on_query(void *request, enum MHD_ValueKind kind, const char *name, const char *value)
{
	(void)kind;
	if (*name || value)
		api_add_query(request, name, value);
	return MHD_YES;
}

static struct request_headers headers_of(struct MHD_Connection *connection, const char *method)
{
	struct request_headers headers = {
		.if_range = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "If-Range"),
		.if_match = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "If-Match"),
		.if_none_match = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "If-None-Match"),
	};

	/* RFC 9110, section 14.2: any other method, even HEAD, ignores a range. */
	if (strcmp(method, "GET") == 0)
		headers.range = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Range");
	return headers;
}

/* Handles the headers. Returns true if the request is to be refused at once, without reading its body. */
static bool transaction_begin(struct transaction *transaction, const struct api_listener *listener,
			      struct MHD_Connection *connection, const char *method, const char *path)
{
	struct api_request *request = api_request_new(listener->api);
	const char *length = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Content-Length");
	int rc;

	transaction->connection = connection;
	transaction->request = request;
	request->headers = headers_of(connection, method);
	request->is_remote = listener->token != NULL;
	request->client_fd =
		MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
	/* Over TCP a client that has gone looks like one that has only finished sending, so both cancel. */
	request->hangup_events = listener->token ? POLLRDHUP : 0;
	MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, on_query, request);
	request->command = str_format("%.16s %.400s", method, path);
	rc = sender_identify(listener, connection, request);
	if (rc == 0) {
		connection_set_load(tracked(connection),
				    request->tenant ? &request->load->connections[request->is_remote] : NULL);
		transaction->result = api_route(request, method, path);
		rc = sender_check_read_token(request);
	}
	if (rc == 0 && request->route && request->route->flags & ROUTE_UPLOAD)
		rc = transaction->result < 0 ? transaction->result : dispatch(transaction);
	else if (rc == 0)
		rc = check_body_size(request, length ? strtoull(length, NULL, 10) : 0);
	if (rc < 0)
		transaction->result = rc;
	return rc < 0;
}

static void transaction_receive(struct transaction *transaction, const char *data, size_t len)
{
	struct api_request *request = transaction->request;

	if (request->stream) {
		transaction->result = request->stream->consume(request, data, len);
		return;
	}
	transaction->result = check_body_size(request, transaction->body.len + len);
	if (transaction->result == 0)
		transaction->result = api_account_claim(&request->account, len, &request->err);
	if (transaction->result == 0) {
		buf_put(&transaction->body, data, len);
		return;
	}
	buf_free(&transaction->body);
	api_account_set(&request->account, 0);
}

static enum MHD_Result on_request(void *arg, struct MHD_Connection *connection, const char *path,
				  const char *method, const char *version, const char *data, size_t *len,
				  void **state)
{
	const struct api_listener *listener = arg;
	struct transaction *transaction = *state;

	(void)version;
	if (!transaction) {
		*state = transaction = NEW(struct transaction);
		return transaction_begin(transaction, listener, connection, method, path)
			       ? answer(connection, transaction)
			       : MHD_YES;
	}
	if (*len) {
		if (transaction->result == 0)
			transaction_receive(transaction, data, *len);
		if (transaction->result < 0 && !transaction->answered && !listener->cert_pem)
			refuse_midway(transaction);
		*len = 0;
		return MHD_YES;
	}
	if (transaction->answered)
		return MHD_NO;
	if (transaction->result == 0 && transaction->request->stream)
		transaction->result = transaction->request->stream->finish(transaction->request);
	else if (transaction->result == 0)
		transaction->result = dispatch(transaction);
	return answer(connection, transaction);
}

static void on_request_end(void *arg, struct MHD_Connection *connection, void **state,
			   enum MHD_RequestTerminationCode why)
{
	struct transaction *transaction = *state;

	(void)arg;
	if (!transaction)
		return;
	if (why == MHD_REQUEST_TERMINATED_COMPLETED_OK)
		end_work(connection);
	api_request_free(transaction->request);
	buf_free(&transaction->body);
	free(transaction);
	*state = NULL;
}

/* Runs on the listener's thread. The library closes the socket only after the last call. */
static void on_connection(void *arg, struct MHD_Connection *connection, void **state,
			  enum MHD_ConnectionNotificationCode what)
{
	const struct api_listener *listener = arg;

	if (what == MHD_CONNECTION_NOTIFY_STARTED)
		*state = connection_new(
			listener->connections,
			MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
			listener->tenant ? &listener->tenant->state->load.connections[false] : NULL);
	else
		connection_free(*state);
}

/* Keeps the library from decoding %XX. routes.c does that after it has split the path. */
static size_t leave_escaped(void *arg, struct MHD_Connection *connection, char *text)
{
	(void)arg;
	(void)connection;
	return strlen(text);
}

int api_serve(struct api_listener *listener, struct err *err)
{
	unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC;
	unsigned most = listener->connections
				? connections_max(listener->connections)
				: api_budget_add_listener(listener->api->memory.limit_bytes[MEMORY_API]);
	struct MHD_OptionItem options[] = {
		{ MHD_OPTION_LISTEN_SOCKET, listener->fd, NULL },
		{ MHD_OPTION_CONNECTION_LIMIT, most, NULL },
		{ MHD_OPTION_CONNECTION_TIMEOUT, IDLE_S_MAX, NULL },
		{ MHD_OPTION_CONNECTION_MEMORY_LIMIT, API_CONNECTION_BUFFER_BYTES, NULL },
		{ MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection, listener },
		{ MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_request_end, NULL },
		{ MHD_OPTION_UNESCAPE_CALLBACK, (intptr_t)leave_escaped, NULL },
		{ listener->cert_pem ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0,
		  (void *)listener->cert_pem },
		{ MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)listener->key_pem },
		{ MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1" },
		{ MHD_OPTION_END, 0, NULL },
	};

	json_object_seed(0);
	if (!listener->connections)
		listener->connections = connections_new(most);
	listener->server = MHD_start_daemon(flags | (listener->cert_pem ? MHD_USE_TLS : 0), 0, NULL, NULL,
					    on_request, listener, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
	if (!listener->server)
		return err_set(err, -EIO, "cannot start the HTTP server%s",
			       listener->cert_pem ? " with this --tls-cert and --tls-key" : "");
	return 0;
}

void api_stop(struct api_listener *listener)
{
	if (listener->server)
		MHD_stop_daemon(listener->server);
	else
		cleanup_close(&listener->fd);
}
