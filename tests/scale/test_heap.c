/*
 * Checks the heap, as the kernel counts it, against --memory. It runs in the release build, because
 * sanitizers add memory of their own.
 */
#include "client/client.h"
#include "tests/scale/stream.h"
#include "tests/scale/usage.h"

#define STREAM_BYTES (768 * MIB)

/* Returns the heap's peak. */
static uint64_t write_a_disk(struct node *node)
{
	uint64_t writing_bytes, ending_bytes;

	CTL_OK(node, "create", "disk", "--size", "1G");
	writing_bytes = stream_write(node, node_attach(node, "disk", NULL), STREAM_BYTES);
	ending_bytes = stream_checkpoint(node, "disk");
	return MAX(writing_bytes, ending_bytes);
}

static void the_heap_shrinks_after_a_checkpoint(void)
{
	struct node *node = NODE(.cache_size = "1G");

	assert_in_range(write_a_disk(node), 0, 384 * MIB);
	CTL_OK(node, "rm", "disk", "--force");
	WAIT_UNTIL(usage_of(node->process).heap_bytes < 80 * MIB);
}

static void a_checkpoint_stays_within_a_small_budget(void)
{
	struct node *node = NODE(.cache_size = "1G", .options = LIST("--memory", "128M"));

	assert_in_range(write_a_disk(node), 0, 128 * MIB);
}

/* Pairs of blocks lie apart in the log, and each pair is read into a buffer with room for 32. */
static void deep_reads_of_a_fragmented_disk_stay_within_a_small_budget(void)
{
	struct node *node = NODE(.cache_size = "256M", .options = LIST("--memory", "128M", "--direct"));
	const char *socket;

	CTL_OK(node, "create", "disk", "--size", "16M");
	socket = node_attach(node, "disk", NULL);
	RUN_OK("blkbench", socket, "--pattern", "randwrite", "--block-size", "8K", "--bytes", "32M");
	RUN_OK("blkbench", socket, "--block-size", "1M", "--depth", "32", "--bytes", "32M");
	assert_in_range(usage_of(node->process).peak_resident_bytes, 0, 128 * MIB);
}

/* The peak leaves out the guest's memory, as the daemon that collects has had no guest. */
static void compaction_stays_within_a_small_budget(void)
{
	struct cluster *cluster = cluster_on_dir();
	struct node *writer = NODE(.store = cluster->url, .cache_size = "512M"), *collector;
	const char *socket;

	CTL_OK(writer, "create", "disk", "--size", "192M");
	socket = node_attach(writer, "disk", NULL);
	RUN_OK("blkbench", socket, "--pattern", "write", "--block-size", "1M", "--bytes", "192M");
	CTL_OK(writer, "checkpoint", "disk");
	RUN_OK("blkbench", socket, "--pattern", "randwrite", "--block-size", "64K", "--bytes", "384M");
	CTL_OK(writer, "drain");
	collector = cluster_node(cluster, LIST("--memory", "128M"));
	assert_true(json_integer_at(CTL_JSON(collector, "gc", "--grace", "0"), "compacted_packs") > 16);
	assert_in_range(usage_of(collector->process).peak_resident_bytes, 0, 80 * MIB);
}

static void a_body_of_many_values_costs_little(void)
{
	struct node *node = NODE();
	struct client *client = client_new(node->socket);
	AUTO_JSON json_t *empty = json_object();
	json_t *body = json_array();
	struct err err;

	for (size_t i = 0; i < 1000000; i++)
		json_array_append(body, empty);
	assert_true(client_call(client, "POST", body, NULL, &err, "/v1/remove") < 0);
	client_free(client);
	assert_in_range(usage_of(node->process).peak_resident_bytes, 0, 96 * MIB);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_heap_shrinks_after_a_checkpoint),
		rig_test(a_checkpoint_stays_within_a_small_budget),
		rig_test(deep_reads_of_a_fragmented_disk_stay_within_a_small_budget),
		rig_test(compaction_stays_within_a_small_budget),
		rig_test(a_body_of_many_values_costs_little),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
