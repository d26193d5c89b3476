/* rm --label and usage --label, for the operator and for a tenant. */
#include <string.h>

#include "tests/blkctl/expect.h"
#include "tests/promises/cluster.h"

static void create(struct node *node, const char *name, const char *labels)
{
	node_ask(node, "PUT", rig_format("/v1/volumes/%s", name),
		 rig_format("{\"size_bytes\": 4096, \"labels\": {%s}}", labels));
}

static size_t count_volumes(struct node *node)
{
	return json_array_size(json_at(node_ask(node, "GET", "/v1/volumes", NULL), "items"));
}

static void rm_removes_exactly_what_has_the_label(void)
{
	static const char *const malformed[] = { "", "job", "job=", "=1", "=" };
	struct node *node = NODE();
	struct output output;

	create(node, "a", "\"job\": \"1\"");
	create(node, "attached", "\"x\": \"y\", \"job\": \"1\"");
	create(node, "empty", "\"job\": \"\"");
	create(node, "longer", "\"job\": \"11\", \"myjob\": \"1\", \"x\": \"job=1\"");
	CTL_OK(node, "fork", "empty", "local", "--ephemeral", "--label", "job=1");
	CTL_OK(node, "attach", "attached");
	CTL_OK(node, "snapshot", "attached@s");
	for (size_t i = 0; i < ARRAY_LEN(malformed); i++)
		expect_exit(CTL(node, "rm", "--label", malformed[i]), 2, "KEY=VALUE");
	expect_exit(CTL(node, "rm"), 2, "needs REF");
	expect_exit(CTL(node, "rm", "a", "--dry-run"), 2, "only with --label");
	expect_exit(CTL(node, "rm", "a", "--label", "job=1"), 2, "either");
	expect_exit(CTL(node, "rm", "--label", "x=y", "--label", "job=1"), 2, "one --label");
	expect_exit(CTL(node, "rm", "--label", "job=2"), 0, "no volume has");
	expect_exit(CTL(node, "rm", "--label", "x=y\njob=1", "--force", "--recursive"), 0, "no volume has");
	assert_string_equal(CTL_OK(node, "rm", "--label", "job=1", "--dry-run", "--prefix", "a"),
			    "a\nattached\n");
	assert_int_equal(count_volumes(node), 5);

	output = CTL(node, "rm", "--label", "job=1");
	assert_int_equal(output.status, 1);
	assert_string_equal(output.out, "a\nlocal\n");
	assert_contains(output.err, "attached is attached");
	assert_string_equal(CTL_OK(node, "rm", "--label", "job=1", "--force", "--recursive"), "attached\n");
	assert_int_equal(count_volumes(node), 2);
}

static void a_volume_that_loses_the_label_meanwhile_stays(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_direct_node(cluster);
	struct proxy_rule *held;
	struct process *rm;

	create(other, "kept", "\"job\": \"1\"");
	held = PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_PUT, .prefix = "heads/kept");
	rm = node_begin(node, LIST("rm", "--label", "job=1"));
	WAIT_UNTIL(proxy_hits(held) > 0);
	CTL_OK(other, "set", "kept", "--label", "job=2");
	proxy_remove(held);
	assert_int_equal(process_wait(rm), 0);
	assert_int_equal(count_volumes(other), 1);
	node_stop(node);
	proxy_stop(cluster->proxy);
}

static void make_with_data(struct node *node, const char *name, uint64_t data_bytes, const char *label)
{
	sandbox_close(sandbox_create(node, name, MIB, data_bytes));
	if (label)
		CTL_OK(node, "set", name, "--label", label);
	CTL_OK(node, "detach", name);
}

static void usage_sums_by_label_and_sorts_by_cost(void)
{
	struct node *node = NODE();
	json_t *plain, *usage;

	make_with_data(node, "a", 64 * KIB, "team=blue");
	make_with_data(node, "b", 256 * KIB, "team=red");
	make_with_data(node, "c", 512 * KIB, "team=red");
	make_with_data(node, "d", 128 * KIB, NULL);
	plain = CTL_JSON(node, "usage");
	assert_string_equal(json_text_at(plain, "items.0.ref"), "a");
	assert_null(json_object_get(plain, "groups"));
	usage = CTL_JSON(node, "usage", "--label", "team", "--sort", "cost");
	assert_string_equal(json_text_at(usage, "items.0.ref"), "c");
	assert_string_equal(json_text_at(usage, "items.3.ref"), "a");
	assert_string_equal(json_text_at(usage, "groups.0.value"), "red");
	assert_int_equal(json_integer_at(usage, "groups.0.own_bytes"),
			 json_integer_at(plain, "items.1.own_bytes") +
				 json_integer_at(plain, "items.2.own_bytes"));
	assert_true(json_is_null(json_at(usage, "groups.1.value")));
	assert_contains(squeezed(CTL_OK(node, "usage", "--label", "team")), "\nteam=red 2 2 MiB 768 KiB ");
	usage = CTL_JSON(node, "usage", "--label", "team=blue");
	assert_int_equal(json_array_size(json_at(usage, "items")), 1);
	assert_int_equal(json_integer_at(usage, "other_bytes"), json_integer_at(plain, "other_bytes"));
	CTL_FAILS(node, "KEY or KEY=VALUE", "usage", "--label", "=red");
}

static void a_tenant_reaches_only_its_own_labels(void)
{
	const char *socket = temp_path("acme.sock");
	struct node *node =
		NODE(.options =
			     LIST("--tenants",
				  temp_file(rig_format(
					  "[acme]\nsocket = %s\nprefix = acme-\nshared = base-\n", socket))));
	json_t *usage;

	create(node, "acme-a", "\"job\": \"1\"");
	create(node, "base-a", "\"job\": \"1\"");
	create(node, "other-a", "\"job\": \"1\"");
	create(node, "other-b", "\"job\": \"secret\"");
	usage = CTL_JSON(node, "--socket", socket, "usage", "--label", "job");
	assert_int_equal(json_array_size(json_at(usage, "groups")), 1);
	assert_int_equal(json_integer_at(usage, "groups.0.volumes"), 1);
	assert_string_equal(CTL_OK(node, "--socket", socket, "rm", "--label", "job=1", "--prefix", "other-"),
			    "");
	assert_string_equal(CTL_OK(node, "--socket", socket, "rm", "--label", "job=1"), "acme-a\n");
	assert_int_equal(count_volumes(node), 3);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(rm_removes_exactly_what_has_the_label),
		rig_test(a_volume_that_loses_the_label_meanwhile_stays),
		rig_test(usage_sums_by_label_and_sorts_by_cost),
		rig_test(a_tenant_reaches_only_its_own_labels),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
