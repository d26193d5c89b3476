/* What the extender remembers, and how it treats owners, sandboxes and nodes that it should not trust. */
#include <string.h>
#include <unistd.h>

#include "tests/api/http.h"
#include "tests/fleet/fake_fleet.h"
#include "tests/fleet/scene.h"
#include "tests/rig/host.h"
#include "tests/rig/temp.h"

#define BASE "\"blkd/ref\":\"base\""
#define DB "\"blkd/volume\":\"db\""
#define JOB BASE ",\"blkd/sandbox\":\"job\""

enum {
	A,
	B,
	C,
	NODES
};

static struct member nodes[NODES];
static uint16_t port;

static void start_nodes(const char *patience)
{
	const char *store = store_dir_url();

	for (int i = 0; i < NODES; i++) {
		nodes[i] = member_new((struct node_spec){ .name = rig_format("%c", 'a' + i),
							  .store = store,
							  .options = LIST("--checkpoint-interval", "0") });
		node_start(nodes[i].node);
	}
	CTL_OK(nodes[A].node, "create", "base", "--size", "1M");
	port = extender_start(LIST("--patience", patience));
}

static const char *filter(const char *annotations)
{
	return extender_filter(port, annotations, nodes, NODES);
}

static struct output place(const char *const *args)
{
	return command_run(node_command(
		nodes[C].node,
		list_join(LIST("place", "--token-file", token_file(FLEET_READ_TOKEN), "--patience", "60s",
			       "--node", nodes[A].url, "--node", nodes[B].url),
			  args)));
}

static void a_pod_goes_only_to_its_volumes_owner(void)
{
	struct output run;

	start_nodes("60s");
	assert_contains(filter(DB), "there is no volume db");
	assert_string_equal(filter(DB "," BASE), "a b c ");
	CTL_OK(nodes[B].node, "fork", "base", "db");
	assert_string_equal(filter(DB "," BASE), "b ");
	CTL_OK(nodes[B].node, "checkpoint", "db");
	WAIT_UNTIL(strcmp(filter(DB), "a b c ") == 0);

	node_attach(nodes[A].node, "db", NULL);
	assert_string_equal(filter(DB), "a ");
	assert_string_equal(filter("\"blkd/ref\":\"db\""), "a b c ");
	assert_contains(extender_filter(port, DB, nodes + B, 2), "db belongs to node a, which is silent or");
	run = place(LIST("db", "--attach"));
	assert_contains(run.out, nodes[A].url);
	assert_contains(run.err, rig_format("skipped %s: db belongs to node a", nodes[B].url));

	EXPECT(nodes[A].node, 200, "POST", "/v1/cordon");
	assert_string_equal(filter(BASE), "b c ");
	assert_contains(place(LIST("base")).err, rig_format("skipped %s: it is cordoned", nodes[A].url));
	assert_string_equal(filter(DB), "a ");

	/* Node a has not written since, and so still takes itself for the owner. */
	node_attach(nodes[C].node, "db", LIST("--force"));
	assert_string_equal(filter(DB), "c ");
	node_kill(nodes[C].node);
	assert_contains(filter(DB), "run `blkctl recover c`");
	EXPECT(nodes[B].node, 200, "POST", "/v1/nodes/c/recover");
	assert_string_equal(filter(DB), "b ");
}

static void a_sandbox_is_ranked_by_its_latest_snapshot(void)
{
	const char *take = "{'parts': [{'name': 'disk0', 'ref': 'disk'}], 'keep': 3, 'wait': true}";

	start_nodes("60s");
	assert_string_equal(filter(JOB), "a b c ");
	assert_contains(filter("\"blkd/sandbox\":\"job\""), "there is no volume job");
	assert_contains(place(LIST("job", "--from", "base")).err, "ranked by base");
	scene_import(nodes[B].node, "disk", MIB);
	EXPECT(nodes[B].node, 201, "POST", "/v1/sandboxes/job", take);
	CTL_OK(nodes[B].node, "warm", "job");
	CTL_OK(nodes[A].node, "rm", "base");
	assert_string_equal(filter(JOB), "a b c ");
	assert_contains(
		strtok(rig_format("%s", strchr(place(LIST("job", "--from", "base")).out, '\n')), "\n"),
		nodes[B].url);
	node_kill(nodes[B].node);
	assert_string_equal(filter(JOB), "a c ");
}

static void a_silent_node_is_left_alone_until_it_is_back(void)
{
	start_nodes("2s");
	WAIT_UNTIL(strcmp(filter(BASE), "a b c ") == 0);
	process_signal(nodes[B].node->process, SIGSTOP);
	WAIT_UNTIL(strcmp(filter(BASE), "a c ") == 0);
	process_signal(nodes[B].node->process, SIGCONT);
	WAIT_UNTIL(strcmp(filter(BASE), "a b c ") == 0);
}

/* If each pod waited for the silent node, these would take longer than the rig allows. */
static void no_pod_waits_for_a_node_known_to_be_silent(void)
{
	struct fake_scheduler scheduler;
	uint64_t since_ns = rig_now_ns();

	fake_fleet_start((struct fake_fleet_spec){ 3, 1 });
	scheduler = fake_scheduler_as_shipped(
		extender_start(list_join(fake_fleet_options(false), LIST("--patience", "2s"))));
	for (int pod = 0; pod < RIG_TIMEOUT_S; pod++) {
		assert_int_not_equal(fake_schedule(&scheduler, BASE), 2);
		rig_wait_more(since_ns, "the pods");
	}
	WAIT_UNTIL(fake_schedule(&scheduler, BASE) >= 0);
	fake_fleet_stop();
}

static void each_node_is_asked_once_on_one_connection(void)
{
	enum {
		COUNT = 12,
		PODS = 48
	};
	struct fake_scheduler scheduler;
	unsigned placed[COUNT] = { 0 };

	fake_fleet_start((struct fake_fleet_spec){ COUNT });
	scheduler = fake_scheduler_as_shipped(
		extender_start(list_join(fake_fleet_options(false), LIST("--patience", "60s"))));
	for (int pod = 0; pod < PODS; pod++)
		assert_int_equal(
			fake_schedule(&scheduler, rig_format("\"blkd/sandbox\":\"own-%d\"," BASE, pod)),
			pod % COUNT);
	/* In a burst the template is asked about too, at most once for each pod. */
	assert_in_range(fake_fleet_counts().requests, COUNT * PODS, 2 * COUNT * PODS - 10 * COUNT);
	assert_int_equal(fake_fleet_counts().connections, COUNT);

	for (int pod = 0; pod < PODS; pod++) {
		uint64_t before = fake_fleet_counts().requests;

		scheduler.by_name = pod % 8;
		assert_int_equal(fake_schedule(&scheduler, rig_format("\"blkd/ref\":\"own-%d\"", PODS + pod)),
				 pod % COUNT);
		assert_int_equal(fake_fleet_counts().requests - before, COUNT);
	}
	for (int pod = 0; pod < PODS; pod++) {
		int node = fake_schedule(&scheduler, rig_format("\"blkd/sandbox\":\"new-%d\"," BASE, pod));

		assert_in_range(node, 0, FAKE_WARM - 1);
		assert_in_range(++placed[node], 1, PODS * 3 / 4);
	}
	/* Even in a burst, a pod is refused only on answers of its own. */
	for (int pod = 0; pod < 3; pod++) {
		uint64_t before = fake_fleet_counts().requests;

		assert_int_equal(fake_schedule(&scheduler, "\"blkd/ref\":\"absent\""), -1);
		assert_int_equal(fake_fleet_counts().requests - before, COUNT);
	}
	assert_int_equal(fake_fleet_counts().connections, COUNT);
	fake_fleet_stop();
}

static const char *refusal(uint16_t extender_port, const char *annotations, const char *nodes_json)
{
	json_t *reply = extender_call(
		extender_port, "filter",
		rig_format("{\"Pod\":{\"metadata\":{\"annotations\":{%s}}},%s}", annotations, nodes_json));
	json_t *failed = json_at(reply, "FailedAndUnresolvableNodes");

	assert_null(json_object_get(reply, "Error"));
	assert_int_equal(json_object_size(failed), 1);
	return json_string_value(json_object_iter_value(json_object_iter(failed)));
}

static const char *node_at(const char *url)
{
	return rig_format(
		"\"Nodes\":{\"items\":[{\"metadata\":{\"name\":\"n\",\"annotations\":{\"blkd/url\":\"%s\"}},"
		"\"status\":{\"addresses\":[{\"type\":\"InternalIP\",\"address\":\"%s\"}]}}]}",
		url, url);
}

static void what_a_node_says_of_itself_is_checked(void)
{
	uint16_t plain, trusting, patterned;
	const char *url;

	fake_fleet_start((struct fake_fleet_spec){ 1 });
	url = fake_node_url(0);
	plain = extender_start(NULL);
	trusting = extender_start(LIST("--tls-ca", fake_fleet_ca(), "--patience", "60s"));
	patterned = extender_start(list_join(fake_fleet_options(false), LIST("--patience", "60s")));
	/* It connects, and finds that none of the system's authorities has signed the node's certificate. */
	assert_contains(refusal(plain, BASE, node_at(url)), "no answer: SSL certificate problem");
	assert_contains(refusal(plain, BASE, "\"NodeNames\":[\"n\"]"), "--kube-api");
	assert_contains(refusal(trusting, BASE, node_at(rig_format("%s\\u0000x", url))), "not a node's URL");
	assert_contains(refusal(trusting, BASE, node_at(rig_format("%s/v1?", url))), "not a node's URL");
	assert_contains(refusal(trusting, BASE, node_at(rig_format("%s%0400d", url, 0))), "too long");
	assert_contains(refusal(trusting, BASE, node_at(url)), "certificate");
	assert_contains(refusal(patterned, BASE, node_at("127.0.0.2/")), "no valid InternalIP");
	assert_contains(refusal(patterned, BASE, "\"NodeNames\":[\"../node-0\"]"), "not a host name");
	assert_contains(refusal(patterned, BASE, "\"NodeNames\":[\"node-7\"]"), "no such node");
	assert_contains(refusal(patterned, "\"blkd/sandbox\":\"a@b\"", node_at("127.0.0.2")), "blkd/sandbox");
	assert_contains(refusal(patterned, "\"blkd/volume\":\"\"", node_at("127.0.0.2")), "blkd/volume");
	assert_int_equal(fake_fleet_counts().requests, 0);

	start_nodes("60s");
	assert_string_equal(extender_filter(trusting, BASE, nodes, NODES), "a b c ");

	RUN_OK("blkctl", "place", "base", "--node", url, "--token-file", token_file(FLEET_READ_TOKEN),
	       "--tls-ca", fake_fleet_ca(), "--tls-name", "blkd", "--patience", "60s");
	assert_contains(RUN("blkctl", "place", "base", "--node", url, "--tls-ca", fake_fleet_ca(),
			    "--tls-name", "other", "--patience", "60s")
				.err,
			"certificate");
	fake_fleet_stop();
}

static void the_api_server_is_found_at_either_kind_of_address(void)
{
	const char *hosts[] = { "127.0.0.1", "::ffff:127.0.0.1" };
	struct process_spec outside = { .argv = LIST("blkctl", "extender", "--kube-api=in-cluster"),
					.env = LIST("KUBERNETES_SERVICE_HOST") };

	assert_contains(temp_read("docs/kubernetes/scheduler.yaml", NULL), "--kube-api=in-cluster\n");
	assert_contains(command_run(outside).err, "KUBERNETES_SERVICE_HOST");
	fake_fleet_start((struct fake_fleet_spec){ 1, .is_in_cluster = true });
	for (size_t i = 0; i < ARRAY_LEN(hosts); i++) {
		struct fake_scheduler scheduler = fake_scheduler_as_shipped(port_free());
		struct process *extender;

		if (i > 0 && access("/proc/net/if_inet6", F_OK) < 0)
			break;
		extender = process_start((struct process_spec){
			.argv = list_join(LIST("blkctl", "extender", "--port",
					       rig_format("%u", scheduler.port), "--token-file",
					       token_file(FLEET_READ_TOKEN), "--patience=60s"),
					  fake_fleet_options(false)),
			.env = LIST(
				rig_format("KUBERNETES_SERVICE_HOST=%s", hosts[i]),
				rig_format("KUBERNETES_SERVICE_PORT=%s", strrchr(fake_node_url(0), ':') + 1)),
			.graceful = true });
		WAIT_UNTIL((process_check(extender), port_is_listening(scheduler.port)));
		WAIT_UNTIL(fake_schedule(&scheduler, BASE) == 0);
	}
	fake_fleet_stop();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_pod_goes_only_to_its_volumes_owner),
		rig_test(a_sandbox_is_ranked_by_its_latest_snapshot),
		rig_test(a_silent_node_is_left_alone_until_it_is_back),
		rig_test(no_pod_waits_for_a_node_known_to_be_silent),
		rig_test(each_node_is_asked_once_on_one_connection),
		rig_test(what_a_node_says_of_itself_is_checked),
		rig_test(the_api_server_is_found_at_either_kind_of_address),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
