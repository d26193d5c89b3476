/*
 * Bytes that change on the cache device, in the store or in transit must never give wrong, stale or zero
 * data.
 */
#include <fcntl.h>
#include <unistd.h>

#include "base/mem.h"
#include "cache/batch.h"
#include "tests/promises/cluster.h"

#define VICTIM (512 * KIB)
#define SECTOR 512

static const char *cache_file(const struct node *node)
{
	return rig_format("%s/cache", node->spec.data_dir);
}

/* Damages every copy of the block in the file. */
static void corrupt(const struct replica *replica, uint64_t offset_bytes, const char *path)
{
	int64_t at = replica_find(replica, offset_bytes, path);

	assert_true(at >= 0);
	for (; at >= 0; at = replica_find(replica, offset_bytes, path))
		flip_byte(path, at + 3000);
}

/* Returns how many of the victim's sectors can be read; those must be right. */
static unsigned read_in_pieces(struct sandbox *sandbox)
{
	uint8_t expected[REPLICA_BLOCK], piece[SECTOR];
	unsigned readable = 0;

	replica_fill(expected, VICTIM / REPLICA_BLOCK, sandbox->replica->versions[VICTIM / REPLICA_BLOCK]);
	for (size_t at = 0; at < REPLICA_BLOCK; at += SECTOR) {
		int rc = vhost_driver_read(sandbox->driver, VICTIM + at, piece, SECTOR, NULL);

		if (rc == 0)
			assert_memory_equal(piece, expected + at, SECTOR);
		else
			assert_int_equal(rc, -EIO);
		readable += rc == 0;
	}
	return readable;
}

static void a_damaged_cached_block_is_fetched_again_once(void)
{
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);

	CTL_OK(node, "checkpoint", "disk");
	node_stop(node);
	corrupt(sandbox->replica, VICTIM, cache_file(node));
	node_start(node);
	/* This waits for the requests with which a starting node confirms its identity. */
	CTL_OK(node, "checkpoint", "disk");

	int64_t gets = node_count(node, "store.gets");

	sandbox_read(sandbox, 0, REPLICA_BLOCK);
	assert_int_equal(read_in_pieces(sandbox), REPLICA_BLOCK / SECTOR);
	sandbox_verify(sandbox);
	assert_int_equal(node_count(node, "store.gets"), gets + 1);
}

static void a_damaged_unsent_block_is_an_error_everywhere_until_it_is_rewritten(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL), *other = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);

	CTL_OK(node, "checkpoint", "disk");
	sandbox_write(sandbox, VICTIM - 64 * KIB, 128 * KIB);
	sandbox_flush(sandbox);
	node_stop_at_once(node);
	corrupt(sandbox->replica, VICTIM, cache_file(node));
	node_start(node);
	assert_int_equal(read_in_pieces(sandbox), 0);
	assert_contains(node_log(node), "damage");
	sandbox_read(sandbox, 0, VICTIM);
	sandbox_read(sandbox, VICTIM + REPLICA_BLOCK, MIB - VICTIM - REPLICA_BLOCK);

	CTL_OK(node, "detach", "disk");
	sandbox = sandbox_open(other, "disk", sandbox_close(sandbox));
	assert_int_equal(read_in_pieces(sandbox), 0);
	assert_int_equal(CTL(other, "verify", "disk").status, 1);
	sandbox_write(sandbox, VICTIM, REPLICA_BLOCK);
	sandbox_verify(sandbox);
}

static void damage_to_the_last_write_and_the_header_behind_it_is_not_taken_for_a_tear(void)
{
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);

	CTL_OK(node, "checkpoint", "disk");
	sandbox_write(sandbox, VICTIM, REPLICA_BLOCK);
	node_stop_at_once(node);
	temp_remove(rig_format("%s/meta", node->spec.data_dir));
	flip_byte(cache_file(node),
		  replica_find(sandbox->replica, VICTIM, cache_file(node)) + (int64_t)REPLICA_BLOCK + 20);
	corrupt(sandbox->replica, VICTIM, cache_file(node));
	node_start(node);
	assert_int_equal(read_in_pieces(sandbox), 0);
}

/* Writes and flushes three batches of one block each. Returns the offset of the victim's batch header. */
static int64_t write_batches_and_kill(struct node *node, struct sandbox *sandbox)
{
	CTL_OK(node, "checkpoint", "disk");
	for (uint64_t i = 0; i < 4; i++) {
		sandbox_write(sandbox, VICTIM + i * 64 * KIB, REPLICA_BLOCK);
		sandbox_flush(sandbox);
	}
	node_kill(node);
	return replica_find(sandbox->replica, VICTIM, cache_file(node)) - (int64_t)REPLICA_BLOCK;
}

static void one_damaged_log_header_or_superblock_loses_nothing(void)
{
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);

	flip_byte(cache_file(node), write_batches_and_kill(node, sandbox) + 60);
	flip_byte(cache_file(node), 20);
	node_start(node);
	sandbox_verify(sandbox);

	node_stop(node);
	flip_byte(cache_file(node), 20);
	flip_byte(cache_file(node), REPLICA_BLOCK + 20);
	assert_contains(node_run(node).err, "superblock");
}

static void a_gap_in_the_log_sets_the_volume_aside_instead_of_serving_old_data(void)
{
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);
	struct replica *checkpointed = replica_copy(sandbox->replica);
	int64_t header = write_batches_and_kill(node, sandbox);
	/*
	 * The next batch has the copy of its manifest. After a pause that is an empty batch, and not the next
	 * write.
	 */
	int64_t next_header = header + 2 * (int64_t)REPLICA_BLOCK;

	flip_byte(cache_file(node), header + 60);
	flip_byte(cache_file(node), next_header + MANIFEST_BYTES_MAX + 60);
	node_start(node);
	assert_contains(node_log(node), "damage to the log");
	assert_int_equal(node_count(node, "attachments"), 0);
	assert_int_equal(node_count(node, "fenced_volumes"), 1);
	sandbox_verify(sandbox_open(node, "disk", checkpointed));
}

static void a_lost_segment_is_not_taken_for_the_end_of_the_log_when_rocksdb_is_lost_too(void)
{
	static const uint8_t segment[2 * MIB];
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", 8 * MIB, 0);
	struct replica *checkpointed = replica_copy(sandbox->replica);
	AUTO_CLOSE int fd = open(cache_file(node), O_WRONLY | O_CLOEXEC);
	int64_t at;

	CTL_OK(node, "checkpoint", "disk");
	for (uint64_t offset = 0; offset < 8 * MIB; offset += MIB)
		sandbox_write(sandbox, offset, MIB);
	sandbox_flush(sandbox);
	node_stop_at_once(node);
	temp_remove(rig_format("%s/meta", node->spec.data_dir));
	at = replica_find(sandbox->replica, 3 * MIB, cache_file(node));
	assert_int_equal(pwrite(fd, segment, sizeof(segment), at - at % (int64_t)sizeof(segment)),
			 sizeof(segment));
	node_start(node);
	assert_contains(node_log(node), "damage to the log");
	assert_int_equal(node_count(node, "fenced_volumes"), 1);
	/* The head is released, so that no commit which the log has forgotten can still land. */
	WAIT_UNTIL(json_at(CTL_JSON(node, "info", "disk"), "owner") == json_null());

	/* The old log beyond the damage must not be mistaken for part of the log that has replaced it. */
	sandbox = sandbox_open(node, "disk", checkpointed);
	sandbox_write(sandbox, 0, MIB);
	node_stop_at_once(node);
	temp_remove(rig_format("%s/meta", node->spec.data_dir));
	node_start(node);
	assert_int_equal(node_count(node, "fenced_volumes"), 1);
	sandbox_verify(sandbox);
}

static const char *pack_with(const struct cluster *cluster, const struct replica *replica,
			     uint64_t offset_bytes)
{
	struct stored packs = cluster_stored(cluster, "packs/");

	for (size_t i = 0; i < packs.count; i++) {
		if (replica_find(replica, offset_bytes, packs.paths[i]) >= 0)
			return packs.paths[i];
	}
	rig_fail("no pack has the block");
}

static void damage_in_the_store_is_an_error_and_verify_names_it(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct replica *replica = cluster_seed(cluster, "disk", MIB);
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_open(node, "disk", replica);
	const char *pack = pack_with(cluster, replica, VICTIM);
	int64_t at = replica_find(replica, VICTIM, pack);
	struct output verify;
	json_t *report;

	assert_int_equal(json_integer_at(CTL_JSON(node, "verify", "disk"), "checked_bytes"), MIB);
	flip_byte(pack, at);
	verify = CTL(node, "verify", "disk", "--json");
	assert_int_equal(verify.status, 1);
	report = json_loads(verify.out, 0, NULL);
	assert_int_equal(json_integer_at(report, "damaged.0.offset_bytes"), VICTIM);
	assert_in_range(json_integer_at(report, "damaged_bytes"), REPLICA_BLOCK, 64 * KIB);
	assert_contains(pack, json_text_at(report, "damaged.0.pack"));
	json_decref(report);

	assert_int_equal(read_in_pieces(sandbox), 0);
	assert_contains(node_log(node), "checksum");
	CTL_REFUSED(node, "checksum", "export", "disk", temp_path("out"));
	sandbox_read(sandbox, 0, VICTIM);
	flip_byte(pack, at);
	sandbox_verify(sandbox);
}

static void a_missing_pack_or_damaged_head_is_an_error_and_stops_gc(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct replica *replica = cluster_seed(cluster, "disk", MIB);
	struct node *node = cluster_node(cluster, NULL);
	const char *head = cluster_stored(cluster, "heads/").paths[0];
	size_t packs = cluster_stored(cluster, "packs/").count;

	flip_byte(head, 30);
	CTL_REFUSED(node, "damaged", "attach", "disk");
	CTL_REFUSED(node, "damaged", "gc", "--grace", "0");
	assert_int_equal(cluster_stored(cluster, "packs/").count, packs);
	flip_byte(head, 30);

	temp_remove(pack_with(cluster, replica, VICTIM));
	assert_int_equal(read_in_pieces(sandbox_open(node, "disk", replica)), 0);
	assert_contains(node_log(node), "missing");
	assert_int_equal(CTL(node, "verify", "disk").status, 1);
}

static void damage_in_transit_is_retried_five_times_in_either_direction(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct replica *replica = cluster_seed(cluster, "disk", MIB);
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *sandbox;

	PROXY_RULE(cluster->proxy, PROXY_CORRUPT_REPLY, .verbs = PROXY_GET, .prefix = "heads/", .times = 5);
	sandbox = sandbox_open_on_demand(node, "disk", replica);
	PROXY_RULE(cluster->proxy, PROXY_CORRUPT_REPLY, .verbs = PROXY_GET, .prefix = "packs/", .times = 5);
	sandbox_read(sandbox, 0, REPLICA_BLOCK);
	PROXY_RULE(cluster->proxy, PROXY_TRUNCATE_REPLY, .verbs = PROXY_GET, .prefix = "packs/", .times = 2);
	PROXY_RULE(cluster->proxy, PROXY_CORRUPT_REPLY, .verbs = PROXY_GET, .prefix = "packs/", .times = 5);
	sandbox_read(sandbox, VICTIM, REPLICA_BLOCK);

	PROXY_RULE(cluster->proxy, PROXY_CORRUPT_REQUEST, .verbs = PROXY_PUT, .prefix = "packs/", .times = 2);
	PROXY_RULE(cluster->proxy, PROXY_CORRUPT_REQUEST, .verbs = PROXY_PUT, .prefix = "heads/", .times = 2);
	sandbox_write(sandbox, 0, 64 * KIB);
	CTL_OK(node, "checkpoint", "disk");
	cluster_check_cold(cluster, "disk", replica);
}

static void a_lost_or_corrupt_rocksdb_is_reported_and_loses_nothing(void)
{
	static const char *const harms[] = {
		"rm -r \"$0\"", "echo nonsense >\"$0\"/CURRENT",
		"for f in \"$0\"/*.sst \"$0\"/*.log; do [ ! -s \"$f\" ] || shred -n 1 -x \"$f\"; done"
	};
	struct cluster *cluster = cluster_on_dir();
	struct node *node = cluster_node(cluster, NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", 4 * MIB, 4 * MIB);

	for (size_t i = 0; i < ARRAY_LEN(harms); i++) {
		struct replica *then;

		CTL_OK(node, "checkpoint", "disk");
		sandbox_write(sandbox, i * MIB, 64 * KIB);
		then = replica_copy(sandbox->replica);
		CTL_OK(node, "fork", "disk", rig_format("fork%zu", i), "--ephemeral");
		sandbox_write(sandbox, i * MIB, 8 * KIB);
		node_stop_at_once(node);
		RUN_OK("sh", "-c", harms[i], rig_format("%s/meta", node->spec.data_dir));
		node_start(node);
		sandbox_verify(sandbox);
		assert_contains(node_log(node), "RocksDB");
		replica_check_export(then, node, rig_format("fork%zu", i));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_damaged_cached_block_is_fetched_again_once),
		rig_test(a_damaged_unsent_block_is_an_error_everywhere_until_it_is_rewritten),
		rig_test(damage_to_the_last_write_and_the_header_behind_it_is_not_taken_for_a_tear),
		rig_test(one_damaged_log_header_or_superblock_loses_nothing),
		rig_test(a_gap_in_the_log_sets_the_volume_aside_instead_of_serving_old_data),
		rig_test(a_lost_segment_is_not_taken_for_the_end_of_the_log_when_rocksdb_is_lost_too),
		rig_test(damage_in_the_store_is_an_error_and_verify_names_it),
		rig_test(a_missing_pack_or_damaged_head_is_an_error_and_stops_gc),
		rig_test(damage_in_transit_is_retried_five_times_in_either_direction),
		rig_test(a_lost_or_corrupt_rocksdb_is_reported_and_loses_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
