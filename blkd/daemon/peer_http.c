/* Each request is offloaded to a fiber of the peers' own loop, which sends it as GET /v1/peer. */
#include "blkd/daemon/peer_http.h"

#include <pthread.h>
#include <string.h>

#include "base/poll.h"
#include "blkd/pack/peer_wire.h"
#include "objstore/s3/http.h"

struct peer_http {
	struct peer_link link;
	struct loop *own_loop;
	const char *ca_path;
	char *authorization;
	struct http *http;
};

/* Lies on the stack of the calling fiber, which waits until the result has been posted back. */
struct offloaded_call {
	struct peer_http *peers;
	const char *base; /* the peer's URL */
	const struct buf *question;
	uint64_t timeout_ns;
	struct buf *answer;
	struct err *err;
	int result;
};

static int classify_response(const struct http_exchange *exchange, int rc, struct err *err)
{
	if (rc == -EREMOTEIO)
		return err_set(err, rc, "its TLS certificate is not trusted; check its name, and --tls-ca");
	if (rc == 0 && (exchange->status == 401 || exchange->status == 403))
		return err_set(err, -EACCES, "it refuses the token; check --peer-token-file");
	if (rc == 0 && exchange->status != 200)
		return err_set(err, -EIO, "it answers with HTTP status %ld", exchange->status);
	return rc;
}

static int perform(const struct offloaded_call *offload)
{
	const char *base = offload->base;
	AUTO_FREE char *digits = mem_alloc(2 * offload->question->len + 1), *url = NULL;
	AUTO_EXCHANGE struct http_exchange exchange = { .method = "GET",
							.body_max = PEER_ANSWER_BYTES_MAX,
							.timeout_ms = (long)(offload->timeout_ns / NS_PER_MS),
							.no_proxy = true };
	int rc;

	hex_encode(digits, offload->question->data, offload->question->len);
	url = str_format("%s%sv1/peer?question=%s", base, base[strlen(base) - 1] == '/' ? "" : "/", digits);
	exchange.url = url;
	http_add_header(&exchange, "Authorization", offload->peers->authorization);
	rc = classify_response(&exchange, http_perform(offload->peers->http, &exchange, offload->err),
			       offload->err);
	*offload->answer = exchange.body;
	exchange.body = (struct buf){ 0 };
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
	peers->http = http_new(peers->own_loop, peers->ca_path);
	loop_run(peers->own_loop);
	return NULL;
}

int peer_http_open(const struct peer_http_config *config, struct peer_link **out, struct err *err)
{
	struct peer_http *peers = NEW(struct peer_http);
	pthread_t thread;
	int rc;

	*peers = (struct peer_http){ .link = { exchange },
				     .ca_path = config->ca_path,
				     .authorization = str_format("Bearer %s", config->token) };
	*out = &peers->link;
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return err_set(err, -EIO, "cannot start libcurl");
	rc = loop_new(&peers->own_loop, err);
	if (rc < 0)
		return rc;
	rc = pthread_create(&thread, NULL, thread_main, peers);
	return rc ? err_set(err, -rc, "cannot start the peers' thread: %s", strerror(rc)) : 0;
}
