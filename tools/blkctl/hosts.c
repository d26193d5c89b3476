/*
 * Each host has one libcurl handle, and so at most one request in flight: a question that a caller awaits, or
 * a probe. A probe asks the latest question that the host has missed, so one REF that always times out does
 * not keep it out for good. All handles share one multi handle, which keeps the connections.
 */
#include "tools/blkctl/hosts.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/resource.h>

#include "base/file.h"
#include "base/list.h"
#include "base/poll.h"
#include "base/table.h"
#include "client/node_url.h"
#include "tools/blkctl/print.h"

/* A longer timeout skips fewer slow nodes, but a node that dies then delays one placement for as long. */
#define DEFAULT_TIMEOUT_S 2.0
/* The pause before each probe grows by this step, so that thousands of dead nodes cost little. */
#define PROBE_GAP_STEP_NS (250 * NS_PER_MS)
#define PROBE_GAP_MAX_NS (5 * NS_PER_S)
/* About as long as a pod takes to attach its disks, after which the node's own answers count it. */
#define POD_HALF_LIFE_NS (5 * NS_PER_S)
/* Far more than a real answer, which has only a few fields. */
#define BODY_BYTES_MAX (16 * KIB)
enum {
	MEMOS = 8 /* for each host: the questions about one pod, and the templates of a burst */
};

enum host_state {
	HOST_PROMPT,
	HOST_SLOW,   /* its daemon answered that it had timed out, or that its store is down */
	HOST_SILENT, /* it did not answer at all */
};

struct memo {
	char *path; /* NULL if the memo is unused */
	uint64_t asked_ns, used_ns;
	struct answer answer;
};

struct host {
	struct table_link by_url;
	struct link by_use;
	char *url;
	struct node_target *target;
	uint64_t used_ns;
	enum host_state state, logged_state;
	struct answer failure; /* why it is not prompt */
	char *missed_path;     /* or NULL */
	uint64_t probe_due_ns, probe_gap_ns;
	struct memo memos[MEMOS];
	double pods;
	uint64_t pods_ns;

	/* The request that is in flight, or else the last one. */
	CURL *easy;
	char *path;
	uint64_t asked_ns;
	bool is_in_flight, is_awaited;
	struct buf body;
	char detail[CURL_ERROR_SIZE];
};

struct hosts {
	CURLM *multi;
	struct node_access access;
	uint64_t timeout_ms;
	struct table by_url;
	struct list by_use; /* the one that has been unused longest is first */
	size_t awaited;
};

/* Each host takes a descriptor, and the usual soft limit is 1024. */
static void allow_many_connections(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

int hosts_new(struct cli *cli, struct hosts **out)
{
	double timeout_s = json_number_value(json_object_get(cli->options, "patience"));
	const char *path = cli_global(cli, "token_file");
	struct node_access access = { NULL, cli_global(cli, "tls_ca"), cli_global(cli, "tls_name") };
	char *token = NULL;
	struct hosts *hosts;

	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return err_set(&cli->err, -EIO, "cannot start libcurl");
	if (node_access_check(&access, &cli->err) < 0 ||
	    (path && file_read_token(path, &token, &cli->err) < 0))
		return cli->err.code;
	allow_many_connections();
	hosts = *out = NEW(struct hosts);
	hosts->multi = curl_multi_init();
	hosts->access = access;
	hosts->access.token = token;
	hosts->timeout_ms =
		(uint64_t)MAX((timeout_s > 0 ? MIN(timeout_s, 3600) : DEFAULT_TIMEOUT_S) * 1e3, 2);
	curl_multi_setopt(hosts->multi, CURLMOPT_MAXCONNECTS, (long)HOSTS_MAX);
	return 0;
}

static size_t on_body(char *data, size_t size, size_t count, void *arg)
{
	struct buf *body = arg;

	if (body->len + size * count > BODY_BYTES_MAX)
		return 0;
	buf_put(body, data, size * count);
	return size * count;
}

static struct host *host_new(struct hosts *hosts, const char *url, struct err *err)
{
	struct node_target *target;
	struct host *host;
	CURL *easy;

	if (node_target_new(url, &hosts->access, &target, err) < 0)
		return NULL;
	host = NEW(struct host);
	host->url = str_dup(url);
	host->target = target;
	easy = host->easy = curl_easy_init();
#if CURL_AT_LEAST_VERSION(7, 87, 0)
	/* Otherwise a request that has timed out waits for the name server. */
	curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif
	/* libcurl searches its cache of addresses after each request, and kept connections need none. */
	curl_easy_setopt(easy, CURLOPT_DNS_CACHE_TIMEOUT, 0L);
	curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)hosts->timeout_ms);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, &host->body);
	curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, host->detail);
	curl_easy_setopt(easy, CURLOPT_PRIVATE, host);
	table_add(&hosts->by_url, &host->by_url, hash_str(url));
	return host;
}

static void host_free(struct hosts *hosts, struct host *host)
{
	curl_multi_remove_handle(hosts->multi, host->easy);
	curl_easy_cleanup(host->easy);
	for (size_t i = 0; i < MEMOS; i++) {
		free(host->memos[i].path);
		json_decref(host->memos[i].answer.reply);
	}
	table_remove(&hosts->by_url, &host->by_url);
	link_remove(&host->by_use);
	node_target_free(host->target);
	buf_free(&host->body);
	free(host->missed_path);
	free(host->path);
	free(host->url);
	free(host);
}

struct host *hosts_get(struct hosts *hosts, const char *url, struct err *err)
{
	uint64_t hash = hash_str(url);
	struct host *host = NULL;

	table_each(each, &hosts->by_url, hash, struct host, by_url)
		host = strcmp(each->url, url) == 0 ? each : host;
	if (!host && !(host = host_new(hosts, url, err)))
		return NULL;
	host->used_ns = clock_now_ns();
	link_remove(&host->by_use);
	list_push(&hosts->by_use, &host->by_use);
	return host;
}

const char *host_url(const struct host *host)
{
	return host->url;
}

static struct memo *find_memo(struct host *host, const char *path, uint64_t since_ns)
{
	for (struct memo *memo = host->memos; memo < host->memos + MEMOS; memo++) {
		if (memo->path && memo->asked_ns >= since_ns && strcmp(memo->path, path) == 0) {
			memo->used_ns = clock_now_ns();
			return memo;
		}
	}
	return NULL;
}

/* Empties the memo of the request's path, or else the one that has been unused longest. */
static struct memo *take_memo(struct host *host)
{
	struct memo *same = find_memo(host, host->path, 0), *memo = same ?: host->memos;

	for (size_t i = 1; !same && i < MEMOS; i++)
		memo = host->memos[i].used_ns < memo->used_ns ? &host->memos[i] : memo;
	free(memo->path);
	json_decref(memo->answer.reply);
	*memo = (struct memo){ str_dup(host->path), host->asked_ns, clock_now_ns() };
	return memo;
}

static void read_answer(const struct host *host, struct answer *out)
{
	AUTO_JSON json_t *reply =
		host->body.len ? json_loadb((char *)host->body.data, host->body.len, 0, NULL) : NULL;
	const json_t *error = json_object_get(reply, "error") ?: reply;
	long status = 0;

	curl_easy_getinfo(host->easy, CURLINFO_RESPONSE_CODE, &status);
	if (status == 200 && json_is_object(reply))
		out->reply = json_incref(reply);
	else if (*reply_text(error, "message"))
		reply_error(error, &out->problem);
	else
		err_format(&out->problem, -EPROTO, "its answer, with HTTP status %ld, is not blkd's", status);
}

static void end_request(struct hosts *hosts, struct host *host, CURLcode outcome)
{
	struct answer *answer;

	curl_multi_remove_handle(hosts->multi, host->easy);
	hosts->awaited -= host->is_awaited;
	host->is_in_flight = host->is_awaited = false;
	host->probe_gap_ns = MIN((host->state == HOST_PROMPT ? 0 : host->probe_gap_ns) + PROBE_GAP_STEP_NS,
				 PROBE_GAP_MAX_NS);
	host->probe_due_ns = clock_now_ns() + host->probe_gap_ns;
	if (outcome != CURLE_OK) {
		host->state = HOST_SILENT;
		err_format(&host->failure.problem, -EAGAIN, "no answer: %s",
			   *host->detail ? host->detail : curl_easy_strerror(outcome));
		return;
	}
	answer = &take_memo(host)->answer;
	read_answer(host, answer);
	host->state = HOST_SLOW;
	if (answer->problem.code == -ETIMEDOUT)
		host->failure.problem = answer->problem;
	else if (json_is_true(json_object_get(answer->reply, "store_down")))
		err_format(&host->failure.problem, -EAGAIN, "its store is down");
	else
		host->state = HOST_PROMPT;
}

/* The daemon is given less time than the request has, so that it can say what it was waiting for. */
static void begin_request(struct hosts *hosts, struct host *host, const char *path, bool is_awaited)
{
	char *earlier = host->path; /* `path` may be this one */
	AUTO_FREE char *timed_path = str_format("%s?timeout=%" PRIu64 "ms", path, hosts->timeout_ms * 3 / 4);

	if (host->is_in_flight)
		curl_multi_remove_handle(hosts->multi, host->easy);
	host->path = str_dup(path);
	free(earlier);
	host->asked_ns = clock_now_ns();
	host->body.len = 0;
	*host->detail = '\0';
	host->is_in_flight = true;
	host->is_awaited = is_awaited;
	hosts->awaited += is_awaited;
	node_target_apply(host->target, host->easy, timed_path);
	if (curl_multi_add_handle(hosts->multi, host->easy) != CURLM_OK)
		end_request(hosts, host, CURLE_FAILED_INIT);
}

static void make_progress(struct hosts *hosts)
{
	int running, left;
	CURLMsg *message;

	curl_multi_perform(hosts->multi, &running);
	while ((message = curl_multi_info_read(hosts->multi, &left))) {
		struct host *host;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &host);
		end_request(hosts, host, message->data.result);
	}
}

void hosts_ask(struct hosts *hosts, struct host *const *list, size_t count, const struct question *question)
{
	for (size_t i = 0; i < count; i++) {
		struct host *host = list[i];

		if (!host || host->is_awaited || find_memo(host, question->path, question->since_ns))
			continue;
		free(host->missed_path);
		host->missed_path = NULL;
		if (host->state == HOST_PROMPT || (host->state == HOST_SLOW && question->asks_slow))
			begin_request(hosts, host, question->path, true);
		else
			host->missed_path = str_dup(question->path);
	}
	while (hosts->awaited) {
		make_progress(hosts);
		if (hosts->awaited)
			curl_multi_poll(hosts->multi, NULL, 0, 100, NULL);
	}
}

const struct answer *host_answer(struct host *host, const struct question *question)
{
	const struct memo *memo =
		host->state == HOST_SILENT ? NULL : find_memo(host, question->path, question->since_ns);

	return memo ? &memo->answer : &host->failure;
}

static void log_change(struct host *host)
{
	if (host->state == host->logged_state)
		return;
	if (host->state == HOST_PROMPT)
		print_notice("%s answers again", host->url);
	else
		print_notice("passing over %s: %s", host->url, host->failure.problem.text);
	host->logged_state = host->state;
}

void hosts_tend(struct hosts *hosts)
{
	uint64_t now_ns = clock_now_ns();

	list_each(host, &hosts->by_use, struct host, by_use) {
		log_change(host);
		if (hosts->by_url.len > HOSTS_MAX || now_ns - host->used_ns > HOST_FORGET_NS)
			host_free(hosts, host);
		else if (host->state != HOST_PROMPT && !host->is_in_flight && now_ns >= host->probe_due_ns)
			begin_request(hosts, host, host->missed_path ?: host->path, false);
	}
	make_progress(hosts);
}

double host_recent_pods(const struct host *host, uint64_t now_ns)
{
	return host->pods * exp2(-(double)(now_ns - host->pods_ns) / POD_HALF_LIFE_NS);
}

void host_add_pods(struct host *host, double pods, uint64_t now_ns)
{
	host->pods = host_recent_pods(host, now_ns) + pods;
	host->pods_ns = now_ns;
}
