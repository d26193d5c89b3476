/* How a program in a Kubernetes pod reaches its cluster's API server. */
#pragma once

#include "base/err.h"

/* The folder with the pod's service account: its `token`, `namespace` and `ca.crt`. */
#define IN_CLUSTER_ACCOUNT_DIR "/var/run/secrets/kubernetes.io/serviceaccount"

/* Makes the server's URL from the variables that Kubernetes gives each pod. The caller frees it. */
int in_cluster_url(char **out, struct err *err);
