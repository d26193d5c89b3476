/*
 * A real etcd, kube-apiserver and kube-scheduler, on loopback and without a cloud provider, under the
 * configuration that is shipped. The nodes are API objects: no kubelet is needed to see where a pod is bound.
 */
#include <string.h>

#include "tests/fleet/scene.h"
#include "tests/rig/host.h"
#include "tests/rig/temp.h"

#define ADMIN_TOKEN "kubernetes-admin-token"
#define DISK_BYTES (8 * MIB)
enum {
	NODES = 3
};

static const char *api_url, *cert;

/* The body is sent as YAML, which includes JSON. */
static struct output kube(const char *path, const char *body)
{
	const char *const *argv = LIST("curl", "-sS", "--fail-with-body", "--noproxy", "*", "--cacert", cert,
				       "-H", rig_format("Authorization: Bearer %s", ADMIN_TOKEN), "-H",
				       "Content-Type: application/yaml", rig_format("%s%s", api_url, path));

	return command_run(
		(struct process_spec){ .argv = list_join(argv, body ? LIST("--data-binary", body) : NULL) });
}

static void create(const char *path, const char *body)
{
	struct output output = kube(path, body);

	if (output.status != 0)
		rig_fail("cannot create in %s: %s%s", path, output.out, output.err);
}

static const char *file_of(const char *name, const char *text)
{
	const char *path = temp_path(name);

	temp_write(path, text, strlen(text));
	return path;
}

static const char *start_etcd(void)
{
	const char *clients = rig_format("http://127.0.0.1:%u", port_free());
	const char *peers = rig_format("http://127.0.0.1:%u", port_free());

	process_start((struct process_spec){
		.argv = LIST("etcd", "--data-dir", temp_path("etcd"), "--log-level=error",
			     "--listen-client-urls", clients, "--advertise-client-urls", clients,
			     "--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers,
			     "--initial-cluster", rig_format("default=%s", peers)) });
	return clients;
}

static void start_api_server(void)
{
	const char *key = temp_path("key.pem"), *etcd = start_etcd();
	uint16_t port = port_free();
	struct process *server;

	cert = temp_path("cert.pem");
	api_url = rig_format("https://127.0.0.1:%u", port);
	RUN_OK("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=kube", "-addext",
	       "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert);
	server = process_start((struct process_spec){
		.argv = LIST("kube-apiserver", "--etcd-servers", etcd, "--bind-address=127.0.0.1",
			     "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
			     "--secure-port", rig_format("%u", port), "--cert-dir", temp_dir(),
			     "--tls-cert-file", cert, "--tls-private-key-file", key,
			     "--service-account-key-file", cert, "--service-account-signing-key-file", key,
			     "--service-account-issuer", api_url, "--service-cluster-ip-range=10.0.0.0/24",
			     "--token-auth-file",
			     file_of("tokens.csv", ADMIN_TOKEN ",admin,1,system:masters\n"),
			     "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition") });
	WAIT_UNTIL((process_check(server), rig_sleep_ms(500), kube("/readyz", NULL).status == 0));
}

static const char *replace(const char *text, const char *old, const char *new)
{
	const char *at = strstr(text, old);

	assert_non_null(at);
	return rig_format("%.*s%s%s", (int)(at - text), text, new, at + strlen(old));
}

static struct process *start_scheduler(uint16_t extender_port)
{
	const char *access = file_of(
		"kubeconfig",
		rig_format("{apiVersion: v1, kind: Config, current-context: it,\n"
			   " clusters: [{name: it, cluster: {server: '%s', certificate-authority: '%s'}}],\n"
			   " users: [{name: it, user: {token: " ADMIN_TOKEN "}}],\n"
			   " contexts: [{name: it, context: {cluster: it, user: it}}]}\n",
			   api_url, cert));
	const char *config = temp_read("docs/kubernetes/scheduler-config.yaml", NULL);

	config = replace(config, "kubeconfig: \"\"", rig_format("kubeconfig: \"%s\"", access));
	config = replace(config, ":7071", rig_format(":%u", extender_port));
	return process_start(
		(struct process_spec){ .argv = LIST("kube-scheduler", "--secure-port=0", "--config",
						    file_of("config.yaml", config)) });
}

/* Returns the node that the pod was bound to. */
static const char *schedule(struct process *scheduler, const char *pod, const char *ref)
{
	const char *path = "/api/v1/namespaces/blkd/pods", *name;
	json_t *stored;

	create(path, rig_format("metadata: {name: %s, annotations: {blkd/ref: '%s'}}\n"
				"spec: {schedulerName: blkd, containers: [{name: vm, image: vm}]}\n",
				pod, ref));
	path = rig_format("%s/%s", path, pod);
	WAIT_UNTIL(
		(process_check(scheduler), rig_sleep_ms(200), strstr(kube(path, NULL).out, "\"nodeName\"")));
	stored = json_loads(kube(path, NULL).out, 0, NULL);
	name = rig_format("%s", json_text_at(stored, "spec.nodeName"));
	json_decref(stored);
	return name;
}

static void assert_manifests_are_valid(const char *path)
{
	static const char *const homes[][2] = {
		{ "\nkind: DaemonSet", "/apis/apps/v1/namespaces/blkd/daemonsets" },
		{ "\nkind: Deployment", "/apis/apps/v1/namespaces/blkd/deployments" },
		{ "\nkind: ServiceAccount", "/api/v1/namespaces/blkd/serviceaccounts" },
		{ "\nkind: ClusterRoleBinding", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings" },
	};

	for (char *document = temp_read(path, NULL), *next; document; document = next) {
		size_t kind = 0;

		if ((next = strstr(document, "\n---\n"))) {
			*next = '\0';
			next += strlen("\n---\n");
		}
		while (kind + 1 < ARRAY_LEN(homes) && !strstr(document, homes[kind][0]))
			kind++;
		create(rig_format("%s?dryRun=All&fieldValidation=Strict", homes[kind][1]), document);
	}
}

static void an_annotated_pod_is_bound_to_the_warm_node(void)
{
	struct process *scheduler;
	struct member *nodes;

	program_need("etcd");
	program_need("kube-apiserver");
	program_need("kube-scheduler");
	nodes = members_start(NODES, (struct node_spec){ 0 }, false);
	start_api_server();
	create("/api/v1/namespaces", "metadata: {name: blkd}");
	assert_manifests_are_valid("docs/kubernetes/daemonset.yaml");
	assert_manifests_are_valid("docs/kubernetes/scheduler.yaml");
	for (size_t i = 0; i < NODES; i++)
		create("/api/v1/nodes", rig_format("metadata: {name: %s, annotations: {blkd/url: '%s'}}\n"
						   "status: {capacity: {cpu: 8, memory: 8Gi, pods: 100}}\n",
						   nodes[i].node->spec.name, nodes[i].url));
	scene_import(nodes[0].node, "base", DISK_BYTES);
	scene_boot(nodes[0].node, "base", scene_scatter(100, BLOCKS_IN(DISK_BYTES), 1), 100);
	CTL_OK(nodes[0].node, "snapshot", "base@ready", "--wait");
	CTL_OK(nodes[0].node, "evict", "base@ready");
	scheduler = start_scheduler(extender_start(NULL));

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
