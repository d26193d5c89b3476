/* A REF that is pinned in the cache can be forked during an outage, and its pin ends when it should. */
#include <rocksdb/c.h>
#include <string.h>

#include "cache/meta.h"
#include "tests/fleet/scene.h"
#include "tests/promises/cluster.h"

#define DISK_BYTES (2 * MIB)
/* Only a command that waits for the store comes near this timeout. */
#define LONG_TIMEOUT "--timeout", "20s"

static const char *fork_unnamed(struct node *node, const char *ref)
{
	char *name = rig_format("%s", CTL_OK(node, "fork", ref, "--count", "1", LONG_TIMEOUT));

	return strsep(&name, "\n");
}

static void forks_of_a_pinned_snapshot_need_no_store_and_are_safe_from_gc(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct replica *base = cluster_seed(cluster, "base", DISK_BYTES);
	struct node *other = cluster_direct_node(cluster);
	struct member *member = members_start(
		1, (struct node_spec){ .store = cluster->url, .env = proxy_site(cluster->proxy).env }, false);
	struct node *node = member->node;
	struct sandbox *guest;
	const char *name;

	CTL_OK(other, "snapshot", "base@s", "--wait");
	CTL_OK(node, "warm", "base@s", "--pin");
	proxy_refuse(cluster->proxy, true);
	CTL_OK(node, "rm", fork_unnamed(node, "base@s"));
	node_crash_and_restart(node);
	assert_contains(CTL_OK(node, "place", "base@s", "--node", member->url, "--token-file",
			       token_file(FLEET_READ_TOKEN), "--patience", "20s"),
			"2 MiB of 2 MiB");

	/* The node cannot know of this removal, so only its GC roots keep the data from the collector. */
	CTL_OK(other, "rm", "base", "--recursive");
	CTL_OK(other, "gc", "--grace", "0");
	name = fork_unnamed(node, "base@s");
	guest = sandbox_open(node, name, base);
	sandbox_verify(guest);
	sandbox_write(guest, 0, REPLICA_BLOCK);
	proxy_refuse(cluster->proxy, false);
	CTL_OK(node, "checkpoint", name);
	WAIT_UNTIL(strstr(node_log(node), "base@s was removed, so it is no longer pinned"));
	assert_int_equal(residency_of(node, name, "pinned_bytes"), 0);
	CTL_REFUSED(node, "there is no volume base", "fork", "base@s", "--count", "1");
	CTL_OK(node, "gc", "--grace", "0");
	cluster_check_cold(cluster, name, guest->replica);
}

static void a_pinned_sandbox_snapshot_is_forked_while_the_store_is_silent(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_direct_node(cluster);
	struct sandbox *memory = sandbox_create(other, "ram", MIB, MIB),
		       *disk = sandbox_create(other, "root", MIB, MIB);
	struct proxy_rule *silence;
	json_t *forks;

	node_ask(other, "POST", "/v1/sandboxes/box",
		 "{\"wait\": true, \"parts\": [{\"name\": \"memory\", \"ref\": \"ram\"}, "
		 "{\"name\": \"disk\", \"ref\": \"root\"}]}");
	CTL_OK(node, "warm", "box", "--pin");
	silence = PROXY_RULE(cluster->proxy, PROXY_SILENCE);
	forks = node_ask(node, "POST", "/v1/sandboxes/box/forks", "{\"ephemeral\": true}");
	replica_check_export(memory->replica, node, json_text_at(forks, "parts.0.volume"));
	replica_check_export(disk->replica, node, json_text_at(forks, "parts.1.volume"));
	assert_int_equal(json_integer_at(CTL_JSON(node, "residency", "box", LONG_TIMEOUT), "cached_bytes"),
			 2 * MIB);
	proxy_remove(silence);
}

static void a_pinned_volume_is_not_forked_as_it_was_once_the_node_knows_better(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct replica *base = cluster_seed(cluster, "base", DISK_BYTES);
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *guest;

	CTL_OK(node, "warm", "base", "--pin");
	proxy_refuse(cluster->proxy, true);
	replica_check_export(base, node, fork_unnamed(node, "base"));
	proxy_refuse(cluster->proxy, false);

	guest = sandbox_open(node, "base", base);
	sandbox_write(guest, 0, REPLICA_BLOCK);
	sandbox_close(guest);
	CTL_OK(node, "detach", "base");
	proxy_refuse(cluster->proxy, true);
	CTL_REFUSED(node, "store", "fork", "base", "--count", "1", "--timeout", "1s");
	proxy_refuse(cluster->proxy, false);
	replica_check_export(base, node, fork_unnamed(node, "base"));
}

static void a_pin_ends_with_its_ref(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);

	cluster_seed(cluster, "base", DISK_BYTES);
	cluster_seed(cluster, "base2", DISK_BYTES);
	sandbox_close(sandbox_create(node, "local", DISK_BYTES, DISK_BYTES));
	CTL_OK(node, "create", "empty", "--size", "1M");
	CTL_OK(node, "snapshot", "base@s", "base2@s", "--wait");
	CTL_OK(node, "warm", "base@s", "--pin");
	CTL_OK(node, "warm", "base2@s", "--pin");
	CTL_OK(node, "warm", "local", "--pin");
	node_crash_and_restart(node);

	CTL_OK(node, "rm", "base", "--recursive");
	assert_int_equal(residency_of(node, "empty", "pinned_bytes"), 2 * DISK_BYTES);
	CTL_OK(node, "rm", "base2@s");
	assert_int_equal(residency_of(node, "empty", "pinned_bytes"), DISK_BYTES);
	CTL_OK(node, "rm", "local", "base2", "--force");
	assert_int_equal(residency_of(node, "empty", "pinned_bytes"), 0);
	CTL_OK(node, "gc", "--grace", "0");
	assert_int_equal(cluster_stored(cluster, "packs").count, 0);
}

/* Drops the stored map pages, as eviction would after many other pages had been used. */
static void forget_map_pages(const struct node *node)
{
	rocksdb_options_t *options = rocksdb_options_create();
	rocksdb_writeoptions_t *writing = rocksdb_writeoptions_create();
	rocksdb_writebatch_t *batch = rocksdb_writebatch_create();
	char *problem = NULL;
	rocksdb_t *database = rocksdb_open(options, rig_format("%s/meta", node->spec.data_dir), &problem);

	assert_null(problem);
	rocksdb_writebatch_delete_range(batch, (char[]){ META_PAGE }, 1, (char[]){ META_PAGE + 1 }, 1);
	rocksdb_write(database, writing, batch, &problem);
	assert_null(problem);
	rocksdb_close(database);
	rocksdb_writebatch_destroy(batch);
	rocksdb_writeoptions_destroy(writing);
	rocksdb_options_destroy(options);
}

static void a_pin_whose_map_is_out_of_reach_stays_when_another_ends(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);

	cluster_seed(cluster, "stays", DISK_BYTES);
	cluster_seed(cluster, "goes", DISK_BYTES);
	CTL_OK(node, "warm", "stays", "--pin");
	CTL_OK(node, "warm", "goes", "--pin");
	node_ask(node, "PUT", "/v1/volumes/local", "{\"size_bytes\": 4096, \"ephemeral\": true}");
	node_stop(node);
	forget_map_pages(node);
	proxy_refuse(cluster->proxy, true);
	node_start(node);

	WAIT_UNTIL(!node_is_healthy(node));
	assert_int_equal(CTL(node, "evict", "goes", "--timeout", "1s").status, 1);
	WAIT_UNTIL(strstr(node_log(node), "cannot read the map of stays"));
	assert_int_equal(residency_of(node, "local", "pinned_bytes"), 2 * DISK_BYTES);
	proxy_refuse(cluster->proxy, false);
	WAIT_UNTIL(residency_of(node, "local", "pinned_bytes") == DISK_BYTES);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(forks_of_a_pinned_snapshot_need_no_store_and_are_safe_from_gc),
		rig_test(a_pinned_sandbox_snapshot_is_forked_while_the_store_is_silent),
		rig_test(a_pinned_volume_is_not_forked_as_it_was_once_the_node_knows_better),
		rig_test(a_pin_ends_with_its_ref),
		rig_test(a_pin_whose_map_is_out_of_reach_stays_when_another_ends),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
