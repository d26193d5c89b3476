/*
 * The shipped sandbox survives its nodes with no operator. It counts in memory and on disk, so a start from
 * the wrong instant shows. One sandbox goes through all the steps, since a boot is slow under emulation.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/mem.h"
#include "tests/api/http.h"
#include "tests/fleet/kube.h"
#include "tests/fleet/machines.h"
#include "tests/fleet/scene.h"
#include "tests/rig/temp.h"
#include "tests/vmm-shim/jailed.h"
#include "tests/vmm-shim/saving.h"

#define SANDBOX "acme-job"
#define TEMPLATE "base-vm"
#define PODS "/api/v1/namespaces/acme/pods"
#define SAVED_AS "saved the sandbox as " SANDBOX "@"

enum {
	WARM = 1,
	SETTLE_MS = 3000 /* for a request that is on its way to land */
};

struct pod {
	const char *name;
	struct machine *machine;
};

/* The mark is a number in the guest's memory, which only the test raises. */
struct progress {
	unsigned mark, count;
};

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
	WAIT_UNTIL(
		(rig_sleep_ms(1000),
		 strstr(kube_request("GET", rig_format(PODS "/%s", pod->name), NULL).out, "\"NotFound\"")));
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
		machine_freeze(pod->machine);
		rig_sleep_ms(SETTLE_MS);
		if (is_busy() && latest_number() == number && process_is_running(client))
			return client;
		machine_thaw(pod->machine);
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
	machine_kill(pod->machine);
	number = latest_number();
	next = await_pod_after(pod);
	check_goes_on(&next, number, saved);
	/* Nobody asks for this snapshot. */
	WAIT_UNTIL((rig_sleep_ms(1000), latest_number() > number));
	return next;
}

static void await_in_log(const struct pod *pod, const char *part, const char *or_part)
{
	WAIT_UNTIL((rig_sleep_ms(500),
		    strstr(pod_file(pod, "log"), part) || strstr(pod_file(pod, "log"), or_part)));
}

/* The node wakes with no network. Then its pods have one, and only at last does its kubelet hear any news. */
static void wakes_and_takes_nothing_back(const struct pod *pod, struct process *client)
{
	machine_switch(pod->machine, "deaf", true);
	machine_switch(pod->machine, "unplugged", true);
	machine_thaw(pod->machine);
	assert_int_not_equal(process_wait(client), 0);
	await_in_log(pod, "is still wanted", "is still wanted");
	assert_true(str_starts(pod_file(pod, "exits"), "3\n"));
	machine_switch(pod->machine, "unplugged", false);
	await_in_log(pod, "has been deleted", "refuses the pod's token");
	machine_switch(pod->machine, "deaf", false);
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

	kube_call("PATCH", rig_format("/api/v1/nodes/%s", pod->machine->name),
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
	machine_switch(pod->machine, "unplugged", true);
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
	kube_call("DELETE", rig_format("/api/v1/nodes/%s", dead->machine->name), NULL);
	CTL_OK(any_daemon(), "retire", dead->machine->name);
	assert_in_range(live_bytes_after_gc(), 1, live_bytes - 1);
	CTL_OK(any_daemon(), "verify", SANDBOX);
	await_removal(dead);
}

static void the_sandbox_survives_its_nodes(void)
{
	struct pod first, pod;

	machines_start();
	STEP(make_template());
	first = STEP(lands_on_the_warm_node());
	pod = STEP(outlives_a_killed_node(&first));
	pod = STEP(outlives_a_paused_node(&pod));
	pod = STEP(loses_nothing_in_a_drain(&pod));
	STEP(restarts_without_the_api_server(&pod));
	STEP(an_operator_tidies_up(&first, &pod));
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = { rig_test(the_sandbox_survives_its_nodes) };
	int failures;

	machines_enter(argc, argv);
	assert_return_code(mount("tmpfs", "/run", "tmpfs", 0, NULL), errno);
	assert_return_code(mkdir("/run/blkvm", 0755), errno);
	failures = cmocka_run_group_tests(tests, NULL, NULL);
	if (failures)
		printf("%s", RUN("sh", "-c", ("tail -v -n 50 $TMPDIR/*/*/" SANDBOX "-*/log")).out);
	return failures;
}
