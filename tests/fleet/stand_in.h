/*
 * A stand-in for the kubelet, for tests that need several nodes and their failures. It is a process of its
 * own, so it can be frozen or killed with its node. It registers the node, renews its lease, and runs the
 * first container of each pod that is bound there, from the pod's spec. It needs root, so use it only in a
 * guest.
 *
 * It keeps all in one folder, in which a test may look and may set switches:
 *
 *     run/           what the node has as /run, for hostPath volumes
 *     POD/VOLUME/    the pod's other volumes
 *     POD/log        what all of its containers have printed
 *     POD/pid        of its latest container
 *     POD/exits      the exit status of each container that has ended, one on a line
 *     deaf           while this exists, the stand-in does not talk to the API server
 *     unplugged      a container that starts while this exists has no network
 */
#pragma once

#include "tests/rig/process.h"

/* Runs until it is killed. Call kube_join first. The URL is that of the node's daemon, for the extender. */
_Noreturn void stand_in_main(const char *node_name, const char *dir, const char *daemon_url);
