/* Each request is offloaded to a fiber of the peers' own loop, which sends it as GET /v1/peer. */
#include "blkd/daemon/peer_http.h"

#include <pthread.h>
#include <string.h>

#include "base/poll.h"
#include "blkd/api/peer_url.h"
#include "blkd/pack/peer_wire.h"
#include "objstore/s3/http.h"

struct peer_http {
	struct peer_link link;
	struct loop *own_loop;
	struct peer_http_config config;
	struct http *http;
};

/* Lies on the stack of the calling fiber, which waits until the result has been posted back. */
struct offloaded_call {
	struct peer_http *peers;
	const char *url;
	const struct buf *question;
	uint64_t timeout_ns;
	struct buf *answer;
	struct err *err;
	int result;
};

struct request {
	struct http_exchange exchange;
	struct node_target *target;
	char *path;
	bool is_fixed; /* the user gave this peer's URL */
};

static int classify_response(const struct http_exchange *exchange, int rc, struct err *err)
{
	if (rc == -EREMOTEIO)
		return err_set(err, rc, "its TLS certificate is not trusted; check --tls-name and --tls-ca");
	if (rc == 0 && (exchange->status == 401 || exchange->status == 403))
		return err_set(err, -EACCES, "it refuses the token; check --peer-token-file");
	if (rc == 0 && exchange->status != 200)
		return err_set(err, -EIO, "it answers with HTTP status %ld", exchange->status);
	return rc;
}

static void aim(struct http_exchange *exchange, CURL *easy)
{
	const struct request *request = container_of(exchange, struct request, exchange);

	node_target_apply(request->target, easy, request->path);
	/* The limits that suit a store would cut a long --peer-timeout short. */
	curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, exchange->timeout_ms);
	curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, 0L);
	if (!request->is_fixed)
		curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, peer_socket_open);
}

static bool is_fixed(const struct paths *given, const char *url)
{
	for (size_t i = 0; i < given->list.len; i++) {
		if (strcmp(given->list.items[i], url) == 0)
			return true;
	}
	return false;
}

static int make_target(const struct offloaded_call *offload, struct node_target **out)
{
	struct node_access access = offload->peers->config.access;
	AUTO_FREE char *url = str_dup(offload->url);
	char *mark = strstr(url, PEER_TLS_NAME_MARK);

	if (mark) {
		*mark = '\0';
		access.tls_name = mark + strlen(PEER_TLS_NAME_MARK);
	}
	return node_target_new(url, &access, out, offload->err);
}

static int perform(const struct offloaded_call *offload)
{
	AUTO_FREE char *digits = mem_alloc(2 * offload->question->len + 1);
	struct request request = { .exchange = { .method = "GET",
						 .body_max = PEER_ANSWER_BYTES_MAX,
						 .timeout_ms = (long)(offload->timeout_ns / NS_PER_MS),
						 .adjust = aim },
				   .is_fixed = is_fixed(offload->peers->config.given, offload->url) };
	int rc = make_target(offload, &request.target);

	if (rc < 0)
		return rc;
	hex_encode(digits, offload->question->data, offload->question->len);
	request.path = str_format("/v1/peer?question=%s", digits);
	rc = http_perform(offload->peers->http, &request.exchange, offload->err);
	rc = classify_response(&request.exchange, rc, offload->err);
	*offload->answer = request.exchange.body;
	request.exchange.body = (struct buf){ 0 };
	http_exchange_clear(&request.exchange);
	node_target_free(request.target);
	free(request.path);
	return rc;
}

static void offload_body(void *arg)
{
	struct offloaded_call *offload = arg;

	offload->result = perform(offload);
}

static int exchange(struct peer_link *link, const char *url, const struct buf *question, uint64_t timeout_ns,
		    struct buf *answer, struct err *err)
{
	struct offloaded_call offload = {
		container_of(link, struct peer_http, link), url, question, timeout_ns, answer, err
	};

	fiber_offload_to_loop(offload.peers->own_loop, offload_body, &offload);
	return offload.result;
}

static void *thread_main(void *arg)
{
	struct peer_http *peers = arg;

	pthread_setname_np(pthread_self(), "peers");
	peers->http = http_new(peers->own_loop, peers->config.access.ca_path);
	loop_run(peers->own_loop);
	return NULL;
}

int peer_http_open(const struct peer_http_config *config, struct peer_link **out, struct err *err)
{
	struct peer_http *peers = NEW(struct peer_http);
	pthread_t thread;
	int rc;

	*peers = (struct peer_http){ .link = { exchange, config->timeout_ns }, .config = *config };
	*out = &peers->link;
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return err_set(err, -EIO, "cannot start libcurl");
	rc = loop_new(&peers->own_loop, err);
	if (rc < 0)
		return rc;
	rc = pthread_create(&thread, NULL, thread_main, peers);
	return rc ? err_set(err, -rc, "cannot start the peers' thread: %s", strerror(rc)) : 0;
}
