/* A node's own settings: limits, its store, the size of its cache, and its I/O engine. */
#include <seccomp.h>
#include <sys/stat.h>

#include "tests/e2e/model.h"
#include "tests/promises/cluster.h"

static uint64_t ms_for_reads(struct sandbox *sandbox, unsigned count, uint64_t len)
{
	uint64_t since_ns = rig_now_ns();

	for (unsigned i = 0; i < count; i++)
		sandbox_begin(sandbox, VIRTIO_BLK_T_IN, 0, len);
	sandbox_drain(sandbox);
	return (rig_now_ns() - since_ns) / NS_PER_MS;
}

/* This checks only lower bounds on time, which a loaded machine cannot break. */
static void a_limit_slows_its_own_disk_alone_until_it_is_lifted(void)
{
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	struct sandbox *capped = sandbox_create(node, "capped", MIB, MIB);
	struct sandbox *other = sandbox_create(node, "other", MIB, MIB);
	struct sandbox_io *last;

	CTL_OK(node, "limit", "capped", "--iops", "100");
	node_crash_and_restart(node);
	sandbox_flush(capped);
	assert_true(ms_for_reads(capped, 40, REPLICA_BLOCK) >= 300);
	CTL_OK(node, "limit", "capped", "--iops", "0", "--bandwidth", "10M");
	assert_true(ms_for_reads(capped, 16, 256 * KIB) >= 300);

	CTL_OK(node, "limit", "capped", "--bandwidth", "1K");
	sandbox_read(capped, 0, 256 * KIB);
	last = sandbox_begin(capped, VIRTIO_BLK_T_IN, 0, REPLICA_BLOCK);
	sandbox_verify(other);
	assert_false(sandbox_finishes(capped, last, 50));
	CTL_OK(node, "limit", "capped", "--bandwidth", "0");
	sandbox_drain(capped);
}

/* Beside another busy disk, large writes are appended in slices, so that the other disk gets in between. */
static void large_writes_beside_a_busy_disk_arrive_whole_even_across_a_kill(void)
{
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	struct sandbox *small = sandbox_create(node, "small", MIB, MIB);
	struct model *large = model_new(16 * MIB, 1);

	CTL_OK(node, "create", "large", "--size", "16M");
	model_connect(large, node_attach(node, "large", NULL));
	for (uint64_t repeat = 0; repeat < 4; repeat++) {
		sandbox_read(small, 0, REPLICA_BLOCK);
		model_write(large, repeat * (MIB + 512), 8 * MIB);
		sandbox_read(small, 0, REPLICA_BLOCK);
		if (repeat == 2)
			node_crash_and_restart(node);
	}
	model_verify(large);
	model_disconnect(large);
}

static void a_dirty_limit_bounds_what_the_store_lacks(void)
{
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", 8 * MIB, 0);

	CTL_OK(node, "limit", "disk", "--dirty", "1M");
	for (uint64_t at = 0; at < 8 * MIB; at += 512 * KIB) {
		sandbox_write(sandbox, at, 512 * KIB);
		assert_in_range(node_count(node, "unsent_bytes"), 0, MIB + SANDBOX_IO_BYTES_MAX);
	}
	sandbox_verify(sandbox);
}

static void a_data_directory_refuses_another_store(void)
{
	struct cluster *own = cluster_on_dir(), *other = cluster_on_dir();
	struct node *node = cluster_node(own, NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);
	struct output refusal;

	node_stop_at_once(node);
	node->spec.store = other->url;
	refusal = node_run(node);
	assert_int_equal(refusal.status, 1);
	assert_contains(refusal.err, own->url);
	node->spec.store = own->url;
	node_start(node);
	sandbox_verify(sandbox);
}

static void restart_with_cache(struct node *node, const char *size, int64_t bytes)
{
	struct stat file;

	node_kill(node);
	node->spec.cache_size = size;
	node_start(node);
	assert_int_equal(node_count(node, "cache.size_bytes"), bytes);
	assert_int_equal(stat(rig_format("%s/cache", node->spec.data_dir), &file), 0);
	assert_int_equal(file.st_size, bytes);
}

static void the_cache_grows_and_shrinks_with_nothing_lost(void)
{
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", 80 * MIB, 8 * MIB);

	restart_with_cache(node, "256M", 256 * MIB);
	sandbox_write(sandbox, 8 * MIB, 72 * MIB);
	node_kill(node);
	node->spec.cache_size = "64M";
	assert_contains(node_run(node).err, "--cache-size");
	node->spec.cache_size = "256M";
	node_start(node);

	CTL_OK(node, "checkpoint", "disk");
	sandbox_write(sandbox, 4 * MIB, 8 * MIB);
	restart_with_cache(node, "64M", 64 * MIB);
	assert_int_equal(node_count(node, "unsent_bytes"), 8 * MIB);
	sandbox_verify(sandbox);
	node_crash_and_restart(node);
	sandbox_read(sandbox, 0, 16 * MIB);
}

/* Makes and checks every kind of request. Returns the features that the disk offers. */
static uint64_t exercise(const char *const *options, const char *engine)
{
	struct node *node = NODE(.options = options);
	struct model *model = model_new(8 * MIB, 1);
	struct sandbox *sandbox = sandbox_create(node, "disk", 8 * MIB, 0);
	uint64_t features = sandbox->driver->front.offered_features;

	if (engine)
		assert_contains(json_text_at(CTL_JSON(node, "status"), "cache.io_engine"), engine);
	sandbox_close(sandbox);
	model_connect(model, node_attach(node, "disk", NULL));
	model_run(model, 400);
	model_flush(model);
	node_crash_and_restart(node);
	model_verify(model);
	model_disconnect(model);
	return features;
}

/* This runs last, because it takes io_uring away from this process and its children for good. */
static void libaio_gives_the_same_features_and_results_by_choice_or_as_the_fallback(void)
{
	uint64_t features = exercise(NULL, NULL);
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	assert_int_equal(exercise(LIST("--io-engine", "aio"), "aio"), features);
	assert_int_equal(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(io_uring_setup), 0), 0);
	assert_int_equal(seccomp_load(filter), 0);
	seccomp_release(filter);
	assert_int_equal(exercise(NULL, "aio"), features);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_limit_slows_its_own_disk_alone_until_it_is_lifted),
		rig_test(large_writes_beside_a_busy_disk_arrive_whole_even_across_a_kill),
		rig_test(a_dirty_limit_bounds_what_the_store_lacks),
		rig_test(a_data_directory_refuses_another_store),
		rig_test(the_cache_grows_and_shrinks_with_nothing_lost),
		rig_test(libaio_gives_the_same_features_and_results_by_choice_or_as_the_fallback),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
