/* What deduplication uploads of large data, and how long it waits for a store that fails. */
#include "tests/dedup/forks.h"

static void eight_forks_that_checkpoint_together_upload_one_copy(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node;
	const uint64_t len = 64 * MIB;
	const uint8_t *data = random_bytes(1, len);
	struct process *checkpoints[8];
	uint64_t before;

	node = NODE(.store = cluster->url, .cache_size = "2G", .options = LIST("--checkpoint-interval", "0"));
	CTL_OK(node, "create", "origin", "--size", "1G");
	CTL_OK(node, "fork", "origin", "f0", "f1", "f2", "f3", "f4", "f5", "f6", "f7");
	before = uploaded_bytes(node);
	for (size_t i = 0; i < ARRAY_LEN(checkpoints); i++)
		disk_write(node, rig_format("f%zu", i), i * 2503 * BLOCK, data, len);
	for (size_t i = 0; i < ARRAY_LEN(checkpoints); i++)
		checkpoints[i] =
			node_begin(node, LIST(i % 2 ? "checkpoint" : "detach", rig_format("f%zu", i)));
	for (size_t i = 0; i < ARRAY_LEN(checkpoints); i++)
		assert_int_equal(process_wait(checkpoints[i]), 0);
	printf("    %.3f copies\n", (double)(uploaded_bytes(node) - before) / (double)len);
	assert_in_range(uploaded_bytes(node) - before, len, len + len / 4);
	assert_in_range(node_count(node, "cache.cached_bytes"), len, len + len / 4);
	assert_in_range(json_integer_at(CTL_JSON(node, "usage"), "deduplicated_bytes"), 6 * len + len / 4 * 3,
			7 * len);
	disk_check(cluster_node(cluster, NULL), "f7", 7 * 2503 * BLOCK, data, len);
}

static void an_image_that_is_built_again_uploads_a_tenth_at_most(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *node;
	const char *folder = folder_of_files(48 * MIB), *again;
	uint64_t whole, before;

	node = cluster_node(cluster, NULL);
	before = uploaded_bytes(node);
	CTL_OK(node, "import", "v1", ext4_image_of(folder));
	whole = uploaded_bytes(node) - before;
	temp_write(rig_format("%s/0/added", folder), random_bytes(99, 300000), 300000);
	again = ext4_image_of(folder);
	node = cluster_node(cluster, NULL);
	CTL_REFUSED(node, "no volume v0", "import", "v2", again, "--base", "v0");
	before = uploaded_bytes(node);
	CTL_OK(node, "import", "v2", again, "--base", "v1");
	printf("    %.1f%% of the first import\n",
	       100.0 * (double)(uploaded_bytes(node) - before) / (double)whole);
	assert_in_range(uploaded_bytes(node) - before, 300000, whole / 10);
	CTL_OK(node, "rm", "v1");
	CTL_OK(node, "gc", "--grace", "0");
	CTL_OK(cluster_node(cluster, NULL), "export", "v2", rig_format("%s.out", again));
	RUN_OK("cmp", again, rig_format("%s.out", again));
}

static void a_checkpoint_does_not_wait_for_a_stuck_sibling(void)
{
	struct forks forks = forks_start(cluster_on_s3(), NULL);
	const uint8_t *data = random_bytes(1, DATA_BYTES / 2);
	struct proxy_rule *stuck;
	struct process *first;

	disk_write(forks.node, "a", 0, data, DATA_BYTES / 2);
	stuck = PROXY_RULE(forks.cluster->proxy, PROXY_HOLD, .verbs = PROXY_PUT, .prefix = "packs/",
			   .times = 1);
	first = node_begin(forks.node, LIST("checkpoint", "a"));
	WAIT_UNTIL(proxy_hits(stuck) == 1);
	forks_store(&forks, "b", 0, data, DATA_BYTES / 2);
	proxy_remove(stuck);
	assert_int_equal(process_wait(first), 0);
	disk_check(cluster_direct_node(forks.cluster), "b", 0, data, DATA_BYTES / 2);
}

static void a_checkpoint_does_not_need_its_donor_or_a_gc_root(void)
{
	struct forks forks = forks_start(cluster_on_s3(), NULL);
	const uint8_t *data = random_bytes(1, DATA_BYTES);
	struct proxy_rule *rule;

	forks_store(&forks, "a", 0, data, DATA_BYTES);
	forks_store(&forks, "b", 16 * MIB, data, BLOCK);
	forks_store(&forks, "c", 16 * MIB, data, BLOCK);
	rule = PROXY_RULE(forks.cluster->proxy, PROXY_ANSWER, .verbs = PROXY_PUT, .prefix = "nodes/",
			  .status = 403, .body = "<Error><Code>AccessDenied</Code></Error>");
	assert_uploaded(forks_store(&forks, "b", 0, data, DATA_BYTES));
	proxy_remove(rule);
	CTL_OK(forks.node, "evict", "a");
	CTL_OK(forks.node, "evict", "b");
	rule = PROXY_RULE(forks.cluster->proxy, PROXY_SILENCE, .verbs = PROXY_GET, .prefix = "packs/");
	assert_uploaded(forks_store(&forks, "c", 0, data, DATA_BYTES));
	assert_true(proxy_hits(rule) > 0);
	proxy_remove(rule);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(eight_forks_that_checkpoint_together_upload_one_copy),
		rig_test(an_image_that_is_built_again_uploads_a_tenth_at_most),
		rig_test(a_checkpoint_does_not_wait_for_a_stuck_sibling),
		rig_test(a_checkpoint_does_not_need_its_donor_or_a_gc_root),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
