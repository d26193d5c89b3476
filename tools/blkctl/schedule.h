/* The two calls of a Kubernetes scheduler extender, from JSON to JSON. One thread at a time makes them. */
#pragma once

#include "tools/blkctl/kube_nodes.h"
#include "tools/blkctl/rank.h"

/* What a filter leaves for the prioritize of the same pod. */
struct last_pod {
	char uid[64], ranked[REF_SIZE];
	struct wish wish;
	uint64_t since_ns;
};

struct scheduler {
	struct ranker ranker;
	const char *url_pattern;       /* with {name} or {ip}; NULL if each node has an annotation */
	struct kube_nodes *kube_nodes; /* or NULL */

	/* The rest is private, and starts zeroed. */
	struct last_pod last;
	uint64_t answered_ns, pods_in_row;
};

/*
 * Each returns a new JSON reference, or NULL if args is not a request of Kubernetes' scheduler.
 *
 * The scheduler tries a rejected pod again when the cluster changes, or after five minutes; but after an
 * error, within ten seconds. With `retries`, a pod that no node can take therefore gets an error. That needs
 * `ignorable: false`, or the scheduler would bind the pod to any node.
 */
json_t *schedule_filter(struct scheduler *scheduler, const json_t *args, bool retries);
json_t *schedule_prioritize(struct scheduler *scheduler, const json_t *args);
/* Does the work that no call waits for. Call it many times a second. */
void schedule_tend(struct scheduler *scheduler);

/* Returns the pattern with {name} and {ip} filled in. The caller frees it. */
char *schedule_url(const char *pattern, const char *name, const char *ip);
