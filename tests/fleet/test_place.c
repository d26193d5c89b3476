/*
 * `blkctl place` and the scheduler extender's two calls. long_kubernetes.c tests them with a real scheduler.
 */
#include <curl/curl.h>
#include <string.h>

#include "tests/fleet/scene.h"
#include "tests/rig/host.h"
#include "tests/rig/temp.h"

#define DISK_BYTES (8 * MIB)
enum {
	ALL,
	HOT,
	COLD,
	ZONED,
	NODES
};

static struct member *uneven_fleet(void)
{
	struct member *nodes = members_start(NODES, (struct node_spec){ 0 }, false);

	scene_import(nodes[ALL].node, "base", DISK_BYTES);
	scene_boot(nodes[ALL].node, "base", scene_scatter(100, BLOCKS_IN(DISK_BYTES), 1), 100);
	CTL_OK(nodes[HOT].node, "warm", "base", "--hot");
	return nodes;
}

static const char *const *place_args(const struct member *nodes, const char *ref, const char *token)
{
	return list_join(LIST("place", ref, "--token-file", token_file(token), "--node", nodes[ZONED].url,
			      "--node", nodes[COLD].url, nodes[HOT].url, nodes[ALL].url),
			 NULL);
}

static void assert_order(json_t *ranking, const struct member *nodes, const int *order, size_t count)
{
	assert_int_equal(json_array_size(ranking), count);
	for (size_t i = 0; i < count; i++)
		assert_string_equal(json_text_at(ranking, rig_format("%zu.url", i)), nodes[order[i]].url);
}

static void nodes_rank_by_hot_set_data_zone_and_load(void)
{
	struct member *nodes = uneven_fleet();
	const char *const *args =
		list_join(place_args(nodes, "base", FLEET_READ_TOKEN), LIST("--patience", "60s"));
	struct node *any = nodes[ALL].node, *zoned = nodes[ZONED].node;
	struct output run;
	json_t *ranking;

	node_stop(zoned);
	zoned->spec.options = list_join(zoned->spec.options, LIST("--zone", "b"));
	CTL_OK(node_start(zoned), "create", "busy", "--size", "1M");
	node_attach(zoned, "busy", NULL);
	ranking = node_json(any, args);
	assert_order(ranking, nodes, (int[]){ ALL, HOT, COLD, ZONED }, 4);
	assert_contains(json_text_at(ranking, "1.explanation"), "hot set 400 KiB of 400 KiB");
	assert_order(node_json(any, list_join(args, LIST("--zone", "b"))), nodes,
		     (int[]){ ALL, HOT, ZONED, COLD }, 4);

	process_signal(nodes[HOT].node->process, SIGSTOP);
	node_kill(nodes[COLD].node);
	run = command_run(node_command(
		any, list_join(place_args(nodes, "base", FLEET_TOKEN), LIST("--patience", "3s"))));
	process_signal(nodes[HOT].node->process, SIGCONT);
	assert_int_equal(run.status, 0);
	assert_contains(run.out, nodes[ALL].url);
	assert_contains(run.err, rig_format("skipped %s: no answer", nodes[HOT].url));
	assert_contains(run.err, rig_format("skipped %s: no answer", nodes[COLD].url));

	run = command_run(node_command(any, place_args(nodes, "base", "wrong")));
	assert_int_equal(run.status, 1);
	assert_contains(run.err, "token");
	assert_contains(command_run(node_command(any, place_args(nodes, "nothing", FLEET_TOKEN))).err,
			"there is no volume nothing");
	assert_int_equal(CTL(any, "place", "base").status, 2);
	assert_int_equal(CTL(any, "place", "base", "--node", "ftp://127.0.0.1").status, 2);
}

static const char *arguments(const struct member *nodes, const char *ref)
{
	const char *items = "{\"metadata\":{\"name\":\"bare\"}}";

	for (int i = 0; i < ZONED; i++)
		items = rig_format(
			"%s,{\"metadata\":{\"name\":\"n%d\",\"annotations\":{\"blkd/url\":\"%s\"}}}", items,
			i, nodes[i].url);
	return rig_format("{\"Pod\":{\"metadata\":{\"annotations\":{%s}}},\"Nodes\":{\"items\":[%s]},"
			  "\"NodeNames\":null}",
			  ref ? rig_format("\"blkd/ref\":\"%s\"", ref) : "", items);
}

static void the_extender_filters_and_prioritizes(void)
{
	struct member *nodes = uneven_fleet();
	uint16_t port = extender_start(NULL), named_port;
	json_t *reply = extender_call(port, "prioritize", arguments(nodes, "base"));

	assert_string_equal(json_text_at(reply, "1.Host"), "n0");
	assert_int_equal(json_integer_at(reply, "0.Score"), 0);
	assert_int_equal(json_integer_at(reply, "1.Score"), 10);
	assert_int_equal(json_integer_at(reply, "2.Score"), 7);
	assert_int_equal(json_integer_at(reply, "3.Score"), 1);

	node_kill(nodes[COLD].node);
	reply = extender_call(port, "filter", arguments(nodes, "base"));
	assert_int_equal(json_array_size(json_at(reply, "Nodes.items")), 2);
	assert_contains(json_text_at(reply, "FailedAndUnresolvableNodes.bare"), "no annotation");
	assert_contains(json_text_at(reply, "FailedAndUnresolvableNodes.n2"), "no answer");
	assert_int_equal(json_array_size(json_at(extender_call(port, "filter", arguments(nodes, NULL)),
						 "Nodes.items")),
			 4);
	assert_contains(json_text_at(extender_call(port, "filter", arguments(nodes, "../x")),
				     "FailedAndUnresolvableNodes.n0"),
			"blkd/ref");
	assert_contains(json_text_at(extender_call(port, "filter", "[1"), "Error"), "must be JSON");

	named_port = extender_start(
		LIST("--node-url", rig_format("http://{name}%s", strrchr(nodes[ALL].url, ':'))));
	reply = extender_call(named_port, "filter",
			      "{\"pod\":{\"metadata\":{\"annotations\":{\"blkd/"
			      "ref\":\"base\"}}},\"nodenames\":[\"127.0.0.1\"]}");
	assert_string_equal(json_text_at(reply, "NodeNames.0"), "127.0.0.1");
}

/* The node is idle, so only placement's own question can make it notice that it is retired. */
static void a_retired_node_is_not_offered_until_it_rejoins(void)
{
	struct member *nodes = members_start(ZONED, (struct node_spec){ 0 }, false);
	struct node *other = nodes[COLD].node, *retired = nodes[ALL].node;
	const char *const *place = LIST("place", "base", "--token-file", token_file(FLEET_READ_TOKEN),
					"--patience", "60s", "--node", nodes[ALL].url, nodes[COLD].url);
	const char *id = json_text_at(CTL_JSON(retired, "status"), "node_id"), *status;
	uint16_t port = extender_start(LIST("--patience", "60s"));

	scene_import(retired, "base", MIB);
	assert_contains(CTL_OK(retired, "rejoin"), "nothing has changed");
	assert_order(node_json(other, place), nodes, (int[]){ ALL, COLD }, 2);
	CTL_OK(other, "retire", id);
	WAIT_UNTIL(strstr(command_run(node_command(other, place)).err, "has been retired"));
	assert_order(node_json(other, place), nodes, (int[]){ COLD }, 1);
	assert_contains(json_text_at(extender_call(port, "filter", arguments(nodes, "base")),
				     "FailedAndUnresolvableNodes.n0"),
			"has been retired");
	assert_contains(CTL_OK(retired, "status"), "has been retired, and can commit nothing");

	assert_contains(CTL_OK(retired, "rejoin"), rig_format("in place of %s", id));
	status = CTL_OK(retired, "status");
	assert_contains(status, "this node has a new id");
	assert_null(strstr(status, "Problem"));
	assert_order(node_json(other, place), nodes, (int[]){ ALL, COLD }, 2);
}

static const char *make_certificate(const char *path, const char *key)
{
	RUN_OK("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
	       "-subj", rig_format("/CN=%s", strrchr(path, '/') + 1), "-addext",
	       "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", path);
	return path;
}

/* Runs `place` in a mount namespace, where libcurl finds `system_dir` as its folder of authorities. */
static struct output place_trusting(const char *system_dir, const char *ca, const char *url)
{
	return RUN("unshare", "--map-root-user", "--mount", "sh", "-ec",
		   "mount --bind \"$0\" \"$1\"; shift; exec \"$@\"", system_dir,
		   curl_version_info(CURLVERSION_NOW)->capath, program_need("blkctl"), "place", "base",
		   "--token-file", token_file(FLEET_READ_TOKEN), "--patience", "60s", "--tls-ca", ca,
		   "--node", url);
}

static void tls_ca_replaces_the_systems_authorities(void)
{
	const char *dir = temp_dir(), *key = temp_path("key.pem"), *url;
	const char *cert = make_certificate(rig_format("%s/cert.pem", dir), key);
	const char *other = make_certificate(temp_path("other.pem"), temp_path("other-key.pem"));
	struct member *node;

	if (!curl_version_info(CURLVERSION_NOW)->capath)
		rig_skip("this libcurl has no folder of authorities");
	if (RUN("unshare", "--map-root-user", "--mount", "true").status != 0)
		rig_skip("user namespaces are forbidden");
	RUN_OK("openssl", "rehash", dir);
	node = members_start(1, (struct node_spec){ .options = LIST("--tls-cert", cert, "--tls-key", key) },
			     false);
	url = rig_format("https%s", node->url + strlen("http"));
	CTL_OK(node->node, "create", "base", "--size", "1M");
	assert_int_equal(place_trusting(dir, cert, url).status, 0);
	assert_contains(place_trusting(dir, other, url).err, "certificate");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(nodes_rank_by_hot_set_data_zone_and_load),
		rig_test(the_extender_filters_and_prioritizes),
		rig_test(a_retired_node_is_not_offered_until_it_rejoins),
		rig_test(tls_ca_replaces_the_systems_authorities),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
