/*
 * The shipped sandbox survives its nodes with no operator. The control plane, the extender and MinIO run on
 * this machine. The program then runs again in a guest that has KVM and can reach only the API server and
 * MinIO. There each node is a cgroup with a daemon, a stand-in for the kubelet and its pods. The sandbox
 * counts in memory and on disk, so a start from the wrong instant shows.
 */
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/mem.h"
#include "tests/api/http.h"
#include "tests/fleet/kube.h"
#include "tests/fleet/scene.h"
#include "tests/fleet/stand_in.h"
#include "tests/guest/guest.h"
#include "tests/objstore/servers.h"
#include "tests/rig/host.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/jailed.h"
#include "tests/vmm-shim/saving.h"

#define SANDBOX "acme-job"
#define TEMPLATE "base-vm"
#define PODS "/api/v1/namespaces/acme/pods"
#define SAVED_AS "saved the sandbox as " SANDBOX "@"
#define GUEST_HOST "10.0.0.15"
#define STORE_ADDRESS "10.0.0.4:9000"

enum {
	NODES = 3,
	WARM = 1,
	SETTLE_MS = 3000 /* for a request that is on its way to land */
};

/* What the program is told in the guest. */
static const char *self, *kube_cert, *daemon_cert, *daemon_key, *store_url;
static char **daemon_ports;

static struct machine {
	const char *name, *dir, *cgroup;
	struct node *daemon;
	bool is_down;
} machines[NODES];

struct pod {
	const char *name;
	struct machine *machine;
};

/* The mark is a number in the guest's memory, which only the test raises. */
struct progress {
	unsigned mark, count;
};

static const char *path_in(const char *dir, const char *name)
{
	return rig_format("%s/%s", dir, name);
}

static void control(const struct machine *machine, const char *name, const char *value)
{
	temp_write(path_in(machine->cgroup, name), value, strlen(value));
}

static void enter(void *arg)
{
	const struct machine *machine = arg;

	control(machine, "cgroup.procs", "0");
	if (unshare(CLONE_NEWNS) < 0 || mount(path_in(machine->dir, "run"), "/run", NULL, MS_BIND, NULL) < 0)
		abort();
}

static void freeze(struct machine *machine)
{
	control(machine, "cgroup.freeze", "1");
	WAIT_UNTIL(strstr(temp_read(path_in(machine->cgroup, "cgroup.events"), NULL), "frozen 1"));
	machine->is_down = true;
}

static void thaw(struct machine *machine)
{
	control(machine, "cgroup.freeze", "0");
	machine->is_down = false;
}

static void start_daemon(struct machine *machine, const char *port)
{
	machine->daemon =
		NODE(.name = machine->name, .store = store_url, .cache_size = "256M",
		     .prepare = { enter, machine },
		     .env = LIST("AWS_ENDPOINT_URL=http://" STORE_ADDRESS, "AWS_REGION=us-east-1",
				 "AWS_ACCESS_KEY_ID=" S3_TEST_KEY_ID,
				 "AWS_SECRET_ACCESS_KEY=" S3_TEST_SECRET),
		     .options =
			     LIST("--config=docs/kubernetes/blkd.ini", "--listen",
				  rig_format(GUEST_HOST ":%s", port), "--token-file", token_file(FLEET_TOKEN),
				  "--read-token-file", token_file(FLEET_READ_TOKEN), "--peer-token-file",
				  token_file(FLEET_READ_TOKEN), "--tls-cert", daemon_cert, "--tls-key",
				  daemon_key, "--tls-ca", daemon_cert, "--tls-name=blkd"));
}

static void start_machines(void)
{
	for (size_t i = 0; i < NODES; i++) {
		struct machine *machine = &machines[i];
		const char *url = rig_format("https://127.0.0.1:%s", daemon_ports[i]);

		machine->name = rig_format("node-%zu", i);
		machine->dir = temp_dir();
		machine->cgroup = path_in("/sys/fs/cgroup", machine->name);
		assert_return_code(mkdir(machine->cgroup, 0755), errno);
		assert_return_code(mkdir(path_in(machine->dir, "run"), 0755), errno);
		start_daemon(machine, daemon_ports[i]);
		process_start((struct process_spec){
			.argv = LIST(self, "kubelet", kube_cert, machine->name, machine->dir, url),
			.prepare = { enter, machine } });
	}
}

static struct node *any_daemon(void)
{
	struct machine *machine = machines;

	while (machine->is_down)
		machine++;
	return machine->daemon;
}

static json_t *series(void)
{
	return EXPECT(any_daemon(), 200, "GET", "/v1/sandboxes/" SANDBOX "/writer");
}

static int64_t latest_number(void)
{
	return json_integer_at(series(), "number");
}

static bool is_busy(void)
{
	return json_is_true(json_at(series(), "busy"));
}

static void make_template(void)
{
	struct node *maker = machines[0].daemon;
	struct sandbox box;

	CTL_OK(maker, "import", "base-root", sandbox_root_image(NULL));
	CTL_OK(maker, "create", "base-counts", "--size", "1G");
	box = sandbox_run((struct process_spec){ 0 },
			  LIST("--memory", "128M", "--socket", maker->socket, "--volume", "base-root",
			       "--volume", "base-counts"));
	sandbox_await_boot(&box);
	counter_start(&box);
	sandbox_check(&box, "echo 0 >/dev/shm/mark");
	SNAPSHOT(&box, TEMPLATE, "--wait");
	sandbox_halt(&box);
	CTL_OK(maker, "rm", "base-root", "base-counts");
	CTL_OK(machines[WARM].daemon, "warm", TEMPLATE);
	CTL_OK(maker, "evict", TEMPLATE);
}

static const char *pod_file(const struct pod *pod, const char *name)
{
	return temp_read(rig_format("%s/%s/%s", pod->machine->dir, pod->name, name), NULL);
}

static bool is_ready(json_t *object)
{
	json_t *condition;
	size_t i;

	json_array_foreach(json_object_get(json_at(object, "status"), "conditions"), i, condition) {
		if (strcmp(json_text_at(condition, "type"), "Ready") == 0)
			return strcmp(json_text_at(condition, "status"), "True") == 0;
	}
	return false;
}

/* Finds the pod that is bound and not being deleted, unless that is `former`. Returns whether it is ready. */
static bool find_pod(const struct pod *former, struct pod *out)
{
	json_t *object;
	size_t i;

	rig_sleep_ms(1000);
	json_array_foreach(json_at(kube_call("GET", PODS, NULL), "items"), i, object) {
		const char *name = json_text_at(object, "metadata.name");
		const char *node = json_string_value(json_object_get(json_at(object, "spec"), "nodeName"));

		if (!node || json_object_get(json_at(object, "metadata"), "deletionTimestamp") ||
		    (former && strcmp(name, former->name) == 0))
			continue;
		*out = (struct pod){ name, &machines[strtoul(node + strlen("node-"), NULL, 10)] };
		return is_ready(object);
	}
	return false;
}

static bool has_exited(const struct pod *pod)
{
	return path_exists(rig_format("%s/%s/exits", pod->machine->dir, pod->name)) &&
	       *pod_file(pod, "exits");
}

static struct pod await_pod_after(const struct pod *former)
{
	uint64_t start_ns = rig_now_ns(), bound_ns;
	struct pod pod = { 0 };

	WAIT_UNTIL((find_pod(former, &pod), pod.name));
	bound_ns = rig_now_ns();
	WAIT_UNTIL(find_pod(former, &pod) || has_exited(&pod));
	assert_string_equal(pod_file(&pod, "exits"), "");
	printf("    %s was bound to %s after %ju s, and ready %ju s later\n", pod.name, pod.machine->name,
	       (uintmax_t)((bound_ns - start_ns) / NS_PER_S),
	       (uintmax_t)((rig_now_ns() - bound_ns) / NS_PER_S));
	assert_true(!former || pod.machine != former->machine);
	return pod;
}

static void await_removal(const struct pod *pod)
{
	WAIT_UNTIL((rig_sleep_ms(1000),
		    strstr(kube_request("GET", path_in(PODS, pod->name), NULL).out, "\"NotFound\"")));
}

/* The test's commands reach the guest as the probe's do, from inside the container. */
static struct sandbox reach(const struct pod *pod)
{
	assert_return_code(mount(rig_format("%s/%s/api", pod->machine->dir, pod->name), "/run/blkvm", NULL,
				 MS_BIND, NULL),
			   errno);
	return (struct sandbox){ "/run/blkvm/api.sock" };
}

static struct progress advance(const struct pod *pod)
{
	struct sandbox box = reach(pod);
	const char *mark = sandbox_check(
		&box, "cd /dev/shm; read n <mark; echo $((n + 1)) | tee next-mark; mv next-mark mark");

	return (struct progress){ strtoul(mark, NULL, 10), counter_await_progress(&box) };
}

static struct progress advance_and_save(const struct pod *pod)
{
	struct progress progress = advance(pod);
	struct sandbox box = reach(pod);

	SNAPSHOT(&box, SANDBOX);
	return progress;
}

static void check_goes_on(const struct pod *pod, int64_t number, struct progress saved)
{
	struct sandbox box = reach(pod);

	assert_contains(pod_file(pod, "log"), rig_format("restored " SANDBOX "@%jd;", (intmax_t)number));
	assert_int_equal(strtoul(sandbox_check(&box, "cat /dev/shm/mark"), NULL, 10), saved.mark);
	assert_true(counter_await_progress(&box) > saved.count);
}

/* This is the worst moment, as the node owns the series' head. Returns the process that asked for the
 * snapshot. */
static struct process *freeze_in_a_snapshot(const struct pod *pod)
{
	struct sandbox box = reach(pod);

	for (;;) {
		int64_t number = latest_number();
		struct process *client = process_start(snapshot_command(&box, LIST(SANDBOX)));

		WAIT_UNTIL(is_busy() || !process_is_running(client));
		freeze(pod->machine);
		rig_sleep_ms(SETTLE_MS);
		if (is_busy() && latest_number() == number && process_is_running(client))
			return client;
		thaw(pod->machine);
		assert_int_equal(process_wait(client), 0);
	}
}

static struct pod lands_on_the_warm_node(void)
{
	struct pod pod;

	WAIT_UNTIL(
		(rig_sleep_ms(1000), !strstr(kube_request("GET", "/api/v1/nodes", NULL).out, "\"taints\"")));
	kube_call("PATCH", "/apis/apps/v1/namespaces/acme/replicasets/" SANDBOX,
		  "{\"spec\": {\"replicas\": 1}}");
	pod = await_pod_after(NULL);
	assert_string_equal(pod.machine->name, machines[WARM].name);
	check_goes_on(&pod, 1, (struct progress){ 0 });
	return pod;
}

static struct pod outlives_a_killed_node(const struct pod *pod)
{
	struct progress saved = advance_and_save(pod);
	struct pod next;
	int64_t number;

	freeze_in_a_snapshot(pod);
	node_wipe(pod->machine->daemon);
	control(pod->machine, "cgroup.kill", "1");
	number = latest_number();
	next = await_pod_after(pod);
	check_goes_on(&next, number, saved);
	/* Nobody asks for this snapshot. */
	WAIT_UNTIL((rig_sleep_ms(1000), latest_number() > number));
	return next;
}

static void set_switch(const struct machine *machine, const char *name, bool is_on)
{
	if (is_on)
		temp_write(path_in(machine->dir, name), "", 0);
	else
		temp_remove(path_in(machine->dir, name));
}

static void await_in_log(const struct pod *pod, const char *part, const char *or_part)
{
	WAIT_UNTIL((rig_sleep_ms(500),
		    strstr(pod_file(pod, "log"), part) || strstr(pod_file(pod, "log"), or_part)));
}

/* The node wakes with no network. Then its pods have one, and only at last does its kubelet hear any news. */
static void wakes_and_takes_nothing_back(const struct pod *pod, struct process *client)
{
	set_switch(pod->machine, "deaf", true);
	set_switch(pod->machine, "unplugged", true);
	thaw(pod->machine);
	assert_int_not_equal(process_wait(client), 0);
	await_in_log(pod, "is still wanted", "is still wanted");
	assert_true(str_starts(pod_file(pod, "exits"), "3\n"));
	set_switch(pod->machine, "unplugged", false);
	await_in_log(pod, "has been deleted", "refuses the pod's token");
	set_switch(pod->machine, "deaf", false);
	await_removal(pod);
}

static pid_t pid_of(const struct pod *pod)
{
	return (pid_t)strtol(pod_file(pod, "pid"), NULL, 10);
}

/* Stops the process that takes the pod's snapshots, between two of them. Returns its pid. */
static pid_t hold_snapshots(const struct pod *pod)
{
	pid_t warden = child_named(pid_of(pod), "blkvm-warden");

	for (;;) {
		WAIT_UNTIL(!is_busy());
		assert_return_code(kill(warden, SIGSTOP), errno);
		rig_sleep_ms(SETTLE_MS);
		if (!is_busy())
			return warden;
		assert_return_code(kill(warden, SIGCONT), errno);
	}
}

static struct pod outlives_a_paused_node(const struct pod *pod)
{
	struct progress saved = advance_and_save(pod);
	struct process *client = freeze_in_a_snapshot(pod);
	int64_t number = latest_number();
	struct pod next = await_pod_after(pod);
	json_t *before;
	pid_t warden;

	check_goes_on(&next, number, saved);
	warden = hold_snapshots(&next);
	before = series();
	STEP(wakes_and_takes_nothing_back(pod, client));
	assert_true(json_equal(series(), before));
	assert_return_code(kill(warden, SIGCONT), errno);
	WAIT_UNTIL(status_of(pod->machine->daemon, "local_volumes") == 0);
	return next;
}

/* These are the two requests of `kubectl drain`. */
static struct pod loses_nothing_in_a_drain(const struct pod *pod)
{
	struct progress latest = advance(pod);
	struct pod next;
	const char *saved;

	kube_call("PATCH", path_in("/api/v1/nodes", pod->machine->name),
		  "{\"spec\": {\"unschedulable\": true}}");
	kube_call("POST", rig_format(PODS "/%s/eviction", pod->name),
		  rig_format("{apiVersion: policy/v1, kind: Eviction, metadata: {name: %s}}", pod->name));
	next = await_pod_after(pod);
	await_removal(pod);
	assert_string_equal(pod_file(pod, "exits"), "0\n");
	saved = strstr(pod_file(pod, "log"), SAVED_AS);
	assert_non_null(saved);
	check_goes_on(&next, strtol(saved + strlen(SAVED_AS), NULL, 10), latest);
	assert_int_equal(status_of(pod->machine->daemon, "local_volumes"), 0);
	return next;
}

static void restarts_without_the_api_server(const struct pod *pod)
{
	struct progress saved = advance_and_save(pod);
	int64_t number;

	hold_snapshots(pod);
	number = latest_number();
	set_switch(pod->machine, "unplugged", true);
	assert_return_code(kill(pid_of(pod), SIGKILL), errno);
	await_in_log(pod, rig_format("restored " SANDBOX "@%jd;", (intmax_t)number), "cannot resume");
	check_goes_on(pod, number, saved);
	assert_string_equal(pod_file(pod, "exits"), "137\n");
}

static int64_t live_bytes_after_gc(void)
{
	return json_integer_at(CTL_JSON(any_daemon(), "gc"), "live_bytes");
}

/* Nothing so far has needed this. The dead node's pod was a fork of the template, which that node keeps
 * alive. */
static void an_operator_tidies_up(const struct pod *dead, const struct pod *running)
{
	int64_t live_bytes;

	advance_and_save(running);
	hold_snapshots(running);
	CTL_OK(any_daemon(), "rm", TEMPLATE);
	live_bytes = live_bytes_after_gc();
	kube_call("DELETE", path_in("/api/v1/nodes", dead->machine->name), NULL);
	CTL_OK(any_daemon(), "retire", dead->machine->name);
	assert_in_range(live_bytes_after_gc(), 1, live_bytes - 1);
	CTL_OK(any_daemon(), "verify", SANDBOX);
	await_removal(dead);
}

static void the_sandbox_survives_its_nodes(void)
{
	struct pod first, pod;

	start_machines();
	STEP(make_template());
	first = STEP(lands_on_the_warm_node());
	pod = STEP(outlives_a_killed_node(&first));
	pod = STEP(outlives_a_paused_node(&pod));
	pod = STEP(loses_nothing_in_a_drain(&pod));
	STEP(restarts_without_the_api_server(&pod));
	STEP(an_operator_tidies_up(&first, &pod));
}

static int main_in_guest(char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(the_sandbox_survives_its_nodes) };
	int failures;

	kube_cert = argv[2];
	kube_join(kube_cert);
	if (strcmp(argv[1], "kubelet") == 0)
		stand_in_main(argv[3], argv[4], argv[5]);
	daemon_cert = argv[3];
	daemon_key = argv[4];
	store_url = argv[5];
	daemon_ports = argv + 6;
	assert_return_code(mount("tmpfs", "/run", "tmpfs", 0, NULL), errno);
	assert_return_code(mkdir("/run/blkvm", 0755), errno);
	failures = cmocka_run_group_tests(tests, NULL, NULL);
	if (failures)
		printf("%s", RUN("sh", "-c", "tail -v -n 50 $TMPDIR/*/*/" SANDBOX "-*/log").out);
	return failures;
}

/* The sandbox waits with no replica until the guest has made its template. */
static struct process *start_control_plane(void)
{
	uint16_t extender_port = extender_start(LIST("--tls-ca", daemon_cert, "--tls-name=blkd"));

	kube_start_controllers(NULL);
	kube_apply("docs/kubernetes/namespace.yaml");
	kube_apply("docs/kubernetes/scheduler.yaml");
	kube_apply("docs/kubernetes/sandbox.yaml");
	KUBECTL_OK("scale", "-n", "acme", "replicaset/" SANDBOX, "--replicas=0");
	return kube_start_blkd_scheduler(extender_port);
}

static void a_region_of_three_nodes_needs_no_operator(void)
{
	struct s3_site site = minio_site("region");
	/* With restrict=on, QEMU drops every packet but those of the forwarded ports. */
	const char *network = rig_format("user,model=virtio-net-pci,restrict=on,ipv6=off,net=10.0.0.0/16,"
					 "guestfwd=tcp:" KUBE_SERVICE_HOST ":443-cmd:busybox nc 127.0.0.1 %u,"
					 "guestfwd=tcp:" STORE_ADDRESS "-cmd:busybox nc 127.0.0.1 %u",
					 kube_start(), site.port);
	const char *const *argv;
	struct process *scheduler;
	struct guest *guest;

	daemon_cert = temp_path("cert.pem");
	daemon_key = temp_path("key.pem");
	RUN_OK("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
	       "-nodes", "-subj", "/CN=blkd", "-addext", "subjectAltName=DNS:blkd", "-keyout", daemon_key,
	       "-out", daemon_cert);
	argv = list_join(LIST(self, "nodes", kube_certificate(), daemon_cert, daemon_key, site.url), NULL);
	for (size_t i = 0; i < NODES; i++) {
		const char *port = rig_format("%u", port_free());

		network = rig_format("%s,hostfwd=tcp:127.0.0.1:%s-" GUEST_HOST ":%s", network, port, port);
		argv = list_join(argv, LIST(port));
	}
	scheduler = start_control_plane();
	guest = GUEST(.with_kvm = true, .qemu_options = LIST("-nic", network));
	guest_check(guest, "ip link set eth0 up && ip address add " GUEST_HOST "/16 dev eth0");
	assert_int_equal(guest_relay(guest, nested_line(argv)), 0);
	process_check(scheduler);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(a_region_of_three_nodes_needs_no_operator) };

	self = argv[0];
	if (argc > 5 && getenv(RIG_NESTED_MARK))
		return main_in_guest(argv);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
