/* What guests and commands see while the store is away, and once it is back. */
#include "tests/promises/stress.h"

static void cached_io_goes_on_and_cold_reads_wait_through_every_kind_of_outage(void)
{
	stress_outages(0);
}

static void a_folder_that_is_missing_at_a_restart_is_an_outage_and_not_a_new_store(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);
	const char *away = temp_path("unmounted");

	RUN_OK("mv", cluster->dir, away);
	node_crash_and_restart(node);
	CTL_TIMES_OUT(node, "mount it again", "checkpoint", "disk");
	assert_false(path_exists(cluster->dir));
	RUN_OK("mv", away, cluster->dir);
	CTL_OK(node, "checkpoint", "disk");
	cluster_check_cold(cluster, "disk", sandbox->replica);
}

static void a_first_start_that_failed_does_not_keep_the_next_from_making_its_store(void)
{
	struct node *node = node_new((struct node_spec){ .store = store_dir_url() });

	RUN_OK("mkdir", "-p", node->spec.data_dir);
	RUN_OK("touch", rig_format("%s/cache", node->spec.data_dir));
	CTL_OK(node_start(node), "create", "disk", "--size", "1M");
}

static void list_shows_what_is_unsent_and_a_detach_finishes_unaided_across_a_restart(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *leaving = sandbox_create(node, "leaving", 2 * MIB, MIB);
	struct sandbox *staying = sandbox_create(node, "staying", MIB, MIB);
	json_t *list;

	proxy_refuse(cluster->proxy, true);
	CTL_TIMES_OUT(node, "store", "detach", "leaving");
	WAIT_UNTIL(!node_is_healthy(node));
	CTL_REFUSED(node, "only what this node holds", "list");
	list = node_ask(node, "GET", "/v1/volumes", NULL);
	assert_true(json_is_true(json_at(list, "local_only")));
	assert_string_equal(json_text_at(list, "items.0.state"), "detaching");
	assert_int_equal(json_integer_at(list, "items.0.unsent_bytes"), MIB);
	assert_true(json_number_value(json_at(list, "items.0.unsent_seconds")) > 0);
	assert_int_equal(node_count(node, "unsent_bytes"), 2 * MIB);

	node_crash_and_restart(node);
	assert_true(node_shows_state(node, "leaving", "detaching"));
	sandbox_write(staying, 0, REPLICA_BLOCK);
	sandbox_verify(staying);

	proxy_refuse(cluster->proxy, false);
	WAIT_UNTIL(node_shows_state(node, "leaving", "durable"));
	sandbox_verify(sandbox_open(cluster_direct_node(cluster), "leaving", leaving->replica));
}

/* Writes from *at onwards until the daemon reports that writes are waiting. Returns the waiting write. */
static struct sandbox_io *fill_the_log(struct node *node, struct sandbox *sandbox, uint64_t *at)
{
	for (;;) {
		struct sandbox_io *write =
			sandbox_begin(sandbox, VIRTIO_BLK_T_OUT, *at, SANDBOX_IO_BYTES_MAX);

		*at += SANDBOX_IO_BYTES_MAX;
		assert_true(*at < sandbox->replica->size_bytes);
		WAIT_UNTIL(sandbox_finishes(sandbox, write, 200) ||
			   json_is_true(json_at(CTL_JSON(node, "status"), "cache.writes_waiting")));
		if (!sandbox_finishes(sandbox, write, 300))
			return write;
		assert_int_equal(sandbox_finish(sandbox, write), 0);
	}
}

/* On a slow machine a write may have waited only for a sync. The log must then fill up after all. */
static struct sandbox_io *keep_the_log_full(struct node *node, struct sandbox *sandbox, uint64_t *at,
					    struct sandbox_io *waiting)
{
	if (!sandbox_finishes(sandbox, waiting, 100))
		return waiting;
	assert_int_equal(sandbox_finish(sandbox, waiting), 0);
	return fill_the_log(node, sandbox, at);
}

static void a_dirty_limit_counts_packs_that_no_head_names(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *writer = sandbox_create(node, "disk", 8 * MIB, 0);
	struct proxy_rule *heads;
	struct sandbox_io *waiting;
	uint64_t at = MIB;

	CTL_OK(node, "limit", "disk", "--dirty", "1M");
	CTL_OK(node, "checkpoint", "disk");
	heads = PROXY_RULE(cluster->proxy, PROXY_FAIL, .verbs = PROXY_PUT, .prefix = "heads/");
	sandbox_write(writer, 0, at);
	WAIT_UNTIL(proxy_hits(heads) > 0);
	waiting = fill_the_log(node, writer, &at);
	assert_int_equal(node_count(node, "unsent_bytes"), MIB);
	proxy_remove(heads);
	assert_int_equal(sandbox_finish(writer, waiting), 0);
	sandbox_verify(writer);
}

static void unsent_data_outlives_cache_churn_and_writes_wait_when_the_log_is_full(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct replica *cold = cluster_seed(cluster, "cold", 64 * MIB);
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *reader = sandbox_open(node, "cold", cold);
	struct sandbox *writer = sandbox_create(node, "disk", 72 * MIB, 0);
	uint64_t at = 32 * MIB;
	struct sandbox_io *waiting;

	PROXY_RULE(cluster->proxy, PROXY_FAIL, .verbs = PROXY_PUT);
	sandbox_write(writer, 0, at);
	while (node_count(node, "store.downloaded_bytes") < 3 * 64 * (int64_t)MIB)
		sandbox_verify(reader);
	waiting = fill_the_log(node, writer, &at);
	sandbox_read(writer, 0, at - SANDBOX_IO_BYTES_MAX);
	sandbox_read(reader, 0, 4 * MIB);
	waiting = keep_the_log_full(node, writer, &at, waiting);
	assert_in_range(at, 32 * MIB, 64 * MIB);

	proxy_remove_all(cluster->proxy);
	assert_int_equal(sandbox_finish(writer, waiting), 0);
	CTL_OK(node, "checkpoint", "disk");
	cluster_check_cold(cluster, "disk", writer->replica);
}

static void a_flooding_volume_leaves_log_room_for_another_even_across_a_restart(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *flood = sandbox_create(node, "flood", 72 * MIB, 0);
	struct sandbox *modest = sandbox_create(node, "modest", MIB, 0);
	uint64_t at = 0;
	struct sandbox_io *waiting;

	proxy_refuse(cluster->proxy, true);
	waiting = fill_the_log(node, flood, &at);
	sandbox_write(modest, 0, 512 * KIB);
	sandbox_flush(modest);
	node_crash_and_restart(node);
	waiting = keep_the_log_full(node, flood, &at, waiting);
	sandbox_write(modest, 512 * KIB, 512 * KIB);
	CTL_OK(node, "snapshot", "modest@meanwhile");
	sandbox_verify(modest);

	proxy_refuse(cluster->proxy, false);
	assert_int_equal(sandbox_finish(flood, waiting), 0);
	sandbox_verify(flood);
}

static void a_flood_of_zeroes_leaves_map_memory_for_another_volume(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, LIST("--map-memory", "1M"));
	struct sandbox *flood = sandbox_create(node, "flood", GIB, 0);
	struct sandbox *modest = sandbox_create(node, "modest", MIB, 0);
	struct sandbox_io *zeroes;

	proxy_refuse(cluster->proxy, true);
	for (uint64_t at = 0;; at += 64 * KIB) {
		assert_true(at < GIB);
		zeroes = sandbox_begin(flood, VIRTIO_BLK_T_WRITE_ZEROES, at, REPLICA_BLOCK);
		if (!sandbox_finishes(flood, zeroes, 1000))
			break;
		assert_int_equal(sandbox_finish(flood, zeroes), 0);
	}
	sandbox_write(modest, 0, 64 * KIB);
	proxy_refuse(cluster->proxy, false);
	assert_int_equal(sandbox_finish(flood, zeroes), 0);
}

static void with_durability_store_a_flush_waits_for_the_store_and_outlives_the_node(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, 0);
	struct proxy_rule *held;
	struct sandbox_io *flush;

	CTL_OK(node, "set", "disk", "--durability", "store");
	held = PROXY_RULE(cluster->proxy, PROXY_HOLD, .verbs = PROXY_PUT, .prefix = "heads/");
	sandbox_write(sandbox, 0, MIB);
	flush = sandbox_begin(sandbox, VIRTIO_BLK_T_FLUSH, 0, 0);
	WAIT_UNTIL(proxy_hits(held) > 0);
	assert_false(sandbox_finishes(sandbox, flush, 100));
	node_crash_and_restart(node);
	assert_false(sandbox_finishes(sandbox, flush, 200));
	proxy_remove(held);
	assert_int_equal(sandbox_finish(sandbox, flush), 0);

	/* For a driver that has not negotiated FLUSH, every write waits for the store in the same way. */
	sandbox = sandbox_connect(
		node_attach(node, "disk", NULL), sandbox_close(sandbox),
		(struct vhost_driver_options){ .without_features = VHOST_BIT(VIRTIO_BLK_F_FLUSH) });
	sandbox_write(sandbox, 0, REPLICA_BLOCK);
	node_wipe(node);
	cluster_check_cold(cluster, "disk", sandbox->replica);
}

static void a_lost_node_leaves_a_state_that_a_power_cut_could_have_left(void)
{
	stress_lost_node(1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(cached_io_goes_on_and_cold_reads_wait_through_every_kind_of_outage),
		rig_test(a_folder_that_is_missing_at_a_restart_is_an_outage_and_not_a_new_store),
		rig_test(a_first_start_that_failed_does_not_keep_the_next_from_making_its_store),
		rig_test(list_shows_what_is_unsent_and_a_detach_finishes_unaided_across_a_restart),
		rig_test(a_dirty_limit_counts_packs_that_no_head_names),
		rig_test(unsent_data_outlives_cache_churn_and_writes_wait_when_the_log_is_full),
		rig_test(a_flooding_volume_leaves_log_room_for_another_even_across_a_restart),
		rig_test(a_flood_of_zeroes_leaves_map_memory_for_another_volume),
		rig_test(with_durability_store_a_flush_waits_for_the_store_and_outlives_the_node),
		rig_test(a_lost_node_leaves_a_state_that_a_power_cut_could_have_left),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
