/*
 * A real Kubernetes control plane, on loopback and without a cloud provider. It enforces RBAC and Pod
 * Security. Use it in a rig_test, which ends it; the test is skipped if the programs are not installed.
 */
#pragma once

#include <jansson.h>

#include "tests/rig/process.h"

/* The first address of the cluster's services. Forward its port 443 to the API server for a guest. */
#define KUBE_SERVICE_HOST "10.0.0.1"

/* Starts etcd and the API server, and returns the server's port on 127.0.0.1. */
uint16_t kube_start(void);
/* The path of the API server's certificate. */
const char *kube_certificate(void);
/* For a program in such a guest, in place of kube_start. After it, kube_request and kube_call work. */
void kube_join(const char *certificate);
/* Starts kube-controller-manager. A pod is admitted only once it has made its namespace's service account. */
struct process *kube_start_controllers(const char *const *options);
/* Starts the cluster's own kube-scheduler, which binds the pods of a DaemonSet. */
struct process *kube_start_scheduler(void);
/*
 * Starts kube-scheduler with the shipped command and configuration, and with only the rights of its shipped
 * service account. docs/kubernetes/scheduler.yaml must have been applied.
 */
struct process *kube_start_blkd_scheduler(uint16_t extender_port);
/* The options with which an extender shares that scheduler's service account. NULL before kube_start. */
const char *const *kube_extender_options(void);

/*
 * Returns the path of an administrator's kubeconfig that needs no other file. server_url is where its user
 * reaches the API server, as from inside a guest.
 */
const char *kube_config_for(const char *server_url);

/* The command that runs kubectl as an administrator. */
struct process_spec kube_command(const char *const *args);

#define KUBECTL(...) command_run(kube_command(LIST(__VA_ARGS__)))
#define KUBECTL_OK(...) command_check(kube_command(LIST(__VA_ARGS__)))

/* Applies a file of manifests. A warning, such as one of Pod Security, fails the test. */
void kube_apply(const char *path);

/*
 * One request, which costs far less than a start of kubectl. The body of a PATCH is a strategic merge patch
 * in JSON. Any other is YAML, which includes JSON, or NULL. The status is 0 if the server agreed.
 */
struct output kube_request(const char *method, const char *path, const char *body);
/* As kube_request, but it must succeed. The reply is kept until exit. */
json_t *kube_call(const char *method, const char *path, const char *body);

/* A copy of the text with the first `old` replaced. Fails the test if there is none. */
const char *text_replace(const char *text, const char *old, const char *new);
