/* Asks nodes, all at once, what they have of a REF, and scores those that can take it. */
#pragma once

#include "tools/blkctl/hosts.h"

#define SCORE_MAX 100.0

struct ranker {
	struct hosts *hosts;
	const char *zone, *region; /* each may be NULL */
};

/* What a pod or a user wants to start. Any of the names may be empty, but not all. */
struct wish {
	char ref[REF_SIZE];
	char sandbox[NAME_SIZE]; /* ranked in place of the REF, once it has a snapshot */
	char volume[NAME_SIZE];	 /* will be attached for writing, so that only its owner will do */
};

struct candidate {
	struct host *host;  /* NULL if the node has no URL; `problem` then says why */
	json_t *residency;  /* the node's answer, or NULL */
	struct err problem; /* why the node is passed over; code 0 if it is not */
	bool is_behind;	    /* another store has a later state of the REF */
	bool is_in_doubt;   /* it is behind, or has a replica whose original did not answer */
	char currency[512]; /* how its store compares with the others, in words; may be empty */
	double hot, data, location, free_cache, load, store, score;
};

struct ranking {
	struct candidate *candidates;
	size_t count;
	uint64_t since_ns; /* answers that were asked for earlier are too old */
	/* If not 0, this takes the place of since_ns for wish.ref, which many pods are asking about. */
	uint64_t burst_since_ns;

	char ranked[REF_SIZE]; /* which of the wish's names the scores are about */
};

/* Sets a ranker up from the options that `place` and `extender` share. A ranker is never freed. */
int ranker_init(struct ranker *ranker, struct cli *cli);
/* Fills in the candidates, each of which has a host or a problem. It blocks while nodes are asked. */
void rank(const struct ranker *ranker, const struct wish *wish, struct ranking *ranking);
void ranking_free(struct ranking *ranking);
