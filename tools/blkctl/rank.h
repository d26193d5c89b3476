/*
 * Asks nodes, all at once, how much of a REF they have cached, and scores them. Threads may share a ranker.
 */
#pragma once

#include "tools/blkctl/cli.h"

#define SCORE_MAX 100.0

struct ranker {
	char *authorization;
	const char *ca_path, *zone, *region; /* each may be NULL */
	uint64_t timeout_ns;
};

struct candidate {
	const char *url;    /* has passed node_url_check; if NULL, `problem` says why */
	json_t *residency;  /* the node's answer; NULL if there was none, or the node cannot commit */
	struct err problem; /* -ENOENT if the node answered, but does not know the REF */
	double hot, data, location, free_cache, load, score;
};

/* Sets a ranker up from the options that `place` and `extender` share. A ranker is never freed. */
int ranker_init(struct ranker *ranker, struct cli *cli);
/* Fills in the candidates' answers and scores. Blocks for at most the ranker's timeout. */
void rank(const struct ranker *ranker, const struct ref_name *ref, struct candidate *candidates,
	  size_t count);
/* Frees the array too. */
void candidates_free(struct candidate *candidates, size_t count);
