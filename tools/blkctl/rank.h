/* Asks nodes how much of a REF they hold, all at once, and scores them. Threads may share a ranker. */
#pragma once

#include "tools/blkctl/cli.h"

#define SCORE_MAX 100.0

struct ranker {
	char *authorization;
	const char *ca_path, *zone, *region; /* each may be NULL */
	uint64_t timeout_ns;
};

struct candidate {
	const char *url;    /* it has passed node_url_check; NULL if `problem` says why there is none */
	json_t *residency;  /* NULL if it gave none, or cannot commit */
	struct err problem; /* -ENOENT if it answered, but does not know the REF */
	double hot, data, location, free_cache, load, score;
};

/* From the options that `place` and `extender` share. It lasts until exit. */
int ranker_init(struct ranker *ranker, struct cli *cli);
/* Blocks for at most the ranker's patience. */
void rank(const struct ranker *ranker, const struct ref_name *ref, struct candidate *candidates,
	  size_t count);
/* Frees the array too. */
void candidates_free(struct candidate *candidates, size_t count);
