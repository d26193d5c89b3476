/*
 * A container as the stand-in for the kubelet runs it: the first process of a PID namespace, with its
 * command, variables and mounts from the pod's spec. This machine's files and this build's programs are its
 * image.
 */
#pragma once

#include <jansson.h>

#include "tests/rig/process.h"

/* Makes the pod's folder and volumes, for which it asks the API server. stand_in.h describes node_dir. */
void container_prepare(json_t *pod, const char *node_dir);
/* Returns the pid of a child process. */
pid_t container_start(json_t *pod, const char *node_dir);
/* Starts the command of the readiness probe in the container. */
struct process *container_probe(json_t *pod, pid_t pid);
