/* The place command. It asks the nodes themselves, and needs no daemon on this machine. */
#include <inttypes.h>
#include <string.h>

#include "tools/blkctl/print.h"
#include "tools/blkctl/rank.h"
#include "tools/blkctl/run.h"

static int best_first(const void *a, const void *b)
{
	const struct candidate *x = a, *y = b;

	return x->score > y->score   ? -1
	       : x->score < y->score ? 1
				     : strcmp(host_url(x->host), host_url(y->host));
}

static char *explain(const struct candidate *candidate)
{
	const json_t *has = candidate->residency;
	struct buf text = { 0 };

	buf_printf(&text,
		   "hot set %s of %s (%.1f); data %s of %s (%.1f); location (%.1f); %s free (%.1f); %" PRIu64
		   " attached (%.1f)",
		   reply_size(has, "hot_cached_bytes").text, reply_size(has, "hot_bytes").text,
		   candidate->hot, reply_size(has, "cached_bytes").text, reply_size(has, "bytes").text,
		   candidate->data, candidate->location, reply_size(has, "free_cache_bytes").text,
		   candidate->free_cache, reply_count(has, "attachments"), candidate->load);
	if (*candidate->currency)
		buf_printf(&text, "; %s (%.1f)", candidate->currency, candidate->store);
	if (json_is_true(json_object_get(has, "store_down")))
		buf_printf(&text, "; its store is down");
	return (char *)text.data;
}

static json_t *render(const struct candidate *candidate)
{
	AUTO_FREE char *explanation = explain(candidate);
	json_t *out = json_pack("{s:s, s:f, s:o, s:b, s:{s:f, s:f, s:f, s:f, s:f, s:f}}", "url",
				host_url(candidate->host), "score", candidate->score, "explanation",
				json_string(explanation) ?: json_string(""), "behind", candidate->is_behind,
				"points", "hot", candidate->hot, "data", candidate->data, "location",
				candidate->location, "free_cache", candidate->free_cache, "load",
				candidate->load, "store", candidate->store);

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
	if (json_array_size(urls) > HOSTS_MAX)
		cli_misuse(cli, "place asks at most %d nodes", HOSTS_MAX);
	return urls;
}

static struct wish read_wish(struct cli *cli)
{
	const char *from = cli_option(cli, "from");
	bool writes = cli_has(cli, "attach");
	struct ref_name ref = from || writes ? cli_volume(cli, 0) : cli_ref(cli, 0);
	struct wish wish = { "" };

	if (from || writes)
		str_copy(writes ? wish.volume : wish.sandbox, NAME_SIZE, ref.volume);
	if (from && ref_parse(from, &ref, &cli->err) < 0)
		cli_misuse(cli, "--from: %s", cli->err.text);
	if (from || !writes)
		STR_SET(wish.ref, ref_text(&ref).text);
	return wish;
}

/* Whoever takes the first node without reading the explanation must still learn that its data may be old. */
static void warn_of_old_data(const struct candidate *best, const char *ref)
{
	if (best->is_in_doubt)
		print_notice("the best node may not have the latest state of %s: it has %s", ref,
			     best->currency);
}

int run_place(struct cli *cli)
{
	static struct ranker ranker;
	struct wish wish = read_wish(cli);
	const json_t *urls = gather_urls(cli);
	struct ranking ranking = { .count = json_array_size(urls) };
	AUTO_JSON json_t *list = json_array();
	struct candidate *candidates;

	if (ranker_init(&ranker, cli) < 0)
		return cli->err.code;
	candidates = ranking.candidates = mem_zalloc(ranking.count, sizeof(*candidates));
	for (size_t i = 0; i < ranking.count; i++) {
		candidates[i].host =
			hosts_get(ranker.hosts, json_string_value(json_array_get(urls, i)), &cli->err);
		if (!candidates[i].host)
			cli_misuse(cli, "%s", cli->err.text);
	}
	rank(&ranker, &wish, &ranking);
	if (cli_has(cli, "from") && strcmp(ranking.ranked, cli->args.items[0]) != 0)
		print_notice("no node that answered has %s, so they are ranked by %s", cli->args.items[0],
			     ranking.ranked);
	qsort(candidates, ranking.count, sizeof(*candidates), best_first);
	for (size_t i = 0; i < ranking.count; i++) {
		if (candidates[i].problem.code) {
			print_notice("skipped %s: %s", host_url(candidates[i].host),
				     candidates[i].problem.text);
			continue;
		}
		if (json_array_size(list) == 0)
			warn_of_old_data(&candidates[i], ranking.ranked);
		json_array_append_new(list, render(&candidates[i]));
	}
	ranking_free(&ranking);
	if (json_array_size(list) == 0)
		return err_set(&cli->err, -ENOENT, "no node can take %s", ranking.ranked);
	if (cli->json)
		print_json(list);
	else
		print_ranking(list);
	return 0;
}
