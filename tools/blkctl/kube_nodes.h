/*
 * Looks nodes up in Kubernetes' API server, for a scheduler that sends only their names. One thread at a time
 * may use it.
 */
#pragma once

#include "tools/blkctl/cli.h"

#define URL_ANNOTATION "blkd/url"

struct kube_nodes;

/* account_dir has a service account's `token` and `ca.crt`. The result is never freed. */
int kube_nodes_new(const char *api_url, const char *account_dir, struct kube_nodes **out, struct err *err);
/*
 * Returns the Node with only its addresses and URL_ANNOTATION, valid until the next call; or NULL. It blocks
 * for a name that it does not know yet. The name must need no escaping in a path.
 */
const json_t *kube_nodes_get(struct kube_nodes *nodes, const char *name, struct err *err);
/* Reads one node again if that is due, and forgets those that are no longer asked about. It may block. */
void kube_nodes_tend(struct kube_nodes *nodes);
