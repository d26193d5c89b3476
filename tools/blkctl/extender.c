/*
 * The extender command. It serves the calls of schedule.h over HTTP, with a thread for each connection, until
 * it is stopped. The main thread probes silent nodes meanwhile. Kubernetes' scheduler cannot send a token, so
 * the extender listens only on loopback, in the scheduler's own pod.
 */
#include <arpa/inet.h>
#include <microhttpd.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "client/in_cluster.h"
#include "client/node_url.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/run.h"
#include "tools/blkctl/schedule.h"

/* A call may hold the full description of every node. With CONNECTIONS_MAX, this bounds the memory used. */
#define BODY_BYTES_MAX (64 * MIB)
enum {
	DEFAULT_PORT = 7071,
	/* Each connection costs a thread, so their number is limited and idle ones are closed. */
	CONNECTIONS_MAX = 64,
	IDLE_S = 120
};

/* A probe of a silent node takes a step this often. */
#define TEND_EVERY_NS (50 * NS_PER_MS)

/* The scheduler makes one call at a time, so one lock costs it nothing. */
static pthread_mutex_t scheduler_lock = PTHREAD_MUTEX_INITIALIZER;

/* Releases the reply. */
static enum MHD_Result answer(struct MHD_Connection *connection, unsigned status, json_t *reply)
{
	char *text = json_dumps(reply, JSON_COMPACT);
	struct MHD_Response *response =
		MHD_create_response_from_buffer(text ? strlen(text) : 0, text, MHD_RESPMEM_MUST_FREE);
	enum MHD_Result result;

	json_decref(reply);
	MHD_add_response_header(response, "Content-Type", "application/json");
	result = MHD_queue_response(connection, status, response);
	MHD_destroy_response(response);
	return result;
}

static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned status, const char *why)
{
	return answer(connection, status, json_pack("{s:s}", "Error", why));
}

static enum MHD_Result dispatch(struct scheduler *scheduler, struct MHD_Connection *connection,
				const char *method, const char *path, const struct buf *body)
{
	bool retries = strcmp(path, "/filter-or-retry") == 0;
	bool filters = retries || strcmp(path, "/filter") == 0;
	AUTO_JSON json_t *args = NULL;
	json_t *reply;

	if (strcmp(method, "POST") != 0 || (!filters && strcmp(path, "/prioritize") != 0))
		return refuse(connection, MHD_HTTP_NOT_FOUND,
			      "the calls are POST /filter, /filter-or-retry and /prioritize");
	args = body->len ? json_loadb((const char *)body->data, body->len, JSON_ALLOW_NUL, NULL) : NULL;
	pthread_mutex_lock(&scheduler_lock);
	reply = filters ? schedule_filter(scheduler, args, retries) : schedule_prioritize(scheduler, args);
	pthread_mutex_unlock(&scheduler_lock);
	return reply ? answer(connection, MHD_HTTP_OK, reply)
		     : refuse(connection, MHD_HTTP_BAD_REQUEST,
			      "the body must be JSON with Pod, and at most 5000 Nodes or NodeNames");
}

static enum MHD_Result on_request(void *scheduler, struct MHD_Connection *connection, const char *path,
				  const char *method, const char *version, const char *data, size_t *len,
				  void **state)
{
	struct buf *body = *state;

	(void)version;
	if (!body) {
		*state = NEW(struct buf);
		return MHD_YES;
	}
	if (*len == 0)
		return dispatch(scheduler, connection, method, path, body);
	if (body->len + *len > BODY_BYTES_MAX) {
		print_notice("a call is larger than 64 MiB; set nodeCacheCapable in the scheduler's "
			     "configuration");
		return MHD_NO;
	}
	buf_put(body, data, *len);
	*len = 0;
	return MHD_YES;
}

static void on_request_end(void *arg, struct MHD_Connection *connection, void **state,
			   enum MHD_RequestTerminationCode why)
{
	(void)arg;
	(void)connection;
	(void)why;
	if (*state)
		buf_free(*state);
	free(*state);
	*state = NULL;
}

static void check_pattern(struct cli *cli, const char *pattern)
{
	AUTO_FREE char *sample = pattern ? schedule_url(pattern, "localhost", "127.0.0.1") : NULL;

	if (pattern && strcmp(sample, pattern) == 0)
		cli_misuse(cli, "--node-url needs {ip} or {name}, as in https://{ip}:7070");
	if (pattern && node_url_check(sample, &cli->err) < 0)
		cli_misuse(cli, "--node-url: %s", cli->err.text);
}

static int open_kube_api(struct scheduler *scheduler, const char *url, const char *account_dir,
			 struct err *err)
{
	AUTO_FREE char *own_url = NULL;

	if (strcmp(url, "in-cluster") == 0 && in_cluster_url(&own_url, err) < 0)
		return err->code;
	return kube_nodes_new(own_url ?: url, account_dir, &scheduler->kube_nodes, err);
}

static int set_up(struct scheduler *scheduler, struct cli *cli)
{
	const char *api_url = cli_option(cli, "kube_api");
	const char *account_dir = cli_option(cli, "kube_account");

	if (account_dir && !api_url)
		cli_misuse(cli, "--kube-account goes only with --kube-api");
	scheduler->url_pattern = cli_option(cli, "node_url");
	check_pattern(cli, scheduler->url_pattern);
	if (ranker_init(&scheduler->ranker, cli) < 0)
		return cli->err.code;
	if (api_url &&
	    open_kube_api(scheduler, api_url, account_dir ?: IN_CLUSTER_ACCOUNT_DIR, &cli->err) < 0)
		return err_prefix(&cli->err, "--kube-api");
	if (!scheduler->url_pattern && !cli_global(cli, "tls_ca") && !cli_global(cli, "tls_name"))
		print_notice("a node can set its annotation " URL_ANNOTATION
			     " to any server with a public certificate, which then gets the token; prevent "
			     "that with --tls-ca, --tls-name or --node-url");
	return 0;
}

int run_extender(struct cli *cli)
{
	static struct scheduler scheduler;
	uint64_t port = cli_has(cli, "port") ? reply_count(cli->options, "port") : DEFAULT_PORT;
	struct sockaddr_in address = { AF_INET, htons((uint16_t)port), { htonl(INADDR_LOOPBACK) } };
	struct MHD_Daemon *server;
	sigset_t stops;

	if (port == 0 || port > UINT16_MAX)
		cli_misuse(cli, "--port is from 1 to 65535");
	if (set_up(&scheduler, cli) < 0)
		return cli->err.code;
	sigemptyset(&stops);
	sigaddset(&stops, SIGTERM);
	sigaddset(&stops, SIGINT);
	pthread_sigmask(SIG_BLOCK, &stops, NULL);
	server = MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION, 0, NULL, NULL,
				  on_request, &scheduler, MHD_OPTION_SOCK_ADDR, &address,
				  MHD_OPTION_NOTIFY_COMPLETED, on_request_end, NULL,
				  MHD_OPTION_CONNECTION_LIMIT, (unsigned)CONNECTIONS_MAX,
				  MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_S, MHD_OPTION_END);
	if (!server)
		return err_sys(&cli->err, "cannot listen on 127.0.0.1:%u", (unsigned)port);
	print_notice("serving the scheduler on 127.0.0.1:%u", (unsigned)port);
	while (sigtimedwait(&stops, NULL, &(struct timespec){ .tv_nsec = TEND_EVERY_NS }) < 0) {
		pthread_mutex_lock(&scheduler_lock);
		schedule_tend(&scheduler);
		pthread_mutex_unlock(&scheduler_lock);
	}
	MHD_stop_daemon(server);
	return 0;
}
