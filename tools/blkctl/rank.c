/*
 * A ranking finds the name that matters, asks the nodes about it, passes over those that should not take it,
 * and scores the rest. Of the five parts of a score that are about the node, each weighs at least as much as
 * all later parts together, so the later parts decide only between nodes that are close in the earlier ones.
 */
#include "tools/blkctl/rank.h"

#include <string.h>

#include "tools/blkctl/regions.h"

#define HOT_POINTS 60.0
#define DATA_POINTS 28.0
#define ZONE_POINTS 8.0
#define REGION_POINTS 4.0
#define FREE_CACHE_POINTS 2.5
#define LOAD_POINTS 1.5
/* No cache makes up for old data. */
#define BEHIND_POINTS (-SCORE_MAX)
/* A node with this many attachments gets half of LOAD_POINTS. */
#define HALF_LOAD_ATTACHMENTS 16.0

/* One attempt at a ranking. */
struct survey {
	const struct ranker *ranker;
	const struct wish *wish;
	struct ranking *ranking;
	struct host **hosts; /* room for a list of those to ask, by candidate */
	bool asks_slow;
};

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define candidates_each(candidate, ranking)                       \
	for (struct candidate *candidate = (ranking)->candidates; \
	     (candidate) < (ranking)->candidates + (ranking)->count; (candidate)++)
/* NOLINTEND(bugprone-macro-parentheses) */

int ranker_init(struct ranker *ranker, struct cli *cli)
{
	ranker->zone = cli_option(cli, "zone");
	ranker->region = cli_option(cli, "region");
	return hosts_new(cli, &ranker->hosts);
}

static bool says(const struct candidate *candidate, const char *flag)
{
	return json_is_true(json_object_get(candidate->residency, flag));
}

/* Asks the hosts in survey->hosts. */
static struct question ask(const struct survey *survey, const char *path, uint64_t since_ns)
{
	struct question question = { path, since_ns, survey->asks_slow };

	hosts_ask(survey->ranker->hosts, survey->hosts, survey->ranking->count, &question);
	return question;
}

/* The first release says in `info` most of what later ones say in `residency`. */
static void complete_old_answers(const struct survey *survey, const char *volume, uint64_t since_ns)
{
	struct candidate *candidates = survey->ranking->candidates;
	AUTO_FREE char *path = str_format("/v1/volumes/%s", volume);
	struct question question;

	for (size_t i = 0; i < survey->ranking->count; i++) {
		bool is_old = candidates[i].residency && !json_object_get(candidates[i].residency, "epoch");

		survey->hosts[i] = is_old ? candidates[i].host : NULL;
	}
	question = ask(survey, path, since_ns);
	for (size_t i = 0; i < survey->ranking->count; i++) {
		const struct answer *info =
			survey->hosts[i] ? host_answer(survey->hosts[i], &question) : NULL;
		json_t *whole;

		if (!info)
			continue;
		candidates[i].problem = info->problem;
		whole = json_pack(
			"{s:s, s:s, s:s, s:I, s:b, s:b}", "volume_id", reply_text(info->reply, "id"), "as_of",
			reply_text(info->reply, "committed_at"), "owner", reply_text(info->reply, "owner"),
			"epoch", (json_int_t)reply_count(info->reply, "epoch"), "owned_here",
			json_is_true(json_object_get(info->reply, "local")), "in_use",
			*reply_text(info->reply, "owner") != '\0');
		json_object_update_missing_new(whole, candidates[i].residency);
		candidates[i].residency = whole;
	}
}

static void take_answer(struct candidate *candidate, const struct answer *answer)
{
	json_decref(candidate->residency);
	*candidate = (struct candidate){ candidate->host, .problem = answer->problem };
	if (json_is_integer(json_object_get(answer->reply, "cached_bytes")))
		candidate->residency = json_incref(answer->reply);
	else if (!candidate->problem.code)
		err_format(&candidate->problem, -EPROTO, "its answer is not blkd's");
}

static void ask_all(const struct survey *survey, const char *ref, uint64_t since_ns)
{
	struct ranking *ranking = survey->ranking;
	AUTO_FREE char *path = str_format("/v1/volumes/%s/residency", ref);
	struct question question;
	bool has_regions;

	STR_SET(ranking->ranked, ref);
	for (size_t i = 0; i < ranking->count; i++)
		survey->hosts[i] = ranking->candidates[i].host;
	question = ask(survey, path, since_ns);
	candidates_each(candidate, ranking) {
		if (candidate->host)
			take_answer(candidate, host_answer(candidate->host, &question));
	}
	has_regions = regions_are_several(ranking);
	if (!strchr(ref, '@') && (has_regions || strcmp(ref, survey->wish->volume) == 0))
		complete_old_answers(survey, ref, since_ns);
	if (has_regions)
		regions_compare(ranking);
}

static void ask_about_ref(const struct survey *survey)
{
	ask_all(survey, survey->wish->ref, survey->ranking->burst_since_ns ?: survey->ranking->since_ns);
}

/* Whether no node has the name, and one has found that its store lacks it. Silence proves nothing. */
static bool is_absent(const struct ranking *ranking)
{
	bool is_denied = false;

	candidates_each(candidate, ranking) {
		if (candidate->residency || candidate->problem.code == -EBUSY)
			return false;
		is_denied |= candidate->problem.code == -ENOENT;
	}
	return is_denied;
}

/*
 * Most sandboxes of a burst are new, and each question costs a node requests to the store. So one node is
 * asked first, a different one each time.
 */
static bool is_new_in_burst(const struct survey *survey)
{
	static size_t turn;
	const struct ranking *ranking = survey->ranking;
	AUTO_FREE char *path = str_format("/v1/volumes/%s/residency", survey->wish->sandbox);
	struct question question = { path, ranking->since_ns };

	if (!ranking->burst_since_ns || !*survey->wish->ref)
		return false;
	ask_about_ref(survey);
	for (size_t tries = regions_are_several(ranking) ? 0 : ranking->count; tries > 0; tries--) {
		struct candidate *scout = &ranking->candidates[turn++ % ranking->count];

		if (scout->residency && !says(scout, "store_down")) {
			hosts_ask(survey->ranker->hosts, &scout->host, 1, &question);
			return host_answer(scout->host, &question)->problem.code == -ENOENT;
		}
	}
	return false;
}

/*
 * A node that has lost a volume may not know that yet, so only the answers of the latest epoch count. Of
 * those, the owner's own is preferred. Returns NULL if the volume has no owner.
 */
static const struct candidate *find_witness(const struct ranking *ranking)
{
	const struct candidate *witness = NULL;
	uint64_t latest = 0;

	candidates_each(candidate, ranking) {
		uint64_t epoch = reply_count(candidate->residency, "epoch");
		bool is_owner = says(candidate, "owned_here");

		if (!candidate->residency || candidate->is_behind || says(candidate, "replica") ||
		    epoch < latest || (says(candidate, "store_down") && !is_owner))
			continue;
		if (epoch > latest)
			witness = NULL;
		latest = epoch;
		if (is_owner || (!witness && *reply_text(candidate->residency, "owner")))
			witness = candidate;
	}
	return witness;
}

/* Returns whether the volume has an owner. Then every other node is passed over. */
static bool keep_only_owner(struct ranking *ranking)
{
	const struct candidate *witness = find_witness(ranking);
	const char *owner = witness ? reply_text(witness->residency, "owner") : NULL;
	bool is_found = witness && says(witness, "owned_here");

	candidates_each(candidate, ranking) {
		if (!witness || candidate->problem.code || (is_found && candidate->host == witness->host))
			continue;
		if (is_found)
			err_format(&candidate->problem, -EBUSY, "%s belongs to node %s", ranking->ranked,
				   owner);
		else
			err_format(
				&candidate->problem, -EBUSY,
				"%s belongs to node %s, which is silent or is not among those asked; if it "
				"is gone, run `blkctl recover %s` on another node",
				ranking->ranked, owner, owner);
	}
	return witness != NULL;
}

/* Leaves the candidates with their answers about the name that matters. Returns whether that has an owner. */
static bool ask_about_wish(const struct survey *survey)
{
	const struct wish *wish = survey->wish;
	struct ranking *ranking = survey->ranking;
	bool has_volume = false;

	if (*wish->volume) {
		ask_all(survey, wish->volume, ranking->since_ns);
		if (keep_only_owner(ranking))
			return true;
		has_volume = !is_absent(ranking) || !*wish->ref;
	}
	if (*wish->sandbox && !is_new_in_burst(survey)) {
		ask_all(survey, wish->sandbox, ranking->since_ns);
		if (!is_absent(ranking) || !*wish->ref)
			return false;
	}
	if (has_volume && !*wish->sandbox)
		return false;
	ask_about_ref(survey);
	return false;
}

/* A cordon is against new volumes, so it spares a volume's owner. Returns how many nodes are left. */
static size_t pass_over_unfit(struct ranking *ranking, bool is_owned)
{
	size_t left = 0, healthy = 0;

	candidates_each(candidate, ranking) {
		const char *commit_problem = reply_text(candidate->residency, "commit_problem");

		if (!candidate->problem.code && *commit_problem)
			err_format(&candidate->problem, -EPERM, "%s", commit_problem);
		if (!candidate->problem.code && !is_owned && says(candidate, "cordoned"))
			err_format(&candidate->problem, -EPERM, "it is cordoned");
		left += !candidate->problem.code;
		healthy += !candidate->problem.code && !says(candidate, "store_down");
	}
	candidates_each(candidate, ranking) {
		if (healthy && !candidate->problem.code && says(candidate, "store_down"))
			err_format(&candidate->problem, -EAGAIN, "its store is down");
	}
	return healthy ?: left;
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
	candidate->store = candidate->is_behind ? BEHIND_POINTS : 0;
	candidate->score = candidate->hot + candidate->data + candidate->location + candidate->free_cache +
			   candidate->load + candidate->store;
}

void rank(const struct ranker *ranker, const struct wish *wish, struct ranking *ranking)
{
	AUTO_FREE struct host **hosts = mem_zalloc(ranking->count, sizeof(struct host *));
	struct survey survey = { ranker, wish, ranking, hosts };
	double most_free_bytes = 0;

	/*
	 * A node whose store is down is worth waiting for only if no other will do. Nor is a pod refused on a
	 * burst's old answers, since its REF may have been made just now.
	 */
	if (pass_over_unfit(ranking, ask_about_wish(&survey)) == 0) {
		survey.asks_slow = true;
		ranking->burst_since_ns = 0;
		pass_over_unfit(ranking, ask_about_wish(&survey));
	}
	candidates_each(candidate, ranking) {
		if (!candidate->problem.code)
			most_free_bytes =
				MAX(most_free_bytes, amount(candidate->residency, "free_cache_bytes"));
	}
	candidates_each(candidate, ranking) {
		if (!candidate->problem.code)
			score(candidate, ranker, most_free_bytes);
	}
}

void ranking_free(struct ranking *ranking)
{
	candidates_each(candidate, ranking)
		json_decref(candidate->residency);
	free(ranking->candidates);
}
