/* What `copy` brings to another store, how little it sends, and what it refuses. */
#include <string.h>

#include "tests/copy/pair.h"

#define PARTS "\"parts\": [{\"name\": \"memory\", \"ref\": \"ram\"}, {\"name\": \"disk\", \"ref\": \"root\"}]"

static int64_t live_bytes(struct node *node)
{
	return json_integer_at(CTL_JSON(node, "gc", "--grace", "0"), "live_bytes");
}

static void check_same(struct node *node, struct node *other, const char *ref, const char *const *fields)
{
	json_t *here = CTL_JSON(node, "info", ref), *there = CTL_JSON(other, "info", ref);

	for (; *fields; fields++)
		assert_true(json_equal(json_at(here, *fields), json_at(there, *fields)));
}

/* A fork that has a few blocks of its own. */
static struct replica *fork_and_write(struct node *node, const char *ref, const char *name,
				      const struct replica *base, uint64_t offset_bytes)
{
	struct sandbox *guest;

	CTL_OK(node, "fork", ref, name);
	guest = sandbox_open(node, name, replica_copy(base));
	sandbox_write(guest, offset_bytes, 64 * KIB);
	sandbox_close(guest);
	CTL_OK(node, "detach", name);
	return guest->replica;
}

static void a_replica_has_the_data_snapshots_and_labels_of_its_source(void)
{
	struct pair pair = pair_on_dirs();
	struct node *node = pair_node(&pair, NULL), *there = cluster_node(pair.to, NULL);
	struct sandbox *guest = sandbox_create(node, "disk", 4 * MIB, 3 * MIB);
	struct replica *first = replica_copy(guest->replica);

	CTL_OK(node, "set", "disk", "--label", "team=a", "--expires", "1h", "--dedup", "off");
	CTL_OK(node, "snapshot", "disk@first", "--label", "note=b");
	sandbox_write(guest, MIB, 64 * KIB);
	CTL_OK(node, "snapshot", "disk@second");
	sandbox_write(guest, 3 * MIB, 64 * KIB);
	assert_int_equal(COPY(&pair, node, "disk@first"), 3 * MIB + 128 * KIB);
	replica_check_export(guest->replica, there, "disk");
	replica_check_export(first, there, "disk@first");
	check_same(node, there, "disk", LIST("id", "labels", "snapshot_count", "expires_at", "dedup"));
	check_same(node, there, "disk@second", LIST("id", "parent", "created_at"));
	check_same(node, there, "disk@first", LIST("labels"));
	assert_contains(CTL_OK(there, "tree", "disk"), "second");
	assert_int_equal(json_integer_at(CTL_JSON(node, "copy", "disk", "--to", pair.to->dir), "sent_bytes"),
			 0);

	sandbox_close(guest);
	CTL_OK(node, "detach", "disk");
	CTL_OK(node, "rollback", "disk@first");
	CTL_OK(node, "rm", "disk@second");
	assert_int_equal(COPY(&pair, node, "disk"), 0);
	assert_int_equal(node_snapshot_count(there, "disk"), 1);
	assert_in_range(live_bytes(there), 3 * MIB, 3 * MIB + 64 * KIB);
	replica_check_export(first, there, "disk");
	CTL_OK(there, "rm", "--recursive", "disk");
	CTL_OK(there, "gc", "--grace", "0");
	assert_int_equal(cluster_stored(pair.to, "packs").count, 0);
	assert_int_equal(cluster_stored(pair.to, "nodes").count, 3);
}

static void forks_share_their_base_whichever_is_copied_first(void)
{
	struct pair pair = pair_on_dirs();
	struct node *node = pair_node(&pair, NULL), *there = cluster_node(pair.to, NULL);
	struct replica *base = sandbox_close(sandbox_create(node, "base", 4 * MIB, 4 * MIB)), *forks[3];

	CTL_OK(node, "snapshot", "base@s", "--wait");
	for (size_t i = 0; i < ARRAY_LEN(forks); i++)
		forks[i] = fork_and_write(node, "base@s", rig_format("fork%zu", i), base, i * MIB);
	assert_int_equal(COPY(&pair, node, "fork0"), 4 * MIB);
	assert_int_equal(COPY(&pair, node, "fork1"), 128 * KIB);
	assert_int_equal(COPY(&pair, node, "base"), 0);
	/* Another node has no hints, and finds the parent by its name. */
	assert_int_equal(COPY(&pair, pair_node(&pair, NULL), "fork2"), 64 * KIB);
	assert_in_range(live_bytes(there), 4 * MIB, 4 * MIB + 256 * KIB);
	assert_string_equal(CTL_OK(there, "diff", "base@s", "fork1"),
			    CTL_OK(node, "diff", "base@s", "fork1"));

	CTL_OK(there, "rm", "--recursive", "base", "fork0");
	CTL_OK(there, "gc", "--grace", "0");
	replica_check_export(forks[1], there, "fork1");
	assert_in_range(COPY(&pair, node, "--all"), 64 * KIB, 128 * KIB);
	replica_check_export(forks[0], there, "fork0");
	replica_check_export(base, there, "base@s");
}

static void deduplicated_blocks_are_sent_once(void)
{
	struct pair pair = pair_on_dirs();
	struct node *node = pair_node(&pair, NULL), *there = cluster_node(pair.to, NULL);
	const char *image = import_random(node, "first", 2 * MIB), *twice = temp_path("twice");

	RUN_OK("sh", "-c", "cp $0 $1; dd if=$0 of=$1 bs=4K seek=300000", image, twice);
	CTL_OK(node, "import", "second", twice, "--format", "raw", "--base", "first");
	assert_int_equal(COPY(&pair, node, "second"), 2 * MIB);
	assert_int_equal(COPY(&pair, node, "first"), 0);
	check_image(there, "first", image);
	assert_string_equal(CTL_OK(there, "verify", "second"), CTL_OK(node, "verify", "second"));
	assert_in_range(live_bytes(there), 2 * MIB, 2 * MIB + 64 * KIB);
}

static bool store_shows(const struct cluster *cluster, const char *text)
{
	return RUN("grep", "-rqaF", text, cluster->dir).status == 0;
}

static void data_keeps_its_key_unless_it_is_given_another(void)
{
	const char *one = key_file_of('1'), *two = key_file_of('2'), *second_id;
	struct pair pair = pair_on_dirs(), rekeyed = { pair.from, cluster_on_dir() };
	struct replica *plain = cluster_seed(pair.from, "plain", MIB), *sealed;
	struct node *node = pair_node(&pair, LIST("--key-file", one, "--key-file", two));
	struct node *keyless = cluster_node(pair.to, NULL);

	sealed = sandbox_close(sandbox_create(node, "sealed", MIB, MIB));
	COPY(&pair, node, "sealed");
	assert_false(store_shows(pair.to, REPLICA_MARK) || store_shows(pair.to, "BKR1"));
	CTL_REFUSED(keyless, "key", "verify", "sealed");
	replica_check_export(sealed, cluster_node(pair.to, LIST("--key-file", one)), "sealed");
	COPY(&pair, node, "plain");
	replica_check_export(plain, keyless, "plain");

	rekeyed.url = rekeyed.to->url;
	second_id = json_text_at(CTL_JSON(node, "status"), "key_ids.1");
	CTL_OK(node, "snapshot", "plain@s");
	assert_int_equal(COPY(&rekeyed, node, "plain", "sealed", "--key", second_id), 2 * MIB);
	assert_false(store_shows(rekeyed.to, REPLICA_MARK));
	CTL_REFUSED(node, second_id, "copy", "plain", "--to", rekeyed.url);
	CTL_REFUSED(node, "key", "copy", "plain", "--to", rekeyed.url, "--key", "0123456789abcdef");
	node = cluster_node(rekeyed.to, LIST("--key-file", two));
	replica_check_export(sealed, node, "sealed");
	replica_check_export(plain, node, "plain@s");
}

static void check_restores(struct node *node, const char *ref, const struct replica *memory,
			   const struct replica *disk)
{
	json_t *forks =
		node_ask(node, "POST", rig_format("/v1/sandboxes/%s/forks", ref), "{\"ephemeral\": true}");

	replica_check_export(memory, node, json_text_at(forks, "parts.0.volume"));
	replica_check_export(disk, node, json_text_at(forks, "parts.1.volume"));
}

static void a_series_of_sandbox_snapshots_restores_from_its_replica(void)
{
	struct pair pair = pair_on_dirs();
	struct node *node = pair_node(&pair, NULL), *there = cluster_node(pair.to, NULL);
	struct sandbox *memory = sandbox_create(node, "ram", 2 * MIB, 2 * MIB);
	struct sandbox *disk = sandbox_create(node, "root", MIB, MIB);

	for (int number = 1; number <= 4; number++) {
		sandbox_write(memory, (uint64_t)number * 256 * KIB, 64 * KIB);
		sandbox_write(disk, 0, 16 * KIB);
		node_ask(node, "POST", "/v1/sandboxes/box", "{" PARTS ", \"keep\": 2, \"wait\": true}");
		assert_int_equal(COPY(&pair, number == 4 ? pair_node(&pair, NULL) : node, "box"),
				 number == 1 ? 3 * MIB : 80 * KIB);
		CTL_OK(there, "gc", "--grace", "0");
	}
	check_restores(there, "box", memory->replica, disk->replica);
	assert_int_equal(node_snapshot_count(there, "box"), node_snapshot_count(node, "box"));
	sandbox_close(memory);
	sandbox_close(disk);
}

static void a_hot_set_serves_a_first_boot_in_the_other_store(void)
{
	struct pair pair = pair_on_dirs();
	struct replica *disk = cluster_seed(pair.from, "disk", 8 * MIB);
	struct node *node = pair_node(&pair, NULL), *there = cluster_node(pair.to, NULL);
	struct sandbox *guest = sandbox_open(node, "disk", disk);
	int64_t gets;

	for (uint64_t offset = 0; offset < 8 * MIB; offset += 128 * KIB)
		sandbox_read(guest, offset, 4 * KIB);
	sandbox_close(guest);
	CTL_OK(node, "detach", "disk");
	CTL_OK(node, "fork", "disk", "fork", "--wait");
	COPY(&pair, node, "disk");
	assert_int_equal(json_integer_at(CTL_JSON(node, "copy", "fork", "--to", pair.url), "sent_bytes"), 0);
	CTL_OK(there, "rm", "disk");
	CTL_OK(there, "gc", "--grace", "0");

	there = cluster_node(pair.to, NULL);
	gets = node_count(there, "store.gets");
	CTL_OK(there, "warm", "--hot", "fork");
	guest = sandbox_open(there, "fork", disk);
	for (uint64_t offset = 0; offset < 8 * MIB; offset += 128 * KIB)
		sandbox_read(guest, offset, 4 * KIB);
	sandbox_close(guest);
	/* Without the bundle, the 64 blocks would take a request each. */
	assert_in_range(node_count(there, "store.gets") - gets, 1, 32);
}

static void only_an_untouched_replica_is_overwritten(void)
{
	struct pair pair = pair_on_dirs();
	struct node *node = pair_node(&pair, NULL), *there = cluster_node(pair.to, NULL);
	const char *alias = temp_path("alias");

	CTL_OK(node, "create", "taken", "--size", "1M");
	CTL_OK(node, "create", "used", "--size", "1M");
	CTL_OK(there, "create", "taken", "--size", "2M");
	CTL_REFUSED(node, "another volume called taken", "copy", "--all", "--to", pair.url);
	assert_int_equal(json_integer_at(CTL_JSON(there, "info", "taken"), "size_bytes"), 2 * MIB);

	CTL_OK(there, "fork", "used", "harmless", "--wait");
	CTL_OK(node, "resize", "used", "3M");
	COPY(&pair, node, "used");
	CTL_OK(there, "attach", "used");
	CTL_REFUSED(node, "attached or changed", "copy", "used", "--to", pair.url);
	CTL_OK(there, "detach", "used");
	CTL_REFUSED(node, "`blkctl rm --recursive used`", "copy", "used", "--to", pair.url);
	CTL_OK(there, "rm", "--recursive", "used");
	COPY(&pair, node, "used");

	RUN_OK("ln", "-s", pair.from->dir, alias);
	CTL_REFUSED(node, "own store", "copy", "used", "--to", alias);
	CTL_REFUSED(node, "not a store URL", "copy", "used", "--to", "ftp://host/");
	CTL_REFUSED(node, "nothing", "copy", "nothing", "--to", pair.url);
	CTL_REFUSED(node, "no snapshot none", "copy", "used@none", "--to", pair.url);
	assert_int_equal(CTL(node, "copy", "used").status, 2);
	assert_int_equal(CTL(node, "copy", "used", "--all", "--to", pair.url).status, 2);
}

static void a_read_only_daemon_copies_only_where_it_is_allowed_to(void)
{
	struct pair pair = pair_on_dirs();
	struct replica *disk = cluster_seed(pair.from, "disk", MIB);
	struct node *node = pair_node(&pair, LIST("--read-only", "--copy-to", rig_format("%s/", pair.url)));
	const char *elsewhere = temp_path("elsewhere");

	CTL_REFUSED(node, "--copy-to", "copy", "disk", "--to", elsewhere);
	CTL_REFUSED(node, "--copy-to", "copy", "disk", "--to", rig_format("%s/below", pair.url));
	assert_false(path_exists(elsewhere));
	COPY(&pair, node, "disk");
	cluster_check_cold(pair.to, "disk", disk);
}

static void damage_in_the_source_fails_the_copy_and_commits_nothing(void)
{
	struct pair pair = pair_on_dirs();
	struct replica *disk = cluster_seed(pair.from, "disk", MIB);
	struct node *node = pair_node(&pair, NULL);
	const char *pack = cluster_stored(pair.from, "packs").paths[0];

	flip_byte(pack, replica_find(disk, 64 * KIB, pack));
	CTL_REFUSED(node, "checksum", "copy", "disk", "--to", pair.url);
	assert_false(path_exists(rig_format("%s/heads/disk", pair.to->dir)));
}

static void a_damaged_head_holds_up_no_other_volume(void)
{
	struct pair pair = pair_on_dirs();
	struct replica *disk = cluster_seed(pair.from, "whole", MIB);
	struct node *node = pair_node(&pair, NULL);

	CTL_OK(node, "create", "damaged", "--size", "1M");
	flip_byte(rig_format("%s/heads/damaged", pair.from->dir), 20);
	CTL_REFUSED(node, "cannot copy damaged", "copy", "--all", "--to", pair.url);
	cluster_check_cold(pair.to, "whole", disk);
}

static void pending_volumes_are_counted_as_left_out(void)
{
	struct pair pair = pair_on_dirs();
	struct node *node = pair_node(&pair, NULL), *owner = pair_node(&pair, NULL);

	CTL_OK(node, "create", "base", "--size", "1M");
	CTL_OK(owner, "fork", "base", "new");
	node_kill(owner);
	assert_contains(CTL_OK(node, "copy", "--all", "--to", pair.url), "1 pending");
}

static void a_source_that_went_back_in_time_is_not_mistaken_for_its_replica(void)
{
	struct node *node = NODE(.store = NULL);
	struct pair pair = pair_on_dirs();
	const char *earlier = temp_path("earlier");
	struct replica *disk = NULL;

	CTL_OK(node, "create", "disk", "--size", "1M");
	node_stop(node);
	RUN_OK("cp", "-a", node->spec.data_dir, earlier);
	for (uint64_t timeline = 0; timeline < 2; timeline++) {
		struct sandbox *guest = sandbox_open(node_start(node), "disk", replica_new(MIB));

		sandbox_write(guest, timeline * 64 * KIB, 256 * KIB);
		disk = sandbox_close(guest);
		assert_int_equal(COPY(&pair, node, "disk"), 256 * KIB);
		node_stop(node);
		temp_remove(node->spec.data_dir);
		RUN_OK("cp", "-a", earlier, node->spec.data_dir);
	}
	cluster_check_cold(pair.to, "disk", disk);
}

static void the_former_owner_of_a_replica_that_is_made_anew_keeps_its_id(void)
{
	struct pair pair = pair_on_dirs();
	struct replica *disk = cluster_seed(pair.from, "disk", MIB);
	struct node *node = pair_node(&pair, NULL), *former = cluster_node(pair.to, NULL),
		    *taker = cluster_node(pair.to, NULL);
	const char *id = json_text_at(CTL_JSON(former, "status"), "node_id");
	struct sandbox *guest;

	COPY(&pair, node, "disk");
	guest = sandbox_open(former, "disk", disk);
	node_attach(taker, "disk", LIST("--force"));
	CTL_OK(taker, "rm", "--force", "disk");
	CTL_OK(taker, "gc", "--grace", "0");
	assert_int_equal(cluster_count(pair.to, "heads/"), 0);
	COPY(&pair, node, "disk");
	sandbox_write(guest, 0, 4 * KIB);
	sandbox_close(guest);
	CTL_REFUSED(former, "fenced", "checkpoint", "disk");
	assert_string_equal(json_text_at(CTL_JSON(former, "status"), "node_id"), id);
}

static void a_fifth_follower_is_refused(void)
{
	struct pair pair = pair_on_dirs();
	struct node *node = pair_node(&pair, NULL);

	for (int i = 0; i < 4; i++) {
		const char *name = rig_format("disk%d", i);

		CTL_OK(node, "create", name, "--size", "1M");
		node_begin(node, LIST("copy", name, "--to", pair.url, "--follow"));
		WAIT_UNTIL(path_exists(rig_format("%s/heads/%s", pair.to->dir, name)));
	}
	CTL_REFUSED(node, "several REFs", "copy", "--all", "--to", pair.url, "--follow");
	COPY(&pair, node, "--all");
}

static bool has_size(struct node *node, const char *name, int64_t size_bytes)
{
	return CTL(node, "info", name).status == 0 &&
	       json_integer_at(CTL_JSON(node, "info", name), "size_bytes") == size_bytes;
}

static void followers_keep_replicas_current_until_their_source_is_removed(void)
{
	struct pair pair = pair_on_dirs();
	struct node *node = pair_node(&pair, NULL), *there = cluster_node(pair.to, NULL);
	struct sandbox *guest = sandbox_create(node, "disk", MIB, MIB);
	const char *const *follow = LIST("copy", "--to", pair.url, "--follow", "--interval", "20ms");
	struct process *one = node_begin(node, list_join(follow, LIST("disk")));
	struct process *all = node_begin(pair_node(&pair, NULL), list_join(follow, LIST("--all")));

	for (size_t i = 1; i <= 3; i++) {
		sandbox_scatter(guest, &(struct prng){ i }, 30);
		CTL_OK(node, "snapshot", rig_format("disk@s%zu", i), "--wait");
		CTL_OK(node, "gc", "--grace", "0");
		CTL_OK(there, "gc", "--grace", "0");
		WAIT_UNTIL(CTL(there, "info", rig_format("disk@s%zu", i)).status == 0);
		replica_check_export(guest->replica, there, "disk");
	}
	CTL_OK(node, "rm", "disk@s1");
	CTL_OK(node, "checkpoint", "disk");
	WAIT_UNTIL(node_snapshot_count(there, "disk") == 2);
	sandbox_close(guest);
	CTL_OK(node, "rm", "--force", "--recursive", "disk");
	assert_int_equal(process_wait(one), 1);
	assert_contains(process_log(one), "no volume disk");

	CTL_OK(node, "create", "later", "--size", "2M");
	WAIT_UNTIL(has_size(there, "later", 2 * MIB));
	process_stop(all, SIGINT);
	replica_check_export(guest->replica, there, "disk@s3");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_replica_has_the_data_snapshots_and_labels_of_its_source),
		rig_test(forks_share_their_base_whichever_is_copied_first),
		rig_test(deduplicated_blocks_are_sent_once),
		rig_test(data_keeps_its_key_unless_it_is_given_another),
		rig_test(a_series_of_sandbox_snapshots_restores_from_its_replica),
		rig_test(a_hot_set_serves_a_first_boot_in_the_other_store),
		rig_test(only_an_untouched_replica_is_overwritten),
		rig_test(a_read_only_daemon_copies_only_where_it_is_allowed_to),
		rig_test(damage_in_the_source_fails_the_copy_and_commits_nothing),
		rig_test(a_damaged_head_holds_up_no_other_volume),
		rig_test(pending_volumes_are_counted_as_left_out),
		rig_test(a_source_that_went_back_in_time_is_not_mistaken_for_its_replica),
		rig_test(the_former_owner_of_a_replica_that_is_made_anew_keeps_its_id),
		rig_test(a_fifth_follower_is_refused),
		rig_test(followers_keep_replicas_current_until_their_source_is_removed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
