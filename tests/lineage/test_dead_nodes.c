/* When the record of a retired node is deleted, and what gc does with the packs of a node that has none. */
#include <unistd.h>

#include "blkd/schema/node_record.h"
#include "tests/objstore/client.h"
#include "tests/promises/cluster.h"

static void a_retired_nodes_record_goes_and_its_garbage_is_still_freed(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL), *dead = cluster_node(cluster, NULL);
	struct replica *replica = sandbox_close(sandbox_create(dead, "disk", MIB, MIB));
	struct node *namesake;
	size_t records = cluster_count(cluster, "nodes/") + 1; /* with the collector's */

	CTL_OK(dead, "checkpoint", "disk");
	node_kill(dead);
	CTL_OK(node, "retire", dead->spec.name);
	CTL_OK(node, "gc");
	assert_int_equal(cluster_count(cluster, "nodes/"), records);
	CTL_OK(node, "gc", "--grace", "0");
	assert_int_equal(cluster_count(cluster, "nodes/"), records - 1);
	replica_check_export(replica, node, "disk");
	namesake = NODE(.name = dead->spec.name, .store = cluster->url);
	assert_true(json_is_true(json_at(CTL_JSON(node, "retire", dead->spec.name), "already_retired")));
	CTL_OK(namesake, "create", "alive", "--size", "1M");
	CTL_OK(node, "rm", "disk");
	CTL_OK(node, "gc", "--grace", "0");
	assert_int_equal(cluster_count(cluster, "packs/"), 0);

	node_start(dead);
	CTL_REFUSED(dead, "has been retired", "create", "new", "--size", "1M");
	CTL_OK(dead, "rejoin");
	CTL_OK(dead, "create", "new", "--size", "1M");
}

static void the_packs_of_a_node_whose_record_was_lost_are_spared(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL), *lost = cluster_node(cluster, NULL);
	const char *id = json_text_at(CTL_JSON(lost, "status"), "node_id");

	sandbox_close(sandbox_create(lost, "disk", MIB, MIB));
	CTL_OK(lost, "checkpoint", "disk");
	CTL_OK(lost, "rm", "--force", "disk");
	node_kill(lost);
	assert_int_equal(unlink(rig_format("%s/nodes/%s", cluster->dir, id)), 0);
	assert_int_equal(json_integer_at(CTL_JSON(node, "gc", "--grace", "0"), "deleted_packs"), 0);
	assert_true(cluster_count(cluster, "packs/") > 0);
}

static int create_record(struct client *client, void *record)
{
	return node_record_swap(client->bucket, record, &client->err);
}

static int read_record(struct client *client, void *arg)
{
	struct node_record *record = arg;

	return node_record_get(client->bucket, record->id, record, &client->err);
}

static void a_record_that_is_created_again_is_retired_again(void)
{
	struct client *client = cluster_client(cluster_on_dir());
	struct node_record record = { .id = 5, .name = "twin" };

	client_put(client, "retired/id-0000000000000005", "");
	assert_int_equal(client_run(client, create_record, &record), -ESTALE);
	assert_int_equal(client_run(client, read_record, &record), 0);
	assert_int_equal(record.state, RECORD_RETIRED);
	assert_string_equal(record.name, "twin");
	client_close(client);
}

static void a_record_whose_creation_was_in_doubt_gets_a_guard(void)
{
	struct cluster *cluster = cluster_on_s3();

	CTL_OK(cluster_node(cluster, NULL), "create", "old", "--size", "1M");
	assert_int_equal(cluster_count(cluster, "retired/"), 0);
	PROXY_RULE(cluster->proxy, PROXY_ANSWER, PROXY_PUT, "nodes/", .times = 1, .status = 500);
	CTL_OK(cluster_node(cluster, NULL), "create", "new", "--size", "1M");
	assert_int_equal(cluster_count(cluster, "retired/guard-"), 1);
}

static void a_retired_nodes_record_that_stays_is_read_once(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL), *dead = cluster_node(cluster, NULL);
	const char *key = rig_format("nodes/%s", json_text_at(CTL_JSON(dead, "status"), "node_id"));

	node_kill(dead);
	CTL_OK(node, "retire", dead->spec.name);
	CTL_OK(node, "gc", "--grace", "0");
	proxy_reset_counts(cluster->proxy);
	CTL_OK(node, "gc", "--grace", "0");
	assert_int_equal(cluster_count(cluster, key), 1);
	assert_int_equal(proxy_count(cluster->proxy, PROXY_GET, key).requests, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_retired_nodes_record_goes_and_its_garbage_is_still_freed),
		rig_test(the_packs_of_a_node_whose_record_was_lost_are_spared),
		rig_test(a_record_that_is_created_again_is_retired_again),
		rig_test(a_record_whose_creation_was_in_doubt_gets_a_guard),
		rig_test(a_retired_nodes_record_that_stays_is_read_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
