/*
 * The image and the manifests as they are shipped, on a real kubelet and containerd. The cluster is set up by
 * the manual's own commands. A daemon outside the cluster, on the same store, checks what the pods wrote.
 * One boot goes through all the steps, since a boot is slow under emulation.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/version.h"
#include "tests/fleet/kube.h"
#include "tests/fleet/kubelet.h"
#include "tests/objstore/servers.h"
#include "tests/package/make.h"
#include "tests/rig/host.h"
#include "tests/rig/node.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define SANDBOX "acme-job"
#define FOLDER "/run/blkd/tenants/acme"

static struct guest *guest;
static struct node *outside;
static struct s3_site site;

/* Runs a kubectl command that waits, and shows the state of the cluster if it gives up. */
static void await(const char *const *args)
{
	struct process *kubectl = process_start(kube_command(list_join(args, LIST("--timeout=15m"))));

	if (process_wait_long(kubectl) == 0)
		return;
	printf("%s%s", KUBECTL_OK("get", "pods,events", "-A"), kubelet_logs(guest, "*"));
	rig_fail("%s", process_log(kubectl));
}

#define AWAIT(...) await(LIST(__VA_ARGS__))

/* A field of the one pod that has the label app=APP, or of the example sandbox's. */
static const char *pod_field(const char *app, const char *path)
{
	const char *label = strcmp(app, SANDBOX) == 0 ? "sandbox" : "app";

	return KUBECTL_OK("get", "pods", "-A", "-l", rig_format("%s=%s", label, app), "-o",
			  rig_format("jsonpath={.items[*].%s}", path));
}

static const char *exec_line(const char *app, const char *line)
{
	const char *id = pod_field(app, "status.containerStatuses[0].containerID");

	assert_contains(id, "containerd://");
	return kubelet_exec_line(id + strlen("containerd://"), line);
}

#define IN_POD(app, line) guest_check(guest, "%s", exec_line(app, line))

/* A pod of the tenant acme, with no capabilities, which sees only that tenant's folder. */
static void start_pod(const char *app, const char *ref, const char *line)
{
	kube_apply(temp_file(rig_format(
		"apiVersion: v1\n"
		"kind: Pod\n"
		"metadata: {name: %s, namespace: acme, labels: {app: %s}, annotations: {blkd/ref: '%s'}}\n"
		"spec:\n"
		"  schedulerName: blkd\n"
		"  restartPolicy: Never\n"
		"  terminationGracePeriodSeconds: 1\n"
		"  volumes: [{name: blkd, hostPath: {path: " FOLDER ", type: Directory}}]\n"
		"  containers:\n"
		"  - name: it\n"
		"    image: localhost/blkd:" BLKD_VERSION "\n"
		"    command: [sh, -ec, '%s']\n"
		"    env: [{name: BLKD_SOCKET, value: " FOLDER "/blkd.sock}]\n"
		"    volumeMounts: [{name: blkd, mountPath: " FOLDER ", readOnly: true}]\n"
		"    securityContext: {capabilities: {drop: [ALL]}, seccompProfile: {type: "
		"RuntimeDefault}}\n",
		app, app, ref, line)));
}

static void expect_success_of(const char *app)
{
	AWAIT("wait", "-n", "acme", "pod", app,
	      "--for=jsonpath={.status.containerStatuses[0].state.terminated.reason}");
	if (strcmp(pod_field(app, "status.containerStatuses[0].state.terminated.exitCode"), "0") != 0)
		rig_fail("the pod %s failed:\n%s", app, kubelet_logs(guest, "*"));
}

static void start_cluster(void)
{
	const char *image = temp_path_of_test("blkd.tar");
	uint16_t api_port;

	run_make(LIST("image", rig_format("IMAGE=%s", image)));
	site = minio_site("region");
	outside = NODE(.store = site.url, .env = site.env);
	api_port = kube_start();
	/* An emulated node on a loaded machine may be silent for minutes. */
	kube_start_controllers(LIST("--node-monitor-grace-period=30m"));
	kube_start_scheduler();
	guest = kubelet_start(
		api_port, site.port,
		LIST(image, image_of_program("localhost/kube-scheduler:local", "kube-scheduler", NULL)));
	AWAIT("wait", "--for=create", "node", KUBELET_NODE);
	AWAIT("wait", "--for=condition=Ready", "node", KUBELET_NODE);
}

static void the_manuals_commands_install_it(void)
{
	const char *const *words = kube_command(NULL).argv;
	const char *dir = temp_dir(), *kubectl = rig_keep(realpath(words[0], NULL));
	const char *commands =
		RUN_OK("sed", "-n", "/^## Installing/,/^## [^I]/ { /^```sh/,/^```/ { /^```/!p } }",
		       "docs/kubernetes.md");
	const char *settings = rig_format("STORE=%s\nAWS_ENDPOINT_URL=" KUBELET_STORE_ENDPOINT "\n"
					  "AWS_REGION=us-east-1\nAWS_ACCESS_KEY_ID=" S3_TEST_KEY_ID "\n"
					  "AWS_SECRET_ACCESS_KEY=" S3_TEST_SECRET "\n",
					  site.url);

	while (*++words)
		kubectl = rig_format("%s '%s'", kubectl, *words);
	temp_write(rig_format("%s/store.env", dir), settings, strlen(settings));
	RUN_OK("cp", "-r", "docs", dir);
	RUN_OK("env", "-C", dir, "sh", "-ec",
	       rig_format("kubectl() { %s --warnings-as-errors \"$@\"; }\n%s", kubectl, commands));
	AWAIT("rollout", "status", "-n", "blkd", "daemonset/blkd");
	AWAIT("rollout", "status", "-n", "blkd", "deployment/blkd-scheduler");
}

static void the_daemon_has_its_limit_and_io_uring(void)
{
	assert_string_equal(IN_POD("blkd", "cat /sys/fs/cgroup/memory.max"), "2147483648");
	assert_contains(IN_POD("blkd", "ls -l /proc/1/fd"), "io_uring");
	assert_contains(IN_POD("blkd", "blkctl status --json"), "\"health\": \"ok\"");
}

static void a_pod_does_verified_io_through_its_tenants_socket(void)
{
	CTL_OK(outside, "create", "base-disk", "--size", "64M");
	RUN_OK("blkbench", node_attach(outside, "base-disk", NULL), "--pattern=write", "--bytes=4M",
	       "--verify");
	CTL_OK(outside, "snapshot", "base-disk@ready", "--wait");
	CTL_OK(outside, "detach", "base-disk");
	kube_apply(temp_file("{apiVersion: v1, kind: Namespace, metadata: {name: acme}}"));
	AWAIT("wait", "--for=create", "-n", "acme", "serviceaccount/default");

	start_pod("load", "base-disk@ready",
		  "blkctl fork base-disk@ready acme-disk; disk=$(blkctl attach acme-disk); "
		  "blkbench $disk --pattern read --bytes 4M --verify; "
		  "blkbench $disk --pattern randrw --offset 32M --span 8M --bytes 8M --verify; "
		  "blkbench $disk --pattern write --offset 4M --bytes 4M --verify; blkctl detach acme-disk");
	expect_success_of("load");
	RUN_OK("blkbench", node_attach(outside, "acme-disk", NULL), "--pattern=read", "--offset=4M",
	       "--bytes=4M", "--verify");
	CTL_OK(outside, "detach", "acme-disk");
}

static void a_pod_is_refused_another_tenants_names(void)
{
	static const char *const lines[] = { "blkctl attach globex-disk", "blkctl rm globex-disk",
					     "blkctl fork globex-disk acme-stolen",
					     "blkctl create globex-new --size 1M",
					     "blkctl rm base-disk@ready" };
	const char *names;

	CTL_OK(outside, "create", "globex-disk", "--size", "1M");
	CTL_OK(outside, "checkpoint", "globex-disk");
	start_pod("shell", "base-disk@ready", "sleep 1000000");
	AWAIT("wait", "--for=condition=Ready", "-n", "acme", "pod/shell");
	for (size_t i = 0; i < ARRAY_LEN(lines); i++) {
		struct output output = guest_run(guest, exec_line("shell", lines[i]));

		assert_int_equal(output.status, 1);
		assert_contains(output.out, "the tenant acme can");
	}
	names = IN_POD("shell", "blkctl list");
	assert_contains(names, "acme-disk");
	assert_null(strstr(names, "globex"));
	assert_string_equal(IN_POD("shell", "ls /run/blkd /run/blkd/tenants"),
			    "/run/blkd:\ntenants\n\n/run/blkd/tenants:\nacme");
	assert_contains(IN_POD("blkd", "blkctl list"), "globex-disk");
}

static void the_extender_keeps_a_pod_from_a_node_that_cannot_serve_it(void)
{
	start_pod("lost", "base-absent@ready", "true");
	AWAIT("wait", "--for=condition=PodScheduled=false", "-n", "acme", "pod/lost");
	assert_contains(pod_field("lost", "status.conditions[0].message"), "base-absent");
	KUBECTL_OK("delete", "-n", "acme", "pod/lost");
}

static int64_t writes_served(void)
{
	json_t *info = json_loads(IN_POD("shell", "blkctl info acme-disk --json"), 0, NULL);
	int64_t writes = json_integer_value(json_object_get(json_object_get(info, "attachment"), "writes"));

	assert_non_null(info);
	json_decref(info);
	return writes;
}

/* On SIGINT, blkbench reads back all that it wrote. */
static void io_goes_on_through_a_rolling_update(void)
{
	const char *former = pod_field("blkd", "metadata.name");

	/* This rate leaves the emulated CPU time for the kubelet. */
	IN_POD("blkd", "blkctl limit acme-disk --iops 10");
	start_pod("steady", "base-disk@ready",
		  "exec blkbench $(blkctl attach acme-disk) --pattern randrw --offset 48M --span 1M "
		  "--depth 4 --verify --reconnect --time 1h --timeout 15m");
	AWAIT("wait", "--for=condition=Ready", "-n", "acme", "pod/steady");
	WAIT_UNTIL(writes_served() > 20);
	assert_string_equal(pod_field("blkd", "status.containerStatuses[0].restartCount"), "0");
	KUBECTL_OK("rollout", "restart", "-n", "blkd", "daemonset/blkd");
	AWAIT("rollout", "status", "-n", "blkd", "daemonset/blkd");
	assert_string_not_equal(pod_field("blkd", "metadata.name"), former);
	WAIT_UNTIL(writes_served() > 20);
	IN_POD("blkd", "blkctl limit acme-disk --iops 0");
	guest_run(guest, exec_line("steady", "kill -INT 1"));
	expect_success_of("steady");
}

static void a_drain_frees_the_nodes_volumes(void)
{
	assert_int_equal(CTL(outside, "attach", "acme-disk").status, 1);
	AWAIT("drain", KUBELET_NODE, "--ignore-daemonsets", "--delete-emptydir-data", "--force");
	IN_POD("blkd", "blkctl drain --wait");
	CTL_OK(outside, "attach", "acme-disk");
	CTL_OK(outside, "verify", "acme-disk");
	KUBECTL_OK("uncordon", KUBELET_NODE);
	assert_null(strstr(kubelet_logs(guest, "blkd"), "seccomp"));
}

static void await_sandbox(void)
{
	WAIT_UNTIL(*pod_field(SANDBOX, "metadata.name"));
	AWAIT("wait", "--for=condition=Ready", "-n", "acme", "pod", "-l", ("sandbox=" SANDBOX));
}

/* A boot would give the guest another boot_id. */
static void the_example_sandbox_outlives_its_pod(void)
{
	const char *ask = "blkvm exec --api-sock /run/blkvm/api.sock -- cat /proc/sys/kernel/random/boot_id";
	const char *boot_id, *former;

	CTL_OK(outside, "import", "base-vm", guest_root_image());
	kube_apply("docs/kubernetes/sandbox.yaml");
	await_sandbox();
	boot_id = IN_POD(SANDBOX, ask);
	assert_int_equal(strlen(boot_id), 36);
	former = pod_field(SANDBOX, "metadata.name");
	AWAIT("delete", "-n", "acme", "pod", former);
	await_sandbox();
	assert_string_not_equal(pod_field(SANDBOX, "metadata.name"), former);
	assert_string_equal(IN_POD(SANDBOX, ask), boot_id);
}

static void the_manifests_run_on_a_real_node(void)
{
	STEP(start_cluster());
	STEP(the_manuals_commands_install_it());
	STEP(the_daemon_has_its_limit_and_io_uring());
	STEP(a_pod_does_verified_io_through_its_tenants_socket());
	STEP(a_pod_is_refused_another_tenants_names());
	STEP(the_extender_keeps_a_pod_from_a_node_that_cannot_serve_it());
	STEP(io_goes_on_through_a_rolling_update());
	STEP(a_drain_frees_the_nodes_volumes());
	STEP(the_example_sandbox_outlives_its_pod());
	guest_kill(guest);
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(the_manifests_run_on_a_real_node) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
