/* One of the proxy's connections, on its own thread: reads a request, applies a rule, forwards, replies. */
#include <arpa/inet.h>
#include <curl/curl.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "tests/objstore/proxy_state.h"

#define DEFERRED_TOKEN "deferred-page-"

static char *unescape(const char *text, const char *ends)
{
	AUTO_FREE char *escaped = str_format("%.*s", (int)strcspn(text, ends), text);
	char *plain = curl_easy_unescape(NULL, escaped, 0, NULL);
	char *copy = str_dup(plain);

	curl_free(plain);
	return copy;
}

static const char *after(const char *text, const char *start)
{
	return str_starts(text, start) ? text + strlen(start) : text;
}

static struct proxy_record describe(const struct proxy *proxy, const struct message *request)
{
	const char *head = (const char *)request->headers.data;
	const char *listed = strstr(head, "list-type=2&prefix=");
	const char *path = head + strcspn(head, "/");
	struct proxy_record record = { .bytes_up = request->body.len, .ended = UINT64_MAX };
	AUTO_FREE char *name = NULL;

	if (proxy->upstream.bucket)
		path = after(after(after(path, "/"), proxy->upstream.bucket), "/");
	name = listed ? unescape(after(listed, "list-type=2&prefix="), "& ") : unescape(path, "? ");
	record.key = str_dup(after(name, proxy->key_root));
	record.verb = listed			   ? PROXY_LIST
		      : str_starts(head, "GET")	   ? PROXY_GET
		      : str_starts(head, "DELETE") ? PROXY_DELETE
						   : PROXY_PUT;
	return record;
}

static struct proxy_rule *match_rule(struct proxy *proxy, const struct proxy_record *record)
{
	for (size_t i = 0; i < proxy->rules.len; i++) {
		struct proxy_rule *rule = proxy->rules.items[i];

		if (rule->removed || (rule->times && rule->matches >= rule->skip + rule->times) ||
		    !proxy_record_matches(record, rule->verbs, rule->prefix))
			continue;
		if (rule->matches++ >= rule->skip)
			return rule;
	}
	return NULL;
}

/* Waits until the rule is removed. Returns false if the proxy stops first. */
static bool await_removal(struct proxy *proxy, const struct proxy_rule *rule)
{
	bool stopping;

	pthread_mutex_lock(&proxy->lock);
	while (!rule->removed && !proxy->stopping)
		pthread_cond_wait(&proxy->changed, &proxy->lock);
	stopping = proxy->stopping;
	pthread_mutex_unlock(&proxy->lock);
	return !stopping;
}

static void replace_server(struct relay *relay, int fd)
{
	pthread_mutex_lock(&relay->proxy->lock);
	if (relay->from_server)
		fclose(relay->from_server);
	relay->server_fd = fd;
	relay->from_server = fd < 0 ? NULL : fdopen(fd, "r");
	pthread_mutex_unlock(&relay->proxy->lock);
}

static void connect_server(struct relay *relay)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_port = htons(relay->proxy->upstream.port),
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		cleanup_close(&fd);
	replace_server(relay, fd);
}

/* A second try covers a kept connection that the server has closed. It may also refuse before the body. */
static void forward(struct relay *relay)
{
	for (int tries = 0; relay->proxy->upstream.port && tries < 2; tries++) {
		if (relay->server_fd < 0)
			connect_server(relay);
		if (relay->server_fd < 0)
			break;
		message_send(relay->server_fd, &relay->request, relay->request.body.len);
		if (message_read(relay->from_server, &relay->reply))
			return;
		replace_server(relay, -1);
	}
	message_fault(&relay->reply, 502, "NoUpstream");
}

/* A made-up token cannot be forwarded without a new signature, so the real page is fetched first. */
static void defer_page(struct relay *relay)
{
	struct proxy *proxy = relay->proxy;
	AUTO_FREE char *empty = NULL;

	pthread_mutex_lock(&proxy->lock);
	empty = str_format(
		"<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>" DEFERRED_TOKEN
		"%zu</NextContinuationToken></ListBucketResult>",
		proxy->deferred_pages.len);
	vec_push(&proxy->deferred_pages, relay->reply);
	pthread_mutex_unlock(&proxy->lock);
	relay->reply = (struct message){ 0 };
	message_answer(&relay->reply, 200, NULL, empty);
}

static bool answer_locally(struct relay *relay, const struct proxy_rule *rule)
{
	struct proxy *proxy = relay->proxy;
	const char *token = strstr((const char *)relay->request.headers.data, "token=" DEFERRED_TOKEN);
	size_t page = token ? strtoul(after(token, "token=" DEFERRED_TOKEN), NULL, 10) : SIZE_MAX;
	bool answered = true;

	pthread_mutex_lock(&proxy->lock);
	if (rule && rule->action == PROXY_FAIL)
		message_fault(&relay->reply, 503, "SlowDown");
	else if (rule && rule->action == PROXY_ANSWER)
		message_answer(&relay->reply, rule->status, rule->headers, rule->body);
	else if (rule && rule->action == PROXY_SCRIPT &&
		 rule->script(rule->arg, &relay->request, &relay->reply))
		answered = true;
	else if (page < proxy->deferred_pages.len)
		message_answer(&relay->reply, 200, NULL,
			       (const char *)proxy->deferred_pages.items[page].body.data);
	else
		answered = false;
	pthread_mutex_unlock(&proxy->lock);
	return answered;
}

static void corrupt(struct buf *body)
{
	if (body->len)
		body->data[body->len / 2] ^= 0x10;
}

/* These two return false to close the connection. */
static bool spoil_request(struct relay *relay, const struct proxy_rule *rule)
{
	if (rule->action == PROXY_DELAY)
		usleep(rule->delay_ms * 1000);
	if (rule->action == PROXY_CORRUPT_REQUEST)
		corrupt(&relay->request.body);
	if ((rule->action == PROXY_HOLD || rule->action == PROXY_SILENCE) &&
	    !await_removal(relay->proxy, rule))
		return false;
	return rule->action != PROXY_RESET && rule->action != PROXY_SILENCE;
}

static bool spoil_reply(struct relay *relay, const struct proxy_rule *rule)
{
	if (rule->action == PROXY_CORRUPT_REPLY)
		corrupt(&relay->reply.body);
	if (rule->action == PROXY_EMPTY_PAGE)
		defer_page(relay);
	if (rule->action == PROXY_TRUNCATE_REPLY)
		message_send(relay->client_fd, &relay->reply, relay->reply.body.len / 2);
	if (rule->action == PROXY_HOLD_REPLY)
		return await_removal(relay->proxy, rule);
	return rule->action != PROXY_DROP_REPLY && rule->action != PROXY_TRUNCATE_REPLY;
}

static bool serve_request(struct relay *relay)
{
	struct proxy *proxy = relay->proxy;
	struct proxy_record record = describe(proxy, &relay->request);
	const struct proxy_rule *rule;
	unsigned latency_ms;
	size_t index;
	bool replying;

	pthread_mutex_lock(&proxy->lock);
	record.began = ++proxy->ticks;
	index = proxy->records.len;
	vec_push(&proxy->records, record);
	rule = match_rule(proxy, &record);
	latency_ms = proxy->latency_ms;
	pthread_mutex_unlock(&proxy->lock);

	if (latency_ms)
		usleep(latency_ms * 1000);
	replying = !rule || spoil_request(relay, rule);
	if (replying && !answer_locally(relay, rule))
		forward(relay);
	replying = replying && (!rule || spoil_reply(relay, rule));

	pthread_mutex_lock(&proxy->lock);
	proxy->records.items[index].ended = ++proxy->ticks;
	proxy->records.items[index].bytes_down = replying ? relay->reply.body.len : 0;
	pthread_mutex_unlock(&proxy->lock);
	return replying && message_send(relay->client_fd, &relay->reply, relay->reply.body.len);
}

void *relay_main(void *arg)
{
	struct relay *relay = arg;

	relay->from_client = fdopen(relay->client_fd, "r");
	while (message_read(relay->from_client, &relay->request) && serve_request(relay))
		continue;
	replace_server(relay, -1);
	message_free(&relay->request);
	message_free(&relay->reply);
	pthread_mutex_lock(&relay->proxy->lock);
	fclose(relay->from_client);
	relay->client_fd = -1;
	relay->finished = true;
	pthread_mutex_unlock(&relay->proxy->lock);
	return NULL;
}
