/*
 * One loop hears from the API server, and then tends the pods as it last heard of them. So, like a kubelet,
 * it goes on restarting the container of a pod whose deletion it has missed.
 */
#include "tests/fleet/stand_in.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>

#include "base/mem.h"
#include "tests/fleet/container.h"
#include "tests/fleet/kube.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define LEASES "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
#define HEARTBEAT_NS (5 * NS_PER_S)
/* A kubelet restarts a container at once the first time, and then after this long, which doubles. */
#define BACK_OFF_NS (10 * NS_PER_S)

struct pod {
	json_t *object;
	const char *name, *path;
	pid_t pid; /* 0 while no container runs */
	unsigned ends;
	struct process *probe;
	uint64_t start_due_ns, probe_due_ns;
	uint64_t kill_due_ns; /* 0 until it has been told to stop */
	bool is_ready, is_reported, is_gone;
};

static const char *node_name, *node_dir;
static VEC(struct pod) pods;

static const char *time_now(void)
{
	char text[32];

	strftime(text, sizeof(text), "%FT%T", gmtime(&(time_t){ time(NULL) }));
	return rig_format("%s", text);
}

static void register_node(const char *daemon_url)
{
	kube_call("POST", "/api/v1/nodes",
		  rig_format("metadata: {name: %s, annotations: {blkd/url: '%s'},\n"
			     "           labels: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}}\n"
			     "status: {capacity: {cpu: 8, memory: 8Gi, pods: 100}}\n",
			     node_name, daemon_url));
	kube_call("POST", LEASES, rig_format("metadata: {name: %s}", node_name));
}

/* Failures are left to the next turn, here and below. */
static void send_heartbeat(void)
{
	kube_request("PATCH", rig_format(LEASES "/%s", node_name),
		     rig_format("{\"spec\": {\"renewTime\": \"%s.000000Z\"}}", time_now()));
	kube_request("PATCH", rig_format("/api/v1/nodes/%s/status", node_name),
		     rig_format("{\"status\": {\"conditions\": [{\"type\": \"Ready\", \"status\": \"True\", "
				"\"lastHeartbeatTime\": \"%sZ\"}]}}",
				time_now()));
}

static void stop(struct pod *pod, uint64_t grace_s)
{
	if (pod->kill_due_ns)
		return;
	pod->kill_due_ns = rig_now_ns() + grace_s * NS_PER_S;
	if (pod->pid)
		kill(pod->pid, SIGTERM);
}

static struct pod *find_or_add(json_t *object)
{
	const char *name = json_text_at(object, "metadata.name");

	for (size_t i = 0; i < pods.len; i++) {
		if (strcmp(pods.items[i].name, name) == 0)
			return &pods.items[i];
	}
	container_prepare(object, node_dir);
	vec_push(&pods, (struct pod){ json_incref(object), name,
				      rig_format("/api/v1/namespaces/%s/pods/%s",
						 json_text_at(object, "metadata.namespace"), name) });
	return &pods.items[pods.len - 1];
}

static void hear_of_pods(void)
{
	struct output answer = kube_request(
		"GET", rig_format("/api/v1/pods?fieldSelector=spec.nodeName=%s", node_name), NULL);
	json_t *list = answer.status == 0 ? json_loads(answer.out, 0, NULL) : NULL, *object;
	size_t i;

	json_array_foreach(json_object_get(list, "items"), i, object) {
		json_t *grace = json_object_get(json_at(object, "metadata"), "deletionGracePeriodSeconds");
		struct pod *pod = find_or_add(object);

		if (grace)
			stop(pod, json_integer_value(grace));
	}
	json_decref(list);
}

static void report(struct pod *pod)
{
	if (pod->kill_due_ns && !pod->pid)
		pod->is_gone = kube_request("DELETE", rig_format("%s?gracePeriodSeconds=0", pod->path), NULL)
				       .status == 0;
	else if (!pod->is_reported)
		pod->is_reported =
			kube_request("PATCH", rig_format("%s/status", pod->path),
				     rig_format("{\"status\": {\"phase\": \"Running\", \"conditions\": "
						"[{\"type\": \"Ready\", \"status\": \"%s\"}]}}",
						pod->is_ready ? "True" : "False"))
				.status == 0;
}

static void set_ready(struct pod *pod, bool is_ready)
{
	pod->is_reported &= pod->is_ready == is_ready;
	pod->is_ready = is_ready;
}

static void probe(struct pod *pod)
{
	if (pod->probe && !process_is_running(pod->probe)) {
		if (pod->probe->status != 0)
			printf("%s: the probe of %s ended with %d\n%s", time_now(), pod->name,
			       pod->probe->status, process_log(pod->probe));
		fflush(stdout);
		set_ready(pod, pod->pid && pod->probe->status == 0);
		pod->probe = NULL;
		pod->probe_due_ns =
			rig_now_ns() +
			json_integer_at(pod->object, "spec.containers.0.readinessProbe.periodSeconds") *
				NS_PER_S;
	}
	if (pod->pid && !pod->probe && rig_now_ns() >= pod->probe_due_ns)
		pod->probe = container_probe(pod->object, pod->pid);
}

static void note_exit(struct pod *pod, int status)
{
	FILE *exits = fopen(rig_format("%s/%s/exits", node_dir, pod->name), "ae");

	assert_non_null(exits);
	fprintf(exits, "%d\n", WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
	fclose(exits);
	pod->start_due_ns = rig_now_ns() + (pod->ends ? BACK_OFF_NS << MIN(pod->ends - 1, 5) : 0);
	pod->ends++;
	pod->pid = 0;
	set_ready(pod, false);
}

static void tend(struct pod *pod)
{
	int status;

	if (pod->pid && waitpid(pod->pid, &status, WNOHANG) == pod->pid)
		note_exit(pod, status);
	else if (pod->pid && pod->kill_due_ns && rig_now_ns() >= pod->kill_due_ns)
		kill(pod->pid, SIGKILL);
	else if (!pod->pid && !pod->kill_due_ns && rig_now_ns() >= pod->start_due_ns)
		pod->pid = container_start(pod->object, node_dir);
	probe(pod);
}

void stand_in_main(const char *name, const char *dir, const char *daemon_url)
{
	const char *deaf = rig_format("%s/deaf", dir);

	node_name = name;
	node_dir = dir;
	register_node(daemon_url);
	for (uint64_t heartbeat_due_ns = 0;; rig_sleep_ms(1000)) {
		bool hears = !path_exists(deaf);

		if (hears && rig_now_ns() >= heartbeat_due_ns) {
			send_heartbeat();
			heartbeat_due_ns = rig_now_ns() + HEARTBEAT_NS;
		}
		if (hears)
			hear_of_pods();
		for (struct pod *pod = pods.items; pod < pods.items + pods.len; pod++) {
			tend(pod);
			if (hears && !pod->is_gone)
				report(pod);
		}
	}
}
