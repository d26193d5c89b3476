/* The two calls of a Kubernetes scheduler extender, from JSON to JSON. Threads may share a scheduler. */
#pragma once

#include "tools/blkctl/rank.h"

#define REF_ANNOTATION "blkd/ref"
#define SANDBOX_ANNOTATION "blkd/sandbox"
#define URL_ANNOTATION "blkd/url"

struct scheduler {
	struct ranker ranker;
	const char *url_pattern; /* with {name} or {ip}; NULL if each node has an annotation */
};

/* Each returns a new JSON reference, or NULL if args is not a request of Kubernetes' scheduler. */
json_t *schedule_filter(const struct scheduler *scheduler, const json_t *args);
json_t *schedule_prioritize(const struct scheduler *scheduler, const json_t *args);

/* Returns the pattern with {name} and {ip} filled in. The caller frees it. */
char *schedule_url(const char *pattern, const char *name, const char *ip);
