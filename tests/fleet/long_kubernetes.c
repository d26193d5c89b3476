/*
 * The shipped scheduler, and `blkvm resume --pod`, under a real control plane and their shipped rights. Nodes
 * and pods are only API objects, so neither a kubelet nor KVM is needed.
 */
#include <string.h>

#include "tests/fleet/kube.h"
#include "tests/fleet/scene.h"
#include "tests/rig/host.h"
#include "tests/rig/temp.h"

#define PODS "/api/v1/namespaces/blkd/pods"
#define DISK_BYTES (8 * MIB)
enum {
	NODES = 3
};

static void create_pod(const char *pod, const char *ref)
{
	kube_call("POST", PODS,
		  rig_format("metadata: {name: %s, annotations: {blkd/ref: '%s'}}\n"
			     "spec: {schedulerName: blkd, containers: [{name: vm, image: vm}]}\n",
			     pod, ref));
}

static json_t *await_in_pod(struct process *scheduler, const char *pod, const char *part)
{
	const char *path = rig_format(PODS "/%s", pod);

	WAIT_UNTIL((process_check(scheduler), rig_sleep_ms(200),
		    strstr(kube_request("GET", path, NULL).out, part)));
	return kube_call("GET", path, NULL);
}

/* Returns the node that the pod was bound to. */
static const char *schedule(struct process *scheduler, const char *pod, const char *ref)
{
	create_pod(pod, ref);
	return json_text_at(await_in_pod(scheduler, pod, "\"nodeName\""), "spec.nodeName");
}

/* Nothing changes in the cluster meanwhile. */
static void a_refused_pod_is_tried_again(struct process *scheduler, struct node *node)
{
	create_pod("early", "base@later");
	await_in_pod(scheduler, "early", "\"PodScheduled\"");
	CTL_OK(node, "snapshot", "base@later", "--wait");
	await_in_pod(scheduler, "early", "\"nodeName\"");
}

static void an_annotated_pod_is_bound_to_the_warm_node(void)
{
	struct process *scheduler;
	struct member *nodes;

	kube_start();
	nodes = members_start(NODES, (struct node_spec){ 0 }, false);
	kube_apply("docs/kubernetes/namespace.yaml");
	KUBECTL_OK("create", "serviceaccount", "default", "-n", "blkd");
	kube_apply("docs/kubernetes/scheduler.yaml");
	for (size_t i = 0; i < NODES; i++)
		kube_call("POST", "/api/v1/nodes",
			  rig_format("metadata: {name: %s, annotations: {blkd/url: '%s'}}\n"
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
	a_refused_pod_is_tried_again(scheduler, nodes[0].node);
	assert_null(strstr(process_log(scheduler), "forbidden"));
}

/* Runs a command with the folder $0 where a pod has the files of its service account. */
#define WITH_ACCOUNT                                                          \
	"mount -t tmpfs tmpfs /var/run/; to=/var/run/secrets/kubernetes.io; " \
	"mkdir -p $to; cp -r \"$0\" $to/serviceaccount; exec \"$@\""

struct pod {
	const char *uid, *account_dir;
	uint16_t api_port;
	struct node *node;
};

static void put(const struct pod *pod, const char *name, const char *text)
{
	temp_write(rig_format("%s/%s", pod->account_dir, name), text, strlen(text));
}

/* The user is looked up just after the pod, and does not exist. So no start gets as far as KVM. */
static void expect_start(struct pod pod, int status, const char *message)
{
	struct output output = command_run((struct process_spec){
		.argv = LIST("unshare", "--map-root-user", "--mount", "sh", "-ec", (WITH_ACCOUNT),
			     pod.account_dir, program_need("blkvm"), "resume", "job", "--from=disk",
			     "--run-as=absent", "--socket", pod.node->socket, "--pod",
			     rig_format("it:%s", pod.uid)),
		.env = LIST("KUBERNETES_SERVICE_HOST=127.0.0.1",
			    rig_format("KUBERNETES_SERVICE_PORT=%u", pod.api_port)) });

	assert_contains(output.err, message);
	assert_int_equal(output.status, status);
}

static void only_a_pod_that_is_still_wanted_starts_its_sandbox(void)
{
	const char *path = "/api/v1/namespaces/acme/pods/it";
	struct pod pod = { .account_dir = temp_dir(), .api_port = kube_start(), .node = NODE() }, other;

	if (RUN("unshare", "--map-root-user", "--mount", "true").status != 0)
		rig_skip("this user may not make a mount namespace");
	CTL_OK(pod.node, "create", "disk", "--size", "1M");
	kube_apply("docs/kubernetes/sandbox.yaml");
	pod.uid = json_text_at(kube_call("POST", "/api/v1/namespaces/acme/pods",
					 "metadata: {name: it}\n"
					 "spec: {nodeName: a, serviceAccountName: sandbox, containers: "
					 "[{name: vm, image: vm}]}"),
			       "metadata.uid");
	expect_start(pod, 1, "serviceaccount/token");
	put(&pod, "token", KUBECTL_OK("create", "token", "sandbox", "-n", "acme"));
	put(&pod, "namespace", "acme");
	put(&pod, "ca.crt", temp_read(kube_certificate(), NULL));
	expect_start(pod, 1, "there is no user absent");

	other = pod;
	other.uid = "of-an-earlier-pod";
	expect_start(other, 3, "the pod it has been deleted");
	other = pod;
	other.api_port = port_free();
	expect_start(other, 1, "whether the pod it is still wanted");

	kube_call("PATCH", rig_format("%s/status", path), "{\"status\": {\"phase\": \"Running\"}}");
	kube_call("DELETE", path, NULL);
	assert_contains(kube_request("GET", path, NULL).out, "deletionTimestamp");
	expect_start(pod, 3, "the pod it has been deleted");
	kube_call("DELETE", rig_format("%s?gracePeriodSeconds=0", path), NULL);
	expect_start(pod, 3, "the pod it has been deleted");

	put(&pod, "namespace", "default");
	expect_start(pod, 1, "cannot get resource \"pods\"");
	put(&pod, "token", "expired");
	expect_start(pod, 1, "refuses the pod's token");
	RUN_OK("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=other", "-keyout",
	       temp_path("key.pem"), "-out", rig_format("%s/ca.crt", pod.account_dir));
	expect_start(pod, 1, "certificate");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(an_annotated_pod_is_bound_to_the_warm_node),
		rig_test(only_a_pod_that_is_still_wanted_starts_its_sandbox),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
