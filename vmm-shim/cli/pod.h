/* The Kubernetes pod in which blkvm runs, and what the cluster's API server says of it. */
#pragma once

#include "base/err.h"

struct pod {
	char name[254], uid[64];
	/* A hash of the uid. Each start in this pod begins its id as a series' writer with it. */
	char tag[17];
};

/* The text is NAME:UID. */
int pod_parse(const char *text, struct pod *out, struct err *err);
/*
 * Asks the API server, with the pod's service account. Fails with -EIDRM if the pod is deleted or has been
 * given up, which is when a ReplicaSet replaces it. Call it before any thread starts.
 */
int pod_check(const struct pod *pod, struct err *err);
