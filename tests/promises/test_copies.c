/* Data directories that are copied, cloned or restored from a backup must harm nothing that was committed. */
#include <string.h>

#include "blkd/schema/node_record.h"
#include "tests/objstore/client.h"
#include "tests/promises/cluster.h"

/* Copying the files changes their times. Copying the whole device, as a disk snapshot does, changes none. */
enum restore {
	RESTORE_FILES,
	RESTORE_DEVICE
};

static const char *copy_of(const struct node *node)
{
	const char *copy = temp_path("copy");

	RUN_OK("cp", "-a", node->spec.data_dir, copy);
	return copy;
}

static const char *back_up(struct node *node)
{
	const char *copy;

	node_stop_at_once(node);
	copy = copy_of(node);
	node_start(node);
	return copy;
}

static void put_back_rocksdb(const struct node *node, const char *copy)
{
	temp_remove(rig_format("%s/meta", node->spec.data_dir));
	RUN_OK("cp", "-a", rig_format("%s/meta", copy), node->spec.data_dir);
}

static void put_back(struct node *node, const char *copy, enum restore how)
{
	const char *dir = node->spec.data_dir;

	node_stop_at_once(node);
	if (how == RESTORE_FILES) {
		temp_remove(dir);
		RUN_OK("cp", "-a", copy, dir);
		return;
	}
	put_back_rocksdb(node, copy);
	RUN_OK("dd", rig_format("if=%s/cache", copy), rig_format("of=%s/cache", dir), "bs=1M",
	       "conv=notrunc");
}

static struct node *start_clone(const struct node *original, const char *copy, const char *name)
{
	struct node_spec spec = original->spec;

	spec.data_dir = copy;
	spec.name = name;
	return node_start(node_new(spec));
}

static const char *id_of(struct node *node)
{
	return json_text_at(CTL_JSON(node, "status"), "node_id");
}

static struct replica *commit_new_volume(struct node *node, const char *name)
{
	struct replica *replica = sandbox_close(sandbox_create(node, name, 2 * MIB, 2 * MIB));

	CTL_OK(node, "detach", name);
	return replica;
}

static const char *leftover_of(struct node *node, const char *name)
{
	json_t *item;
	size_t i;

	WAIT_UNTIL(node_count(node, "fenced_volumes") > 0);
	json_array_foreach(json_at(CTL_JSON(node, "list", "--local"), "items"), i, item) {
		const char *from = json_string_value(json_object_get(item, "fenced_from"));

		if (from && strcmp(from, name) == 0)
			return json_text_at(item, "volume");
	}
	rig_fail("%s was not set aside", name);
}

static void check_says_it_has_a_new_id(struct node *node, const char *former_id)
{
	json_t *status = CTL_JSON(node, "status");

	assert_string_not_equal(json_text_at(status, "node_id"), former_id);
	assert_string_equal(json_text_at(status, "former_node_id"), former_id);
	assert_contains(json_text_at(status, "identity_notice"), "new id");
	assert_contains(node_log(node), rig_format("blkctl retire %s", former_id));
}

static void check_restore_overwrites_no_pack(enum restore how)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);
	const char *id = id_of(node), *copy = back_up(node);
	struct replica *first = commit_new_volume(node, "first"), *second;

	put_back(node, copy, how);
	node_start(node);
	second = commit_new_volume(node, "second");
	cluster_check_cold(cluster, "first", first);
	cluster_check_cold(cluster, "second", second);
	check_says_it_has_a_new_id(node, id);
}

static void restored_files_overwrite_no_pack(void)
{
	check_restore_overwrites_no_pack(RESTORE_FILES);
}

static void a_restored_device_overwrites_no_pack(void)
{
	check_restore_overwrites_no_pack(RESTORE_DEVICE);
}

static void a_directory_restored_during_an_outage_overwrites_nothing_and_keeps_its_writes(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct replica *empty = sandbox_close(sandbox_create(node, "disk", MIB, 0)), *first;
	const char *copy = back_up(node);
	struct sandbox *guest;

	first = commit_new_volume(node, "first");
	put_back(node, copy, RESTORE_DEVICE);
	proxy_refuse(cluster->proxy, true);
	guest = sandbox_open(node_start(node), "disk", empty);
	sandbox_write(guest, 0, MIB);
	sandbox_flush(guest);
	proxy_refuse(cluster->proxy, false);

	CTL(node, "checkpoint", "disk");
	cluster_check_cold(cluster, "first", first);
	CTL_OK(node, "fork", leftover_of(node, "disk"), "rescued", "--wait");
	cluster_check_cold(cluster, "rescued", guest->replica);
}

static void a_node_keeps_its_id_and_volumes_through_stops_crashes_and_a_move(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *guest = sandbox_create(node, "disk", MIB, MIB);
	const char *id = id_of(node);

	node_crash_and_restart(node);
	CTL_OK(node, "checkpoint", "disk");
	sandbox_write(guest, 0, 64 * KIB);
	node_stop_at_once(node);
	node->spec.data_dir = copy_of(node);
	node_start(node);
	sandbox_write(guest, 64 * KIB, 64 * KIB);
	CTL_OK(node, "checkpoint", "disk");

	assert_string_equal(id_of(node), id);
	assert_int_equal(node_count(node, "fenced_volumes"), 0);
	cluster_check_cold(cluster, "disk", guest->replica);
}

/*
 * Only the original's GC root protects the fork's data, and the clone's node record would not have that root.
 */
static void check_clone_spares_the_originals_fork(const char *clone_name)
{
	struct cluster *cluster = cluster_on_dir();
	struct replica *base = cluster_seed(cluster, "base", 2 * MIB), *ours, *theirs;
	struct node *original = cluster_node(cluster, NULL), *clone;
	const char *id = id_of(original), *image = back_up(original);
	json_t *forked = CTL_JSON(original, "fork", "base", "--count", "1", "--ephemeral");
	struct sandbox *fork = sandbox_open(original, json_text_at(forked, "names.0"), base);

	ours = commit_new_volume(original, "ours");
	clone = start_clone(original, image, clone_name ? clone_name : original->spec.name);
	theirs = commit_new_volume(clone, "theirs");
	CTL_OK(clone, "rm", "base");
	CTL_OK(clone, "gc", "--grace", "0");

	sandbox_verify(fork);
	cluster_check_cold(cluster, "ours", ours);
	cluster_check_cold(cluster, "theirs", theirs);
	check_says_it_has_a_new_id(clone, id);
	assert_string_equal(id_of(original), id);
}

static void a_machine_image_under_another_name_is_a_new_node(void)
{
	check_clone_spares_the_originals_fork("clone");
}

static void a_machine_image_under_the_same_name_is_a_new_node(void)
{
	check_clone_spares_the_originals_fork(NULL);
}

static void a_copy_of_a_running_node_sets_its_unsent_writes_aside_and_leaves_the_original_alone(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *original = cluster_node(cluster, NULL), *clone;
	struct sandbox *guest = sandbox_create(original, "disk", MIB, MIB);
	const char *id = id_of(original), *image;
	struct replica *when_copied;

	sandbox_flush(guest);
	when_copied = replica_copy(guest->replica);
	process_signal(original->process, SIGSTOP);
	image = copy_of(original);
	process_signal(original->process, SIGCONT);
	clone = start_clone(original, image, original->spec.name);

	CTL_REFUSED(clone, rig_format("another node called %s", original->spec.name), "attach", "disk");
	check_says_it_has_a_new_id(clone, id);
	replica_check_export(when_copied, clone, leftover_of(clone, "disk"));
	sandbox_write(guest, 0, MIB);
	CTL_OK(original, "checkpoint", "disk");
	cluster_check_cold(cluster, "disk", guest->replica);
}

/* Each copy looks like a stopped node that was moved, so the one that starts first keeps the id. */
static void of_two_copies_of_a_stopped_node_the_later_one_gives_way(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *original = cluster_node(cluster, NULL), *clone;
	struct replica *replica = sandbox_close(sandbox_create(original, "disk", MIB, MIB));
	const char *id = id_of(original);
	struct sandbox *guest;

	node_stop_at_once(original);
	clone = start_clone(original, copy_of(original), original->spec.name);
	CTL_OK(clone, "detach", "disk");
	guest = sandbox_open(clone, "disk", replica);
	sandbox_write(guest, 0, MIB);
	CTL_OK(clone, "checkpoint", "disk");

	leftover_of(node_start(original), "disk");
	check_says_it_has_a_new_id(original, id);
	sandbox_write(guest, 0, 64 * KIB);
	CTL_OK(clone, "checkpoint", "disk");
	cluster_check_cold(cluster, "disk", guest->replica);
}

static void a_directory_older_than_the_store_serves_nothing_stale_and_calls_nothing_durable_that_is_not(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct replica *replica = cluster_seed(cluster, "disk", 2 * MIB);
	struct node *node = cluster_node(cluster, NULL), *other = cluster_node(cluster, NULL);
	struct sandbox *guest = sandbox_open(node, "disk", replica);
	const char *id = id_of(node), *copy = back_up(node), *leftover;

	sandbox_write(guest, 0, 2 * MIB);
	sandbox_close(guest);
	CTL_OK(node, "checkpoint", "disk");
	CTL_OK(node, "gc", "--grace", "0");
	put_back(node, copy, RESTORE_FILES);
	node_start(node);

	assert_int_equal(node_count(node, "attachments"), 0);
	check_says_it_has_a_new_id(node, id);
	leftover = leftover_of(node, "disk");
	CTL_REFUSED(node, "collected", "fork", leftover, "rescued", "--wait");
	CTL_REFUSED(other, "rescued", "info", "rescued");
	CTL_OK(node, "gc", "--grace", "0");
	CTL_OK(other, "gc", "--grace", "0");

	CTL_OK(node, "retire", id);
	sandbox_verify(sandbox_open(node, "disk", replica));
}

static int use_up_counters(struct client *client, void *id)
{
	struct node_record record = { 0 };
	int rc = node_record_get(client->bucket, strtoull(id, NULL, 16), &record, &client->err);

	record.counter_limit = (UINT64_C(1) << 52) - 1;
	if (rc == 0)
		rc = node_record_swap(client->bucket, &record, &client->err);
	free(record.gc_roots.items);
	return rc;
}

/* RocksDB is two starts and a few segments ahead of the cache file, and later falls back. */
static void a_directory_whose_rocksdb_was_copied_later_keeps_what_is_flushed_from_then_on(void)
{
	struct node *node = cluster_node(cluster_on_dir(), LIST("--checkpoint-interval", "0"));
	const char *early = back_up(node), *late;
	struct sandbox *sandbox;

	node_crash_and_restart(node);
	sandbox_close(sandbox_create(node, "old", 6 * MIB, 6 * MIB));
	late = back_up(node);
	put_back(node, early, RESTORE_FILES);
	put_back_rocksdb(node, late);
	sandbox = sandbox_create(node_start(node), "new", MIB, MIB);
	sandbox_flush(sandbox);

	node_kill(node);
	put_back_rocksdb(node, early);
	node_start(node);
	replica_check_export(sandbox->replica, node, "new");
}

static void a_node_whose_pack_counters_are_used_up_goes_on_under_a_new_id(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);
	struct replica *before = commit_new_volume(node, "before"), *after;
	struct client *client = cluster_client(cluster);
	const char *id = id_of(node);

	node_stop_at_once(node);
	assert_int_equal(client_run(client, use_up_counters, (void *)id), 0);
	client_close(client);
	after = commit_new_volume(node_start(node), "after");
	check_says_it_has_a_new_id(node, id);
	cluster_check_cold(cluster, "before", before);
	cluster_check_cold(cluster, "after", after);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(restored_files_overwrite_no_pack),
		rig_test(a_restored_device_overwrites_no_pack),
		rig_test(a_directory_restored_during_an_outage_overwrites_nothing_and_keeps_its_writes),
		rig_test(a_node_keeps_its_id_and_volumes_through_stops_crashes_and_a_move),
		rig_test(a_machine_image_under_another_name_is_a_new_node),
		rig_test(a_machine_image_under_the_same_name_is_a_new_node),
		rig_test(a_copy_of_a_running_node_sets_its_unsent_writes_aside_and_leaves_the_original_alone),
		rig_test(of_two_copies_of_a_stopped_node_the_later_one_gives_way),
		rig_test(
			a_directory_older_than_the_store_serves_nothing_stale_and_calls_nothing_durable_that_is_not),
		rig_test(a_directory_whose_rocksdb_was_copied_later_keeps_what_is_flushed_from_then_on),
		rig_test(a_node_whose_pack_counters_are_used_up_goes_on_under_a_new_id),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
