/*
 * Queries the nodes over TCP with libcurl, and scores the answers. A score is the sum of five parts. Each
 * part weighs at least as much as all later parts together, so the later parts decide only between nodes that
 * are close in the earlier ones. A node gets the points for its zone or for its region, never both.
 */
#include "tools/blkctl/rank.h"

#include <curl/curl.h>
#include <string.h>

#include "base/file.h"

#define HOT_POINTS 60.0
#define DATA_POINTS 28.0
#define ZONE_POINTS 8.0
#define REGION_POINTS 4.0
#define FREE_CACHE_POINTS 2.5
#define LOAD_POINTS 1.5
/* A node with this many attachments gets half of LOAD_POINTS. */
#define HALF_LOAD_ATTACHMENTS 16.0
/* A longer timeout skips fewer slow nodes, but one dead node then delays every placement for as long. */
#define DEFAULT_TIMEOUT_S 2.0
/* Far more than a real answer, which has only a few fields. */
#define BODY_BYTES_MAX (64 * KIB)

struct query {
	CURL *easy;
	struct buf body;
	char detail[CURL_ERROR_SIZE];
	CURLcode outcome;
};

static const char *option_text(const struct cli *cli, const char *field)
{
	return json_string_value(json_object_get(cli->options, field));
}

int ranker_init(struct ranker *ranker, struct cli *cli)
{
	double timeout_s = json_number_value(json_object_get(cli->options, "patience"));
	const char *path = option_text(cli, "token_file");
	AUTO_FREE char *token = NULL;

	*ranker = (struct ranker){
		NULL, option_text(cli, "tls_ca"), option_text(cli, "zone"), option_text(cli, "region"),
		(uint64_t)((timeout_s > 0 ? MIN(timeout_s, 3600) : DEFAULT_TIMEOUT_S) * 1e9)
	};
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return err_set(&cli->err, -EIO, "cannot start libcurl");
	if (!path)
		return 0;
	if (file_read_token(path, &token, &cli->err) < 0)
		return cli->err.code;
	ranker->authorization = str_format("Authorization: Bearer %s", token);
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

static void query_begin(struct query *query, const struct ranker *ranker, const char *base,
			const struct ref_name *ref, struct curl_slist *headers)
{
	AUTO_FREE char *url = str_format("%s%sv1/volumes/%s/residency", base,
					 base[strlen(base) - 1] == '/' ? "" : "/", ref_text(ref).text);
	CURL *easy = query->easy = curl_easy_init();

	query->outcome = CURLE_FAILED_INIT;
	curl_easy_setopt(easy, CURLOPT_URL, url);
	curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
	curl_easy_setopt(easy, CURLOPT_PROXY, "");
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
	curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif
	curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)MAX(ranker->timeout_ns / NS_PER_MS, 1));
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, &query->body);
	curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, query->detail);
	curl_easy_setopt(easy, CURLOPT_PRIVATE, query);
	if (!ranker->ca_path)
		return;
	curl_easy_setopt(easy, CURLOPT_CAINFO, ranker->ca_path);
	/* Otherwise the system's folder of certificate authorities would be trusted as well. */
	curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
}

static void query_end(struct query *query, struct candidate *candidate)
{
	AUTO_JSON json_t *reply =
		query->body.len ? json_loadb((char *)query->body.data, query->body.len, 0, NULL) : NULL;
	const json_t *error = json_object_get(reply, "error") ? json_object_get(reply, "error") : reply;
	long status = 0;

	curl_easy_getinfo(query->easy, CURLINFO_RESPONSE_CODE, &status);
	if (query->outcome != CURLE_OK)
		err_format(&candidate->problem, -EAGAIN, "no answer: %s",
			   *query->detail ? query->detail : curl_easy_strerror(query->outcome));
	else if (status == 200 && *reply_text(reply, "commit_problem"))
		err_format(&candidate->problem, -EPERM, "%s", reply_text(reply, "commit_problem"));
	else if (status == 200 && json_is_integer(json_object_get(reply, "cached_bytes")))
		candidate->residency = json_incref(reply);
	else if (*reply_text(error, "message"))
		reply_error(error, &candidate->problem);
	else
		err_format(&candidate->problem, -EPROTO, "its answer, with HTTP status %ld, is not blkd's",
			   status);
	curl_easy_cleanup(query->easy);
	buf_free(&query->body);
}

static void run_all(CURLM *multi)
{
	int running = 1, left;
	CURLMsg *message;

	while (curl_multi_perform(multi, &running) == CURLM_OK && running)
		curl_multi_poll(multi, NULL, 0, 100, NULL);
	while ((message = curl_multi_info_read(multi, &left))) {
		struct query *query;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &query);
		query->outcome = message->data.result;
	}
}

static void ask_all(const struct ranker *ranker, const struct ref_name *ref, struct candidate *candidates,
		    size_t count)
{
	AUTO_FREE struct query *queries = mem_zalloc(count, sizeof(*queries));
	struct curl_slist *headers =
		ranker->authorization ? curl_slist_append(NULL, ranker->authorization) : NULL;
	CURLM *multi = curl_multi_init();

	for (size_t i = 0; i < count; i++) {
		if (!candidates[i].url)
			continue;
		query_begin(&queries[i], ranker, candidates[i].url, ref, headers);
		curl_multi_add_handle(multi, queries[i].easy);
	}
	run_all(multi);
	for (size_t i = 0; i < count; i++) {
		if (!candidates[i].url)
			continue;
		curl_multi_remove_handle(multi, queries[i].easy);
		query_end(&queries[i], &candidates[i]);
	}
	curl_multi_cleanup(multi);
	curl_slist_free_all(headers);
}

static double share(double part, double whole)
{
	return whole > 0 ? MIN(MAX(part, 0) / whole, 1) : 0;
}

static bool is_in(const json_t *residency, const char *kind, const char *wanted)
{
	return wanted && strcmp(reply_text(residency, kind), wanted) == 0;
}

static double amount(const json_t *residency, const char *name)
{
	return (double)reply_count(residency, name);
}

/* Without a hot set, any of the data may be read first, so the hot set's points go to the data as a whole. */
static void score(struct candidate *candidate, const struct ranker *ranker, double most_free_bytes)
{
	const json_t *residency = candidate->residency;
	double hot = amount(residency, "hot_bytes"), hot_cached = amount(residency, "hot_cached_bytes");
	double rest = amount(residency, "bytes") - hot;

	candidate->hot = HOT_POINTS * share(hot_cached, hot);
	candidate->data = (DATA_POINTS + (hot > 0 ? 0 : HOT_POINTS)) *
			  (rest > 0 ? share(amount(residency, "cached_bytes") - hot_cached, rest)
				    : share(hot_cached, hot));
	candidate->location = is_in(residency, "zone", ranker->zone)	   ? ZONE_POINTS
			      : is_in(residency, "region", ranker->region) ? REGION_POINTS
									   : 0;
	candidate->free_cache =
		FREE_CACHE_POINTS * share(amount(residency, "free_cache_bytes"), most_free_bytes);
	candidate->load = LOAD_POINTS / (1 + amount(residency, "attachments") / HALF_LOAD_ATTACHMENTS);
	candidate->score = candidate->hot + candidate->data + candidate->location + candidate->free_cache +
			   candidate->load;
}

void rank(const struct ranker *ranker, const struct ref_name *ref, struct candidate *candidates, size_t count)
{
	double most_free_bytes = 0;

	ask_all(ranker, ref, candidates, count);
	for (size_t i = 0; i < count; i++)
		most_free_bytes = MAX(most_free_bytes, amount(candidates[i].residency, "free_cache_bytes"));
	for (size_t i = 0; i < count; i++) {
		if (candidates[i].residency)
			score(&candidates[i], ranker, most_free_bytes);
	}
}

void candidates_free(struct candidate *candidates, size_t count)
{
	for (size_t i = 0; i < count; i++)
		json_decref(candidates[i].residency);
	free(candidates);
}
