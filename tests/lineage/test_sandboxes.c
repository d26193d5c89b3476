/* Sandbox snapshots on real daemons: a scripted guest's memory and disk, saved under one name. */
#include <string.h>
#include <unistd.h>

#include "tests/promises/cluster.h"

#define PARTS "\"parts\": [{\"name\": \"memory\", \"ref\": \"ram\"}, {\"name\": \"disk\", \"ref\": \"root\"}]"

struct guest {
	struct sandbox *memory, *disk;
	struct prng prng;
};

struct state {
	const struct replica *memory, *disk;
};

static struct guest guest_start(struct node *node, uint64_t memory_bytes)
{
	struct guest guest = { .disk = sandbox_create(node, "root", MIB, MIB / 2), .prng = { 7 } };

	node_ask(node, "PUT", "/v1/volumes/ram",
		 rig_format("{\"size_bytes\": %lu, \"ephemeral\": true}", memory_bytes));
	guest.memory = sandbox_open(node, "ram", replica_new(memory_bytes));
	sandbox_write(guest.memory, 0, memory_bytes / 2);
	return guest;
}

static struct state guest_run(struct guest *guest)
{
	sandbox_scatter(guest->memory, &guest->prng, 5);
	sandbox_scatter(guest->disk, &guest->prng, 5);
	return (struct state){ replica_copy(guest->memory->replica), replica_copy(guest->disk->replica) };
}

static void guest_stop(struct guest *guest)
{
	sandbox_close(guest->memory);
	sandbox_close(guest->disk);
}

static json_t *take(struct node *node, const char *name, const char *more)
{
	return node_ask(node, "POST", rig_format("/v1/sandboxes/%s", name),
			rig_format("{" PARTS "%s}", more));
}

static json_t *restore(struct node *node, const char *ref)
{
	return node_ask(node, "POST", rig_format("/v1/sandboxes/%s/forks", ref), "{\"ephemeral\": true}");
}

static void check_restores(struct node *node, const char *ref, struct state state)
{
	json_t *forks = restore(node, ref);
	const char *memory = json_text_at(forks, "parts.0.volume"),
		   *disk = json_text_at(forks, "parts.1.volume");

	replica_check_export(state.memory, node, memory);
	replica_check_export(state.disk, node, disk);
	node_ask(node, "POST", "/v1/remove", rig_format("{\"refs\": [\"%s\", \"%s\"]}", memory, disk));
}

static bool is_listed(struct node *node, const char *name)
{
	return json_array_size(
		json_at(node_ask(node, "GET", rig_format("/v1/volumes?prefix=%s", name), NULL), "items"));
}

static void a_sandbox_snapshot_outlives_its_sources_and_its_node(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *first = cluster_node(cluster, LIST("--node", "first")),
		    *second = cluster_node(cluster, NULL);
	struct guest guest = guest_start(first, 2 * MIB);
	struct state saved = guest_run(&guest);
	json_t *item = take(first, "box", ", \"labels\": {\"scope\": \"all\"}");

	assert_string_equal(json_text_at(item, "parts.0.ref"), "box@1.memory");
	guest_run(&guest);
	check_restores(first, "box", saved);
	CTL_OK(first, "checkpoint", "box");
	guest_stop(&guest);
	CTL_OK(first, "rm", "--force", "ram", "root");
	node_wipe(first);
	CTL_OK(second, "retire", "first");
	CTL_OK(second, "gc", "--grace", "0");

	item = CTL_JSON(second, "info", "box");
	assert_string_equal(json_text_at(item, "labels.scope"), "all");
	assert_int_equal(json_integer_at(item, "size_bytes"), 3 * MIB);
	check_restores(second, "box", saved);
	replica_check_export(saved.disk, second, "box@disk");

	CTL_OK(second, "rm", "box");
	CTL_OK(second, "gc", "--grace", "0");
	assert_int_equal(cluster_stored(cluster, "packs").count, 0);
}

static void a_checkpoint_does_not_wait_for_later_snapshots(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct guest guest = guest_start(node, MIB);
	struct process *checkpoint;

	proxy_set_latency(cluster->proxy, 100);
	take(node, "box", ", \"keep\": 2");
	checkpoint = node_begin(node, LIST("checkpoint", "box"));
	WAIT_UNTIL((sandbox_write(guest.memory, 0, REPLICA_BLOCK), take(node, "box", ", \"keep\": 2"),
		    !process_is_running(checkpoint)));
	assert_int_equal(process_wait(checkpoint), 0);
}

static json_t *forked_disk(struct node *node, const char *ref, const char *body)
{
	json_t *forks = node_ask(node, "POST", rig_format("/v1/sandboxes/%s/forks", ref), body);

	return CTL_JSON(node, "info", json_text_at(forks, "parts.1.volume"));
}

static void a_restored_disk_keeps_its_labels_limits_and_schedule(void)
{
	const char *store = store_dir_url();
	struct node *node = NODE(.name = "a", .store = store);
	json_t *saved, *disk;

	CTL_OK(node, "create", "ram", "--size", "1M");
	CTL_OK(node, "create", "root", "--size", "1M", "--label", "job=7", "--snapshot-every", "5m",
	       "--snapshot-keep", "4");
	CTL_OK(node, "limit", "root", "--iops", "100", "--bandwidth", "2M", "--dirty", "3M");
	saved = CTL_JSON(node, "info", "root");
	take(node, "box", ", \"wait\": true");
	node = NODE(.name = "b", .store = store);
	disk = forked_disk(node, "box", "{}");
	for (const char *const *key = LIST("labels", "iops_limit", "bandwidth_limit_bytes",
					   "dirty_limit_bytes", "snapshot_every_seconds", "snapshot_keep");
	     *key; key++)
		assert_true(json_equal(json_at(disk, *key), json_at(saved, *key)));

	disk = forked_disk(node, "box", "{\"ephemeral\": true, \"labels\": {\"job\": \"8\"}}");
	assert_string_equal(json_text_at(disk, "labels.job"), "8");
	assert_int_equal(json_integer_at(disk, "iops_limit"), 100);
	assert_true(json_number_value(json_at(disk, "snapshot_every_seconds")) == 0);
}

static void commands_accept_the_name_of_a_sandbox_snapshot(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *first = cluster_node(cluster, NULL), *node = cluster_node(cluster, NULL);
	struct guest guest = guest_start(first, 2 * MIB);
	const int64_t bytes = MIB + MIB / 2;

	take(first, "box", ", \"wait\": true");
	assert_contains(CTL_OK(node, "list"), "sandbox");
	assert_contains(CTL_OK(node, "list", "box"), "box@1.disk");
	assert_contains(CTL_OK(node, "info", "box"), "box@1.memory, 2 MiB, from ram");
	assert_contains(CTL_OK(node, "tree", "box"), "box@1.memory");
	assert_contains(CTL_OK(node, "tree", "root"), "box@1.disk");
	assert_int_equal(json_integer_at(CTL_JSON(node, "verify", "box"), "checked_bytes"), bytes);
	assert_int_equal(json_integer_at(CTL_JSON(node, "residency", "box"), "bytes"), bytes);
	assert_int_equal(json_integer_at(CTL_JSON(node, "warm", "box", "--pin"), "bytes"), bytes);
	assert_int_equal(json_integer_at(CTL_JSON(node, "residency", "box@1"), "cached_bytes"), bytes);
	assert_int_equal(json_integer_at(CTL_JSON(node, "residency", "box"), "pinned_bytes"), bytes);
	assert_int_equal(json_integer_at(CTL_JSON(node, "evict", "box"), "evicted_bytes"), bytes);

	CTL_REFUSED(node, "not a disk", "attach", "box");
	CTL_REFUSED(node, "not a disk", "fork", "box@1", "copy");
	CTL_REFUSED(node, "not a disk", "snapshot", "box@2");
	CTL_REFUSED(node, "not a disk", "resize", "box", "1G");
	CTL_REFUSED(node, "not a disk", "rollback", "box@1.disk");
	CTL_REFUSED(node, "exists already", "create", "box", "--size", "3M");
	CTL_REFUSED(node, "is a part", "rm", "box@1.disk");
	CTL_REFUSED(node, "is the latest", "rm", "box@1");
	guest_stop(&guest);
}

static void a_series_keeps_its_newest_and_goes_on_elsewhere(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *first = cluster_node(cluster, NULL), *second = cluster_node(cluster, NULL);
	struct guest guest = guest_start(first, 8 * MIB);
	struct state states[6];
	int64_t uploaded = 0;
	json_t *forks;

	for (int number = 1; number <= 5; number++) {
		states[number] = guest_run(&guest);
		uploaded = node_count(first, "store.uploaded_bytes");
		take(first, "box", number < 4 ? ", \"keep\": 3" : ", \"keep\": 3, \"wait\": true");
	}
	/* A twentieth of nine MiB has changed. */
	assert_in_range(node_count(first, "store.uploaded_bytes") - uploaded, 256 * KIB, MIB);
	node_ask(first, "POST", "/v1/sandboxes/box/reservation", "{\"keep\": 3}");
	guest_stop(&guest);
	node_wipe(first);

	CTL_OK(second, "gc", "--grace", "0");
	CTL_REFUSED(second, "no snapshot 2", "info", "box@2");
	check_restores(second, "box@3", states[3]);
	CTL_OK(second, "checkpoint", "box");
	forks = restore(second, "box");
	assert_int_equal(json_integer_at(forks, "number"), 5);
	node_ask(second, "POST", "/v1/sandboxes/box",
		 rig_format(
			 "{\"keep\": 3, \"wait\": true, \"parts\": [{\"name\": \"memory\", \"ref\": \"%s\"}, "
			 "{\"name\": \"disk\", \"socket\": \"%s\"}]}",
			 json_text_at(forks, "parts.0.volume"), node_attach(second, "box@4.disk", NULL)));
	CTL_OK(second, "rm", "box@5");
	assert_int_equal(node_snapshot_count(second, "box"), 2 * 3);
	CTL_OK(second, "gc", "--grace", "0");
	check_restores(cluster_node(cluster, NULL), "box",
		       (struct state){ states[5].memory, states[4].disk });
}

static void a_reserved_sandbox_snapshot_is_taken_and_forked_in_an_outage(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_direct_node(cluster);
	struct guest guest = guest_start(node, MIB);
	struct state saved = guest_run(&guest);

	node_ask(node, "POST", "/v1/sandboxes/box/reservation", NULL);
	assert_false(is_listed(node, "box"));
	proxy_refuse(cluster->proxy, true);
	assert_string_equal(json_text_at(take(node, "box", ""), "state"), "local");
	guest_run(&guest);
	node_crash_and_restart(node);
	check_restores(node, "box", saved);
	assert_false(is_listed(other, "box"));
	CTL_REFUSED(other, "no sandbox snapshot", "info", "box");

	proxy_refuse(cluster->proxy, false);
	WAIT_UNTIL(is_listed(other, "box"));
	check_restores(other, "box", saved);
	guest_stop(&guest);
}

static void check_latest(struct node *node, const struct state *states, int64_t at_least)
{
	int64_t number = json_integer_at(node_ask(node, "GET", "/v1/volumes/box", NULL), "number");

	assert_in_range(number, at_least, at_least + 1);
	assert_int_equal(node_snapshot_count(node, "box"), 3);
	check_restores(node, "box", states[number]);
}

/* The daemon is killed at each write to the store in turn, which lands before the kill or long after it. */
static void a_kill_at_any_write_leaves_a_whole_sandbox_snapshot(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_direct_node(cluster);
	struct guest guest = guest_start(node, MIB);
	struct state states[64] = { [1] = guest_run(&guest) };
	int64_t number = json_integer_at(take(node, "box", ", \"keep\": 1, \"wait\": true"), "number");
	unsigned kills = 0;

	for (;; kills++) {
		struct proxy_rule *held;
		struct process *call;

		assert_true(kills + 2 < ARRAY_LEN(states));
		states[number + 1] = guest_run(&guest);
		held = PROXY_RULE(cluster->proxy, kills % 2 ? PROXY_HOLD_REPLY : PROXY_HOLD,
				  .verbs = PROXY_PUT, .skip = kills / 2);
		call = process_start((struct process_spec){
			LIST("curl", "-fs", "--unix-socket", node->socket, "http://blkd/v1/sandboxes/box",
			     "-d", rig_format("{%s, \"keep\": 1, \"wait\": true}", PARTS)) });
		WAIT_UNTIL(proxy_hits(held) || !process_is_running(call));
		if (!proxy_hits(held))
			break;
		node_kill(node);
		process_wait(call);
		check_latest(other, states, number);
		CTL_OK(other, "gc", "--grace", "0");
		proxy_remove(held);
		node_start(node);
		CTL_OK(node, "checkpoint", "box");
		check_latest(other, states, number);
		number = json_integer_at(node_ask(other, "GET", "/v1/volumes/box", NULL), "number");
	}
	assert_true(kills >= 8);
	proxy_remove_all(cluster->proxy);
	check_latest(cluster_direct_node(cluster), states, number + 1);
	guest_stop(&guest);
}

static void what_a_dead_client_or_node_leaves_is_cleared(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL), *dead = cluster_node(cluster, NULL);
	struct guest guest = guest_start(node, MIB);
	struct state saved = guest_run(&guest);

	node_ask(node, "POST", "/v1/sandboxes/restarted/reservation", NULL);
	node_crash_and_restart(node);
	WAIT_UNTIL(CTL(node, "create", "restarted", "--size", "1M").status == 0);

	node_ask(dead, "POST", "/v1/sandboxes/box/reservation", NULL);
	node_wipe(dead);
	take(node, "box", ", \"wait\": true");
	check_restores(node, "box", saved);

	node_ask(node, "PUT", "/v1/volumes/scratch",
		 "{\"size_bytes\": 512, \"ephemeral\": true, \"expires_in_seconds\": 0.1}");
	WAIT_UNTIL(!is_listed(node, "scratch"));
	node_ask(node, "POST", "/v1/sandboxes/drained/reservation", NULL);
	guest_stop(&guest);
	assert_int_equal(json_integer_at(CTL_JSON(node, "drain"), "local_volumes"), 0);
}

static void a_restore_saves_a_hot_set_for_later_restores(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *first = cluster_node(cluster, NULL), *second = cluster_node(cluster, NULL), *third;
	struct guest guest = guest_start(first, 8 * MIB);
	const char *fork;
	struct sandbox *disk;
	json_t *forks;

	take(first, "box", ", \"wait\": true");
	fork = json_text_at(restore(second, "box"), "parts.1.volume");
	disk = sandbox_open(second, fork, replica_copy(guest.disk->replica));
	sandbox_read(disk, 64 * KIB, 8 * KIB);
	node_ask(second, "POST", "/v1/volumes/box@disk/hot", rig_format("{\"from\": \"%s\"}", fork));
	node_ask(second, "POST", "/v1/volumes/box@memory/hot", "{\"ranges\": [[2097152, 4096], [0, 8192]]}");
	CTL_OK(second, "gc", "--grace", "0");

	third = cluster_node(cluster, NULL);
	assert_int_equal(json_integer_at(CTL_JSON(third, "residency", "box"), "hot_bytes"), 20 * KIB);
	forks = restore(third, "box");
	fork = json_text_at(forks, "parts.0.volume");
	assert_int_equal(json_integer_at(node_ask(third, "GET", rig_format("/v1/volumes/%s/hot", fork), NULL),
					 "ranges.1.0"),
			 2 * MIB);
	node_attach(third, fork, NULL);
	node_attach(third, json_text_at(forks, "parts.1.volume"), NULL);
	WAIT_UNTIL(json_integer_at(node_ask(third, "GET", "/v1/volumes/box/residency", NULL),
				   "hot_cached_bytes") == 20 * KIB);
	check_restores(third, "box", (struct state){ guest.memory->replica, guest.disk->replica });
	sandbox_close(disk);
	guest_stop(&guest);
}

static void saving_a_hot_set_gives_way_to_the_next_snapshot_of_a_series(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *writer = cluster_direct_node(cluster), *restorer = cluster_node(cluster, NULL);
	struct guest guest = guest_start(writer, MIB);
	struct proxy_rule *commit =
		PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_PUT, .prefix = "heads/box", .skip = 1);
	struct state saved;
	const char *job;

	take(writer, "box", ", \"keep\": 1, \"wait\": true");
	job = json_text_at(node_ask(restorer, "POST", "/v1/volumes/box@memory/hot?async=true",
				    "{\"ranges\": [[0, 4096]]}"),
			   "id");
	WAIT_UNTIL(proxy_hits(commit));
	saved = guest_run(&guest);
	take(writer, "box", ", \"keep\": 1, \"wait\": true");
	proxy_remove(commit);
	assert_string_equal(
		json_text_at(node_ask(restorer, "GET", rig_format("/v1/jobs/%s?wait=1m", job), NULL),
			     "error.code"),
		"fenced");
	WAIT_UNTIL(node_count(restorer, "local_volumes") == 0);
	check_restores(restorer, "box", saved);
	guest_stop(&guest);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_sandbox_snapshot_outlives_its_sources_and_its_node),
		rig_test(a_restored_disk_keeps_its_labels_limits_and_schedule),
		rig_test(commands_accept_the_name_of_a_sandbox_snapshot),
		rig_test(a_checkpoint_does_not_wait_for_later_snapshots),
		rig_test(a_series_keeps_its_newest_and_goes_on_elsewhere),
		rig_test(a_reserved_sandbox_snapshot_is_taken_and_forked_in_an_outage),
		rig_test(a_kill_at_any_write_leaves_a_whole_sandbox_snapshot),
		rig_test(what_a_dead_client_or_node_leaves_is_cleared),
		rig_test(a_restore_saves_a_hot_set_for_later_restores),
		rig_test(saving_a_hot_set_gives_way_to_the_next_snapshot_of_a_series),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
