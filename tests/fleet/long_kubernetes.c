/*
 * The shipped scheduler under a real control plane. The nodes are API objects: no kubelet is needed to see
 * where a pod is bound.
 */
#include <string.h>

#include "tests/fleet/kube.h"
#include "tests/fleet/scene.h"

#define DISK_BYTES (8 * MIB)
enum {
	NODES = 3
};

static void create(const char *path, const char *body)
{
	json_decref(kube_call("POST", path, body));
}

/* Returns the node that the pod was bound to. */
static const char *schedule(struct process *scheduler, const char *pod, const char *ref)
{
	const char *path = "/api/v1/namespaces/blkd/pods";

	create(path, rig_format("metadata: {name: %s, annotations: {blkd/ref: '%s'}}\n"
				"spec: {schedulerName: blkd, containers: [{name: vm, image: vm}]}\n",
				pod, ref));
	path = rig_format("%s/%s", path, pod);
	WAIT_UNTIL((process_check(scheduler), rig_sleep_ms(200),
		    strstr(kube_request("GET", path, NULL).out, "\"nodeName\"")));
	return KUBECTL_OK("get", "pod", pod, "-n", "blkd", "-o", "jsonpath={.spec.nodeName}");
}

static void an_annotated_pod_is_bound_to_the_warm_node(void)
{
	struct process *scheduler;
	struct member *nodes;

	kube_start();
	nodes = members_start(NODES, (struct node_spec){ 0 }, false);
	KUBECTL_OK("create", "namespace", "blkd");
	KUBECTL_OK("create", "serviceaccount", "default", "-n", "blkd");
	kube_apply("docs/kubernetes/daemonset.yaml");
	kube_apply("docs/kubernetes/scheduler.yaml");
	for (size_t i = 0; i < NODES; i++)
		create("/api/v1/nodes", rig_format("metadata: {name: %s, annotations: {blkd/url: '%s'}}\n"
						   "status: {capacity: {cpu: 8, memory: 8Gi, pods: 100}}\n",
						   nodes[i].node->spec.name, nodes[i].url));
	KUBECTL_OK("taint", "nodes", "--all", "node.kubernetes.io/not-ready-");
	scene_import(nodes[0].node, "base", DISK_BYTES);
	scene_boot(nodes[0].node, "base", scene_scatter(100, BLOCKS_IN(DISK_BYTES), 1), 100);
	CTL_OK(nodes[0].node, "snapshot", "base@ready", "--wait");
	CTL_OK(nodes[0].node, "evict", "base@ready");
	scheduler = kube_start_blkd_scheduler(extender_start(NULL));

	/* Without the extender, the scheduler would spread each three pods over the nodes. */
	for (size_t warm = NODES; warm-- > 0;) {
		CTL_OK(nodes[warm].node, "warm", "base@ready");
		for (size_t pod = 0; pod < 3; pod++)
			assert_string_equal(
				schedule(scheduler, rig_format("pod-%zu-%zu", warm, pod), "base@ready"),
				nodes[warm].node->spec.name);
		CTL_OK(nodes[warm].node, "evict", "base@ready");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(an_annotated_pod_is_bound_to_the_warm_node) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
