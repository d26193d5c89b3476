/* --cache-device on a real daemon, with files as the devices. */
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/daemon/findings.h"
#include "tests/promises/cluster.h"

/* More than the cache file of 64 MiB holds, and less than it does with the devices. */
#define DATA "96M"
#define DATA_BYTES (96 * (int64_t)MIB)
#define DEVICE_BYTES (80 * MIB)

static const char *blank_device(uint64_t size_bytes)
{
	const char *path = temp_path_of_test("device");

	temp_write(path, "", 0);
	assert_return_code(truncate(path, (off_t)size_bytes), errno);
	return path;
}

static void write_at(const char *path, uint64_t offset, const char *text)
{
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

	assert_int_equal(pwrite(fd, text, strlen(text), (off_t)offset), strlen(text));
}

static void give_devices(struct node *node, const char *threads, const char *const *paths)
{
	node->spec.options = list_join(LIST("--io-threads", threads), NULL);
	for (; *paths; paths++)
		node->spec.options = list_join(node->spec.options, LIST("--cache-device", *paths));
}

static struct node *node_with(const char *threads, const char *const *paths)
{
	struct node *node = node_new((struct node_spec){ 0 });

	give_devices(node, threads, paths);
	return node;
}

static const char *write_disk(struct node *node)
{
	const char *socket;

	CTL_OK(node, "create", "disk", "--size", DATA);
	socket = node_attach(node, "disk", NULL);
	RUN_OK("blkbench", socket, "--pattern", "write", "--block-size", "1M", "--bytes", DATA, "--verify");
	CTL_OK(node, "checkpoint", "disk");
	return socket;
}

/* Reads and verifies the whole disk, and returns how many of its bytes had to come from the store. */
static int64_t read_disk(struct node *node, const char *socket)
{
	int64_t before = node_count(node, "blocks_read.store");

	RUN_OK("blkbench", socket, "--pattern", "read", "--block-size", "1M", "--bytes", DATA, "--verify");
	return (node_count(node, "blocks_read.store") - before) * 4096;
}

static const char *problem_of(struct node *node, int index)
{
	const char *text = json_string_value(
		json_at(CTL_JSON(node, "status"), rig_format("cache.devices.%d.problem", index)));

	return text ? text : "";
}

static void keep_data_in_any_order(const char *threads)
{
	const char *first = blank_device(DEVICE_BYTES), *second = blank_device(DEVICE_BYTES + 1000), *socket;
	struct node *node = node_start(node_with(threads, LIST(first, second)));

	assert_int_equal(node_count(node, "cache.size_bytes"), 64 * MIB + 2 * (DEVICE_BYTES - 4 * MIB));
	assert_contains(CTL_OK(node, "status"), rig_format("%s adds 76 MiB", second));
	socket = write_disk(node);
	assert_int_equal(read_disk(node, socket), 0);
	node_stop(node);
	give_devices(node, threads, LIST(second, first));
	assert_int_equal(read_disk(node_start(node), socket), 0);
	assert_int_equal(node_count(node, "cache.cached_bytes"), DATA_BYTES);
}

static void devices_keep_what_the_file_cannot_in_any_order(void)
{
	keep_data_in_any_order("1");
}

static void queue_threads_read_from_devices(void)
{
	keep_data_in_any_order("2");
}

static int64_t cached_when_loaded(struct node *node)
{
	CTL_OK(node, "residency", "disk");
	return node_count(node, "cache.cached_bytes");
}

static void a_missing_or_replaced_device_costs_only_its_blocks(void)
{
	const char *first = blank_device(DEVICE_BYTES), *second = blank_device(DEVICE_BYTES);
	struct node *node = node_start(node_with("1", LIST(first, second)));
	const char *socket = write_disk(node);
	int64_t left_bytes;

	node_stop(node);
	assert_return_code(unlink(first), errno);
	expect_finding(findings_of(node), "cache.device", "failure", "No such file");
	left_bytes = cached_when_loaded(node_start(node));
	assert_in_range(left_bytes, DATA_BYTES / 2, DATA_BYTES - 1);
	assert_contains(node_log(node), "does without a device");
	assert_contains(problem_of(node, 0), "No such file");
	assert_string_equal(problem_of(node, 1), "");
	node_stop(node);
	give_devices(node, "1", LIST(blank_device(DEVICE_BYTES), second));
	assert_int_equal(cached_when_loaded(node_start(node)), left_bytes);
	assert_in_range(read_disk(node, socket), 0, DATA_BYTES - left_bytes);
	WAIT_UNTIL(node_count(node, "cache.cached_bytes") == DATA_BYTES);
}

/*
 * A limit on the size of files makes every write fail that goes further into the device than the cache file
 * is long.
 */
static void a_failing_device_is_put_out_of_use(void)
{
	struct node *node = node_start(node_with("2", LIST(blank_device(GIB))));
	const char *socket = write_disk(node);

	assert_return_code(
		prlimit(node->process->pid, RLIMIT_FSIZE, &(struct rlimit){ 64 * MIB, 64 * MIB }, NULL),
		errno);
	WAIT_UNTIL((CTL_OK(node, "evict", "disk"), read_disk(node, socket), *problem_of(node, 0)));
	assert_contains(problem_of(node, 0), "keeps failing");
	assert_contains(node_log(node), "has lost a device");
	assert_int_equal(node_count(node, "cache.size_bytes"), 64 * MIB);
	RUN_OK("blkbench", socket, "--pattern", "write", "--block-size", "1M", "--bytes", DATA, "--verify");
	assert_true(node_is_healthy(node));
}

static void expect_refused(struct node *node, const char *path, const char *cause)
{
	const char *before = RUN_OK("cksum", path);

	give_devices(node, "1", LIST(path));
	expect_finding(findings_of(node), "cache.device", "failure", cause);
	assert_contains(problem_of(node_start(node), 0), cause);
	assert_contains(CTL_OK(node, "status"), cause);
	node_stop(node);
	assert_string_equal(RUN_OK("cksum", path), before);
}

static void a_device_that_holds_something_else_is_left_alone(void)
{
	const char *filesystem = blank_device(16 * MIB), *raid = blank_device(16 * MIB),
		   *taken = blank_device(16 * MIB);
	struct node *node = node_new((struct node_spec){ 0 }), *owner = node_with("1", LIST(taken));

	write_at(filesystem, 1080, "\x53\xef");
	expect_refused(node, filesystem, "is not blank");
	write_at(raid, 16 * MIB - 8192, "\xfc\x4e\x2b\xa9");
	expect_refused(node, raid, "is not blank");
	expect_refused(node, blank_device(MIB), "give a device of 16 MiB or more");

	expect_both_work(owner, "cache.device", "ok", "blank or this node's");
	give_devices(node, "1", LIST(taken));
	assert_contains(problem_of(node_start(node), 0), "in use by a daemon");
	node_stop(node);
	node_stop(owner);
	expect_refused(node, taken, "another data directory");
	/* A partition table leaves the label before it intact. */
	write_at(taken, 510, "\x55\xaa");
	expect_refused(owner, taken, "is not blank");
}

/*
 * The device is sparse, and so large that the guest is done before the index has been loaded as far as its
 * blocks.
 */
static void a_restart_with_a_very_large_cache_sends_no_hit_to_the_store(void)
{
	struct node *node = node_start(node_with("1", LIST(blank_device(256 * GIB))));
	const char *socket = write_disk(node);
	int64_t gets;

	node_stop(node);
	gets = node_count(node_start(node), "store.gets");
	assert_int_equal(read_disk(node, socket), 0);
	CTL_OK(node, "warm", "disk");
	/* The node may still be reading its own record and the volume's head. */
	assert_in_range(node_count(node, "store.gets"), gets, gets + 3);
	assert_in_range(node_count(node, "store.downloaded_bytes"), 0, 4095);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(devices_keep_what_the_file_cannot_in_any_order),
		rig_test(queue_threads_read_from_devices),
		rig_test(a_missing_or_replaced_device_costs_only_its_blocks),
		rig_test(a_failing_device_is_put_out_of_use),
		rig_test(a_device_that_holds_something_else_is_left_alone),
		rig_test(a_restart_with_a_very_large_cache_sends_no_hit_to_the_store),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
