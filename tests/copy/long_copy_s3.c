/* `copy` between buckets on MinIO: its requests, kills, outages and collectors in its way. */
#include <string.h>

#include "base/mem.h"
#include "tests/copy/pair.h"

static uint64_t requests(const struct pair *pair)
{
	return proxy_count(pair->from->proxy, 0, NULL).requests +
	       proxy_count(pair->to->proxy, 0, NULL).requests;
}

static void reset_counts(const struct pair *pair)
{
	proxy_reset_counts(pair->from->proxy);
	proxy_reset_counts(pair->to->proxy);
}

static void a_profile_leads_to_a_second_server(void)
{
	struct s3_site from = minio_site("live"), to = minio_tls_site();
	const char *settings =
		rig_format("region = eu-west-3\naws_access_key_id = %s\naws_secret_access_key = %s\n",
			   S3_TEST_KEY_ID, S3_TEST_SECRET);
	struct node *node, *there = NODE(.store = to.url, .env = to.env);
	const char *image;

	for (const char *const *variable = to.env; *variable; variable++) {
		if (str_starts(*variable, "AWS_CA_BUNDLE="))
			settings = rig_format("%sca_bundle = %s\n", settings,
					      *variable + strlen("AWS_CA_BUNDLE="));
	}
	node = NODE(.store = from.url,
		    .env = list_join(from.env, LIST(profile_of(rig_format("https://127.0.0.1:%u", to.port),
							       settings))));
	image = import_random(node, "disk", 6 * MIB);
	CTL_REFUSED(node, "no such profile", "copy", "disk", "--to", rig_format("%s?profile=none", to.url));
	CTL_REFUSED(node, "own store", "copy", "disk", "--to", from.url);
	CTL_OK(node, "copy", "disk", "--to", rig_format("%s?profile=other", to.url));
	node_wipe(node);
	check_image(there, "disk", image);
}

/* The second node has no hints, and the source has collected the map that was copied before. */
static void a_repeat_costs_what_has_changed_from_any_node(void)
{
	struct pair pair = pair_on_s3();
	struct node *node = pair_node(&pair, NULL), *second = pair_node(&pair, NULL);
	struct sandbox *guest = sandbox_create(node, "disk", 4 * GIB, 0);

	for (uint64_t leaf = 0; leaf < 512; leaf++)
		sandbox_write(guest, leaf * 8 * MIB, 4 * KIB);
	assert_int_equal(COPY(&pair, node, "disk"), 2 * MIB);
	reset_counts(&pair);
	assert_int_equal(COPY(&pair, node, "disk"), 0);
	assert_int_equal(proxy_count(pair.to->proxy, 0, "packs/").requests, 0);
	assert_in_range(requests(&pair), 1, 25);

	sandbox_write(guest, 2 * GIB + 4 * KIB, 4 * KIB);
	CTL_OK(node, "checkpoint", "disk");
	CTL_OK(node, "gc", "--grace", "0");
	reset_counts(&pair);
	assert_int_equal(COPY(&pair, second, "disk"), 4 * KIB);
	assert_in_range(requests(&pair), 1, 45);
	sandbox_close(guest);
	guest = sandbox_open(cluster_direct_node(pair.to), "disk", guest->replica);
	sandbox_read(guest, 2 * GIB, 16 * KIB);
	sandbox_read(guest, 3 * GIB, 16 * KIB);
	sandbox_close(guest);
}

static void a_killed_copy_resumes_after_both_stores_were_collected(void)
{
	struct pair pair = pair_on_s3();
	struct node *node = pair_node(&pair, NULL), *there = cluster_direct_node(pair.to);
	const char *image = import_random(node, "disk", 40 * MIB);
	/* The first batch is 32 MiB. It is saved by the third write of the record. */
	struct proxy_rule *held =
		PROXY_RULE(pair.to->proxy, PROXY_HOLD_REPLY, PROXY_PUT, "nodes/", .skip = 2);
	struct process *copy = node_begin(node, LIST("copy", "disk", "--to", pair.url));

	WAIT_UNTIL(proxy_hits(held) > 0 && json_integer_at(CTL_JSON(there, "usage"), "packs") > 0);
	node_kill(node);
	assert_int_equal(process_wait(copy), 1);
	proxy_remove(held);
	temp_remove(rig_format("%s/meta", node->spec.data_dir));
	node_start(node);
	CTL_OK(node, "gc", "--grace", "0");
	CTL_OK(there, "gc", "--grace", "0");
	assert_in_range(COPY(&pair, node, "disk"), 1, 24 * MIB);
	CTL_OK(there, "gc", "--grace", "0");
	check_image(there, "disk", image);
	CTL_OK(there, "rm", "disk");
	CTL_OK(there, "gc", "--grace", "0");
	assert_int_equal(json_integer_at(CTL_JSON(there, "usage"), "packs"), 0);
}

static void a_commit_that_lands_after_the_next_copy_began_changes_nothing(void)
{
	struct pair pair = pair_on_s3();
	struct node *node = pair_node(&pair, NULL), *there = cluster_direct_node(pair.to);
	const char *image = import_random(node, "disk", MIB);
	struct proxy_rule *held = PROXY_RULE(pair.to->proxy, PROXY_HOLD, PROXY_PUT, "heads/disk", 1, 1);
	struct process *copy = node_begin(node, LIST("copy", "disk", "--to", pair.url));

	WAIT_UNTIL(proxy_hits(held) > 0);
	node_crash_and_restart(node);
	assert_int_equal(process_wait(copy), 1);
	assert_string_equal(json_text_at(CTL_JSON(there, "info", "disk"), "state"), "pending");
	CTL_OK(node, "create", "other", "--size", "1M");
	COPY(&pair, node, "other");
	proxy_remove(held);
	CTL_OK(there, "gc", "--grace", "0");
	CTL_REFUSED(there, "no volume", "info", "disk");
	assert_int_equal(COPY(&pair, node, "disk"), 0);
	check_image(there, "disk", image);
}

static void a_copy_starts_over_if_its_source_is_collected(void)
{
	struct pair pair = pair_on_s3();
	struct node *node = pair_node(&pair, NULL), *writer = cluster_direct_node(pair.from);
	struct sandbox *guest = sandbox_create(writer, "disk", 2 * MIB, 2 * MIB);
	struct proxy_rule *held = PROXY_RULE(pair.from->proxy, PROXY_HOLD, PROXY_GET, "packs/");
	struct process *copy;

	CTL_OK(writer, "checkpoint", "disk");
	copy = node_begin(node, LIST("copy", "disk", "--to", pair.url));
	WAIT_UNTIL(proxy_hits(held) > 0);
	sandbox_write(guest, 0, 2 * MIB);
	CTL_OK(writer, "checkpoint", "disk");
	assert_true(json_integer_at(CTL_JSON(writer, "gc", "--grace", "0"), "deleted_packs") > 0);
	proxy_remove(held);
	assert_int_equal(process_wait(copy), 0);
	cluster_check_cold(pair.to, "disk", sandbox_close(guest));
}

static bool is_in_phase(struct node *node, const char *phase)
{
	json_t *job = json_array_get(json_at(node_ask(node, "GET", "/v1/jobs", NULL), "jobs"), 0);
	const char *found = json_string_value(json_object_get(json_object_get(job, "progress"), "phase"));

	return found && strcmp(found, phase) == 0;
}

static void a_follower_outlasts_a_store_that_refuses_it_and_holds_up_no_checkpoint(void)
{
	struct pair pair = pair_on_s3();
	struct node *node = pair_node(&pair, NULL), *there = cluster_direct_node(pair.to);
	struct sandbox *guest = sandbox_create(node, "disk", MIB, MIB);
	struct process *copy =
		node_begin(node, LIST("copy", "disk", "--to", pair.url, "--follow", "--interval", "200ms"));
	struct proxy_rule *refusal;

	WAIT_UNTIL(is_in_phase(node, "current"));
	refusal = PROXY_RULE(pair.to->proxy, PROXY_ANSWER, PROXY_PUT, .status = 403,
			     .body = "<Error><Code>AccessDenied</Code></Error>");
	sandbox_write(guest, 0, 64 * KIB);
	CTL_OK(node, "snapshot", "disk@s", "--wait");
	WAIT_UNTIL(is_in_phase(node, "behind"));
	assert_contains(node_log(node), "is behind");
	CTL_OK(node, "snapshot", "disk@t", "--wait");
	assert_true(node_is_healthy(node));
	proxy_remove(refusal);
	WAIT_UNTIL(node_snapshot_count(there, "disk") == 2);
	process_stop(copy, SIGINT);
	replica_check_export(sandbox_close(guest), there, "disk@t");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_profile_leads_to_a_second_server),
		rig_test(a_repeat_costs_what_has_changed_from_any_node),
		rig_test(a_killed_copy_resumes_after_both_stores_were_collected),
		rig_test(a_commit_that_lands_after_the_next_copy_began_changes_nothing),
		rig_test(a_copy_starts_over_if_its_source_is_collected),
		rig_test(a_follower_outlasts_a_store_that_refuses_it_and_holds_up_no_checkpoint),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
