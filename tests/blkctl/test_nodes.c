/* nodes, list --owner, recover and cordon, on real daemons that share a store. */
#include <string.h>
#include <sys/stat.h>

#include "client/client.h"
#include "tests/blkctl/expect.h"
#include "tests/promises/cluster.h"
#include "tests/rig/host.h"

static json_t *named(json_t *items, const char *field, const char *name)
{
	json_t *item;
	size_t i;

	json_array_foreach(items, i, item)
		if (strcmp(reply_text(item, field), name) == 0)
			return item;
	rig_fail("%s is not listed", name);
}

static json_t *node_as_seen_by(struct node *viewer, const struct node *node)
{
	return named(json_at(node_ask(viewer, "GET", "/v1/nodes", NULL), "nodes"), "name", node->spec.name);
}

static size_t count_owned(struct node *viewer, const char *who)
{
	return json_array_size(json_at(CTL_JSON(viewer, "list", "--owner", who), "items"));
}

static const char *outcome_of(json_t *report, const char *name)
{
	return json_text_at(named(json_at(report, "volumes"), "ref", name), "outcome");
}

static void attach_new(struct node *node, const char *name)
{
	node_ask(node, "PUT", rig_format("/v1/volumes/%s", name), "{\"size_bytes\": 1048576}");
	node_ask(node, "PUT", rig_format("/v1/volumes/%s/attachment", name), NULL);
}

static void nodes_and_owners_are_listed(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *a = cluster_node(cluster, LIST("--zone", "north")), *b = cluster_node(cluster, NULL);
	json_t *status = CTL_JSON(a, "status"), *seen = node_as_seen_by(b, a);
	const char *id = json_text_at(status, "node_id"), *joined = json_text_at(seen, "written_at");

	attach_new(a, "one");
	attach_new(b, "two");
	CTL_OK(a, "create", "free", "--size", "1M");
	CTL_OK(a, "fork", "free", "pending");
	CTL_OK(a, "checkpoint", "one");
	seen = node_as_seen_by(b, a);
	assert_true(strcmp(json_text_at(seen, "written_at"), joined) >= 0);
	assert_true(json_is_false(json_at(seen, "self")));
	assert_contains(squeezed(CTL_OK(b, "nodes")),
			rig_format("\n%s %s active %s north 2 1 %s\n", a->spec.name, id,
				   json_text_at(status, "version"), json_text_at(seen, "written_at")));
	assert_int_equal(count_owned(b, a->spec.name), 2);
	assert_int_equal(count_owned(a, id), 2);
	assert_string_equal(
		json_text_at(CTL_JSON(a, "list", "--owner", b->spec.name, "--limit", "1"), "items.0.ref"),
		"two");
	CTL_FAILS(a, "knows no node", "list", "--owner", "nobody");
	node_kill(a);
	CTL_OK(b, "retire", id);
	assert_string_equal(json_text_at(node_as_seen_by(b, a), "state"), "retired");
	assert_int_equal(count_owned(b, id), 0);
	CTL_FAILS(b, "has been retired", "recover", id);
}

static void recover_attaches_what_a_dead_node_had_attached(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *dead = cluster_node(cluster, NULL), *heir = cluster_node(cluster, NULL);
	struct replica *replica = sandbox_close(sandbox_create(dead, "db", MIB, MIB));
	struct stat socket;
	const char *path;
	json_t *report;

	CTL_OK(dead, "limit", "db", "--iops", "5000");
	CTL_OK(dead, "checkpoint", "db");
	CTL_OK(dead, "fork", "db", "unsent");
	CTL_OK(dead, "create", "free", "--size", "1M");
	node_kill(dead);
	report = CTL_JSON(heir, "recover", dead->spec.name, "--mode", "0640");
	assert_int_equal(json_array_size(json_at(report, "volumes")), 2);
	assert_string_equal(outcome_of(report, "db"), "attached");
	assert_string_equal(outcome_of(report, "unsent"), "skipped");
	path = json_text_at(report, "volumes.0.path");
	assert_int_equal(stat(path, &socket), 0);
	assert_int_equal(socket.st_mode & 0777, 0640);
	assert_int_equal(json_integer_at(CTL_JSON(heir, "info", "db"), "iops_limit"), 5000);
	sandbox_verify(sandbox_connect(path, replica, (struct vhost_driver_options){ 0 }));

	assert_null(strstr(CTL_OK(heir, "recover", dead->spec.name), "db"));
	assert_int_equal(json_integer_at(CTL_JSON(heir, "info", "db"), "attachment.connections"), 1);
	/* This leaves the store as a recovery does that ends between taking a volume and attaching it. */
	CTL_OK(heir, "detach", "db");
	assert_contains(squeezed(CTL_OK(heir, "recover", dead->spec.name)),
			"db skipped - it was taken from that node earlier");
	CTL_FAILS(heir, "is this node", "recover", heir->spec.name);
	CTL_FAILS(heir, "knows no node", "recover", "nobody");
}

static void recoveries_at_once_share_the_volumes(void)
{
	enum {
		VOLUMES = 12
	};
	struct cluster *cluster = cluster_on_dir();
	struct node *dead = cluster_node(cluster, NULL), *a = cluster_node(cluster, NULL),
		    *b = cluster_node(cluster, NULL);
	struct process *runs[3];

	for (int i = 0; i < VOLUMES; i++)
		attach_new(dead, rig_format("v%d", i));
	node_kill(dead);
	for (size_t i = 0; i < ARRAY_LEN(runs); i++)
		runs[i] = node_begin(i ? a : b, LIST("recover", dead->spec.name));
	for (size_t i = 0; i < ARRAY_LEN(runs); i++)
		assert_int_equal(process_wait(runs[i]), 0);
	assert_int_equal(node_count(a, "attachments") + node_count(b, "attachments"), VOLUMES);
	assert_int_equal(count_owned(a, a->spec.name), node_count(a, "attachments"));
	CTL_OK(a, "drain");
	CTL_OK(b, "drain");
	assert_int_equal(node_count(a, "fenced_volumes") + node_count(b, "fenced_volumes"), 0);
}

static void a_volume_that_fails_does_not_stop_the_others(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *dead = cluster_node(cluster, NULL), *heir = cluster_node(cluster, NULL);
	struct output output;

	attach_new(dead, "blocked");
	attach_new(dead, "fine");
	CTL_OK(heir, "attach", "blocked", "--read-only");
	node_kill(dead);
	output = CTL(heir, "recover", dead->spec.name, "--force");
	assert_int_equal(output.status, 1);
	assert_contains(squeezed(output.out), "blocked failed - blocked is attached here already");
	assert_contains(squeezed(output.out), "fine attached ");
	assert_contains(output.err, "1 volume(s)");
	CTL_OK(heir, "detach", "blocked");
	assert_string_equal(outcome_of(CTL_JSON(heir, "recover", dead->spec.name, "--force"), "blocked"),
			    "attached");
}

static void a_node_that_writes_is_not_recovered_without_force(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *alive = cluster_node(cluster, NULL),
		    *other = cluster_node(cluster, LIST("--checkpoint-interval", "1m"));
	struct sandbox *sandbox = sandbox_create(alive, "db", MIB, MIB);
	struct process *recover = node_begin(other, LIST("recover", alive->spec.name));

	while (process_is_running(recover)) {
		sandbox_write(sandbox, 0, 4096);
		node_ask(alive, "POST", "/v1/volumes/db/checkpoint", NULL);
		rig_sleep_ms(200);
	}
	assert_int_equal(process_wait(recover), 1);
	assert_contains(process_log(recover), "is alive: it has just written");
	CTL_OK(alive, "checkpoint", "db");
	assert_string_equal(outcome_of(CTL_JSON(other, "recover", alive->spec.name, "--force"), "db"),
			    "attached");
	CTL_FAILS(alive, "fenced", "checkpoint", "db");
	assert_int_equal(count_owned(alive, alive->spec.name), 0);
}

static void a_node_that_answers_is_told_from_a_successor_at_its_address(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, LIST("--listen", rig_format("127.0.0.1:%u", port_free()),
						       "--token-file", temp_file("token")));
	struct node *other = cluster_node(cluster, NULL);
	const char *id = json_text_at(CTL_JSON(node, "status"), "node_id");

	attach_new(node, "idle");
	CTL_FAILS(other, "is alive: it answers at http://127.0.0.1", "recover", node->spec.name);
	node_wipe(node);
	node_start(node);
	CTL_FAILS(other, id, "recover", node->spec.name);
	assert_string_equal(outcome_of(CTL_JSON(node, "recover", node->spec.name), "idle"), "attached");
}

static void a_cordoned_node_takes_nothing_new_and_serves_what_it_has(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "busy", MIB, MIB);
	const char *const *const refused[] = {
		LIST("create", "new", "--size", "1M"),
		LIST("import", "new", temp_file("data"), "--format", "raw"),
		LIST("fork", "busy", "--count", "1", "--ephemeral", "--expires", "1h"),
		LIST("attach", "free"),
		LIST("attach", "free", "--read-only"),
		LIST("attach", "theirs", "--incoming"),
		LIST("attach", "theirs", "--force"),
		LIST("recover", other->spec.name, "--force"),
	};

	CTL_OK(node, "create", "free", "--size", "1M");
	attach_new(other, "theirs");
	CTL_OK(node, "cordon");
	CTL_OK(node, "cordon");
	node_crash_and_restart(node);
	for (size_t i = 0; i < ARRAY_LEN(refused); i++)
		node_refuses(node, "is cordoned", refused[i]);
	WAIT_UNTIL(json_is_true(json_at(node_as_seen_by(other, node), "cordoned")));
	CTL_FAILS(other, "is cordoned", "handover", "theirs", "--to", node->spec.name);
	CTL_OK(other, "checkpoint", "theirs");
	assert_contains(CTL_OK(other, "nodes"), " cordoned ");
	assert_contains(CTL_OK(node, "status"), "Cordoned");
	assert_true(json_is_true(json_at(CTL_JSON(node, "residency", "free"), "cordoned")));
	assert_contains(RUN_OK("curl", "-s", "--unix-socket", node->socket, "http://blkd/metrics"),
			"\nblkd_cordoned 1\n");

	/* These are the calls with which blkvm saves a guest. */
	sandbox_write(sandbox, 0, 4096);
	CTL_OK(node, "attach", "busy");
	CTL_OK(node, "snapshot", "busy@s", "--wait");
	node_ask(node, "PUT", "/v1/volumes/memory",
		 "{\"size_bytes\": 4096, \"ephemeral\": true, \"expires_in_seconds\": 600}");
	node_ask(node, "PUT", "/v1/volumes/memory/attachment", NULL);
	node_ask(node, "POST", "/v1/sandboxes/box",
		 "{\"keep\": 2, \"writer\": \"w\", \"first\": true, \"wait\": true, \"parts\": [{\"name\": "
		 "\"memory\", \"ref\": \"memory\"}, "
		 "{\"name\": \"disk0\", \"ref\": \"busy\"}]}");
	node_ask(node, "POST", "/v1/sandboxes/box/reservation", "{\"keep\": 2, \"writer\": \"w\"}");
	replica_check_export(sandbox->replica, other, "box@disk0");
	assert_contains(RUN_OK("curl", "-s", "--unix-socket", node->socket, "-X", "PUT", "-d",
			       "{\"writer\": \"new\", \"force\": true}",
			       "http://blkd/v1/sandboxes/box/writer"),
			"\"cordoned\"");
	node_ask(node, "PATCH", "/v1/sandboxes/box/writer", "{\"writer\": \"w\", \"state\": \"stopped\"}");

	CTL_OK(node, "uncordon");
	node_crash_and_restart(node);
	CTL_OK(node, "attach", "free");
	WAIT_UNTIL(json_is_false(json_at(node_as_seen_by(other, node), "cordoned")));
}

static void a_cordon_needs_no_store_and_reaches_it_later(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_direct_node(cluster);
	struct proxy_rule *outage;

	CTL_OK(node, "create", "disk", "--size", "1M", "--label", "k=v");
	CTL_OK(node, "fork", "disk", "local", "--ephemeral", "--label", "k=v");
	outage = PROXY_RULE(cluster->proxy, PROXY_FAIL);
	assert_true(json_is_true(json_at(CTL_JSON(node, "cordon"), "cordoned")));
	CTL_FAILS(node, "is cordoned", "attach", "disk");
	CTL_OK(node, "attach", "local");
	CTL_FAILS(node, "nothing was removed", "rm", "--label", "k=v");
	assert_int_equal(node_count(node, "local_volumes"), 1);
	assert_true(json_is_false(json_at(node_as_seen_by(other, node), "cordoned")));
	proxy_remove(outage);
	WAIT_UNTIL(json_is_true(json_at(node_as_seen_by(other, node), "cordoned")));
	node_stop(node);
	proxy_stop(cluster->proxy);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(nodes_and_owners_are_listed),
		rig_test(recover_attaches_what_a_dead_node_had_attached),
		rig_test(recoveries_at_once_share_the_volumes),
		rig_test(a_volume_that_fails_does_not_stop_the_others),
		rig_test(a_node_that_writes_is_not_recovered_without_force),
		rig_test(a_node_that_answers_is_told_from_a_successor_at_its_address),
		rig_test(a_cordoned_node_takes_nothing_new_and_serves_what_it_has),
		rig_test(a_cordon_needs_no_store_and_reaches_it_later),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
