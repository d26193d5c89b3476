/* The place command. It asks the nodes themselves, and needs no daemon on this machine. */
#include <inttypes.h>
#include <string.h>

#include "client/node_url.h"
#include "tools/blkctl/print.h"
#include "tools/blkctl/rank.h"
#include "tools/blkctl/run.h"

enum {
	/* All nodes are asked at once, and each takes a descriptor. The usual limit on those is 1024. */
	NODES_MAX = 1000
};

static int best_first(const void *a, const void *b)
{
	const struct candidate *x = a, *y = b;

	return x->score > y->score ? -1 : x->score < y->score ? 1 : strcmp(x->url, y->url);
}

static char *explain(const struct candidate *candidate)
{
	const json_t *has = candidate->residency;

	return str_format(
		"hot set %s of %s (%.1f); data %s of %s (%.1f); location (%.1f); %s free (%.1f); %" PRIu64
		" attached (%.1f)",
		reply_size(has, "hot_cached_bytes").text, reply_size(has, "hot_bytes").text, candidate->hot,
		reply_size(has, "cached_bytes").text, reply_size(has, "bytes").text, candidate->data,
		candidate->location, reply_size(has, "free_cache_bytes").text, candidate->free_cache,
		reply_count(has, "attachments"), candidate->load);
}

static json_t *render(const struct candidate *candidate)
{
	AUTO_FREE char *explanation = explain(candidate);
	json_t *out = json_pack("{s:s, s:f, s:s, s:{s:f, s:f, s:f, s:f, s:f}}", "url", candidate->url,
				"score", candidate->score, "explanation", explanation, "points", "hot",
				candidate->hot, "data", candidate->data, "location", candidate->location,
				"free_cache", candidate->free_cache, "load", candidate->load);

	json_object_update_missing(out, candidate->residency);
	return out;
}

static void print_ranking(const json_t *ranking)
{
	struct sheet sheet = SHEET("URL", "NODE", ">SCORE", "WHY");
	const json_t *each;
	size_t index;

	json_array_foreach(ranking, index, each) {
		sheet_add(&sheet, "%s", reply_text(each, "url"));
		sheet_add(&sheet, "%s", reply_text(each, "node"));
		sheet_add(&sheet, "%.1f", json_number_value(json_object_get(each, "score")));
		sheet_add(&sheet, "%s", reply_text(each, "explanation"));
	}
	sheet_print(&sheet);
}

/* `--node A B` and `--node A --node B` mean the same. */
static json_t *gather_urls(struct cli *cli)
{
	json_t *urls = json_object_get(cli->options, "nodes");

	if (!urls)
		cli_misuse(cli, "place needs --node URL, once for each node to ask");
	for (size_t i = 1; i < cli->args.len; i++) {
		if (json_array_append_new(urls, json_string(cli->args.items[i])) < 0)
			cli_misuse(cli, "a node's URL must be UTF-8 text");
	}
	if (json_array_size(urls) > NODES_MAX)
		cli_misuse(cli, "place asks at most %d nodes", NODES_MAX);
	for (size_t i = 0; i < json_array_size(urls); i++) {
		if (node_url_check(json_string_value(json_array_get(urls, i)), &cli->err) < 0)
			cli_misuse(cli, "%s", cli->err.text);
	}
	return urls;
}

int run_place(struct cli *cli)
{
	static struct ranker ranker;
	struct ref_name ref = cli_ref(cli, 0);
	const json_t *urls = gather_urls(cli);
	size_t count = json_array_size(urls);
	AUTO_JSON json_t *ranking = json_array();
	struct candidate *candidates;
	int rc = ranker_init(&ranker, cli);

	if (rc < 0)
		return rc;
	candidates = mem_zalloc(count, sizeof(*candidates));
	for (size_t i = 0; i < count; i++)
		candidates[i].url = json_string_value(json_array_get(urls, i));
	rank(&ranker, &ref, candidates, count);
	qsort(candidates, count, sizeof(*candidates), best_first);
	for (size_t i = 0; i < count; i++) {
		if (candidates[i].residency)
			json_array_append_new(ranking, render(&candidates[i]));
		else
			print_notice("skipped %s: %s", candidates[i].url, candidates[i].problem.text);
	}
	candidates_free(candidates, count);
	if (json_array_size(ranking) == 0)
		return err_set(&cli->err, -ENOENT, "no node can take %s", ref_text(&ref).text);
	if (cli->json)
		print_json(ranking);
	else
		print_ranking(ranking);
	return 0;
}
