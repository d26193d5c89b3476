/*
 * Tests that a node whose RocksDB cannot be written or opened keeps serving, and still notices a gap in its
 * log.
 */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/poll.h"
#include "cache/cache.h"
#include "tests/e2e/powerfs.h"
#include "tests/promises/cluster.h"

#define DISK_BYTES (8 * MIB)

static const char *path_in(const struct node *node, const char *name)
{
	return rig_format("%s/%s", node->spec.data_dir, name);
}

static const char *cache_problem(struct node *node)
{
	return json_text_at(node_ask(node, "GET", "/v1/status", NULL), "cache.problem");
}

static void a_node_starts_on_a_full_filesystem_and_recovers_when_there_is_room(void)
{
	struct node *node = NODE(.data_dir = powerfs_mount(1), .store = store_dir_url(),
				 .options = LIST("--checkpoint-interval", "0"));
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);

	CTL_OK(node, "snapshot", "disk@kept", "--wait");
	CTL_OK(node, "warm", "--pin", "disk@kept");
	sandbox_write(sandbox, 0, 64 * KIB);
	powerfs_set_full(true);
	node_crash_and_restart(node);
	assert_contains(cache_problem(node), "No space left");
	assert_false(node_is_healthy(node));
	sandbox_write(sandbox, 64 * KIB, 64 * KIB);
	CTL_OK(node, "checkpoint", "disk");
	sandbox_verify(sandbox);
	assert_int_equal(node_count(node, "blocks_read.store"), 0);

	powerfs_set_full(false);
	WAIT_UNTIL(node_is_healthy(node));
	node_crash_and_restart(node);
	sandbox_verify(sandbox);
	assert_int_equal(json_integer_at(CTL_JSON(node, "residency", "disk@kept"), "pinned_bytes"), MIB);
}

static void writes_to_rocksdb_resume_when_there_is_room_again(void)
{
	struct node *node = NODE(.data_dir = powerfs_mount(1), .store = store_dir_url());
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);

	powerfs_set_full(true);
	CTL_OK(node, "checkpoint", "disk");
	WAIT_UNTIL(strstr(cache_problem(node), "No space left"));
	sandbox_write(sandbox, 0, MIB);
	CTL_OK(node, "checkpoint", "disk");
	powerfs_set_full(false);
	WAIT_UNTIL(node_is_healthy(node));
	sandbox_write(sandbox, 0, 64 * KIB);
	CTL_OK(node, "snapshot", "disk@kept", "--wait");
	CTL_OK(node, "warm", "--pin", "disk@kept");
	node_crash_and_restart(node);
	assert_int_equal(json_integer_at(CTL_JSON(node, "residency", "disk@kept"), "pinned_bytes"), MIB);
}

static void an_error_that_is_not_corruption_destroys_nothing(void)
{
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", MIB, MIB);
	const char *lock = path_in(node, "meta/LOCK");

	CTL_OK(node, "snapshot", "disk@kept", "--wait");
	CTL_OK(node, "warm", "--pin", "disk@kept");
	node_stop(node);

	/* Take RocksDB's lock, as a backup program might. */
	int fd = open(lock, O_RDWR | O_CLOEXEC);

	assert_int_equal(fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_WRLCK }), 0);
	node_start(node);
	assert_contains(cache_problem(node), "LOCK");
	sandbox_verify(sandbox);
	close(fd);
	WAIT_UNTIL(node_is_healthy(node));
	node_stop(node);

	/* Here not even reading works. */
	assert_int_equal(rename(path_in(node, "meta/CURRENT"), path_in(node, "current")), 0);
	assert_int_equal(mkdir(path_in(node, "meta/CURRENT"), 0700), 0);
	node_start(node);
	assert_contains(cache_problem(node), "CURRENT");
	assert_null(strstr(node_log(node), "corrupt"));
	sandbox_verify(sandbox);
	sandbox_write(sandbox, 0, 64 * KIB);
	node_stop_at_once(node);
	assert_int_equal(rmdir(path_in(node, "meta/CURRENT")), 0);
	assert_int_equal(rename(path_in(node, "current"), path_in(node, "meta/CURRENT")), 0);
	node_start(node);
	assert_null(strstr(node_log(node), "lost"));
	sandbox_verify(sandbox);
	WAIT_UNTIL(json_integer_at(CTL_JSON(node, "residency", "disk@kept"), "pinned_bytes") == MIB);
}

/* Leaves a stopped node with no RocksDB, and one segment gone from the middle of its log. */
static struct node *node_with_broken_log(void)
{
	static const uint8_t segment[2 * MIB];
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	struct sandbox *sandbox = sandbox_create(node, "disk", DISK_BYTES, 0);
	AUTO_CLOSE int fd = open(path_in(node, "cache"), O_WRONLY | O_CLOEXEC);
	int64_t at;

	CTL_OK(node, "checkpoint", "disk");
	for (uint64_t offset = 0; offset < DISK_BYTES; offset += MIB)
		sandbox_write(sandbox, offset, MIB);
	sandbox_flush(sandbox);
	node_stop_at_once(node);
	temp_remove(path_in(node, "meta"));
	at = replica_find(sandbox_close(sandbox), 3 * MIB, path_in(node, "cache"));
	assert_int_equal(pwrite(fd, segment, sizeof(segment), at - at % (int64_t)sizeof(segment)),
			 sizeof(segment));
	return node;
}

static void a_start_that_fails_does_not_hide_a_break_in_the_log(void)
{
	struct node *node = node_with_broken_log();
	const char *store = node->spec.store;

	node->spec.store = store_dir_url();
	assert_contains(node_run(node).err, "belongs to the store");
	node->spec.store = store;
	node_start(node);
	assert_int_equal(node_count(node, "fenced_volumes"), 1);
	assert_int_equal(node_count(node, "attachments"), 0);
}

struct half_start {
	struct cache_config config;
	struct cache cache;
	struct err err;
};

static void start_cache(void *arg)
{
	struct half_start *start = arg;

	if (cache_open(&start->config, &start->cache, &start->err) == 0 &&
	    cache_start(&start->cache, &start->err) == 0)
		cache_settle(&start->cache);
	loop_stop(fiber_loop());
}

/* Starts only the cache, like a daemon that dies before it has set the damaged volumes aside. */
static void a_start_that_has_written_over_a_break_does_not_hide_it(void)
{
	struct node *node = node_with_broken_log();
	struct half_start *start = rig_keep(NEW(struct half_start));
	struct disk_config disk = { .path = path_in(node, "cache"), .size_bytes = 64 * MIB };
	struct loop *loop;

	start->config.size_bytes = disk.size_bytes;
	if (loop_new(&loop, &start->err) < 0 ||
	    disk_open(loop, &disk, &start->config.disk, &start->err) < 0 ||
	    meta_open(loop, path_in(node, "meta"), &start->config.meta, &start->err) < 0)
		rig_fail("%s", start->err.text);
	fiber_start(loop, start_cache, start);
	loop_run(loop);
	assert_string_equal(start->err.text, "");
	meta_close(start->config.meta);
	disk_close(start->config.disk);
	node_start(node);
	assert_int_equal(node_count(node, "fenced_volumes"), 1);
}

/* With the detach lost, the log has two volumes and two attachments of the same name. */
static void a_gap_that_takes_a_detach_costs_nothing_that_is_attached_afterwards(void)
{
	struct node *node = cluster_node(cluster_on_dir(), NULL);
	struct replica *replica = sandbox_close(sandbox_create(node, "twice", MIB, 0));
	struct sandbox *markers = sandbox_create(node, "markers", MIB, 0), *sandbox;
	const char *cache = path_in(node, "cache");
	AUTO_CLOSE int fd = open(cache, O_WRONLY | O_CLOEXEC);
	int64_t first, last;
	json_t *item;
	size_t i;

	CTL_OK(node, "checkpoint", "twice");
	sandbox_write(markers, 0, 4 * KIB);
	CTL_OK(node, "detach", "twice");
	sandbox_write(markers, 4 * KIB, 4 * KIB);
	sandbox_write(markers, 8 * KIB, 4 * KIB);
	sandbox_close(sandbox_open(node, "twice", replica));
	node_stop_at_once(node);
	temp_remove(path_in(node, "meta"));
	first = replica_find(markers->replica, 0, cache);
	last = replica_find(sandbox_close(markers), 8 * KIB, cache);
	assert_int_equal(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, first, last - first), 0);

	assert_int_equal(node_count(node_start(node), "fenced_volumes"), 3);
	json_array_foreach(json_at(CTL_JSON(node, "list", "--local"), "items"), i, item)
		CTL_OK(node, "rm", json_text_at(item, "volume"));
	sandbox = sandbox_open(node, "twice", replica);
	sandbox_write(sandbox, 0, MIB);
	node_crash_and_restart(node);
	assert_int_equal(node_count(node, "attachments"), 1);
	sandbox_verify(sandbox);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_node_starts_on_a_full_filesystem_and_recovers_when_there_is_room),
		rig_test(writes_to_rocksdb_resume_when_there_is_room_again),
		rig_test(an_error_that_is_not_corruption_destroys_nothing),
		rig_test(a_start_that_fails_does_not_hide_a_break_in_the_log),
		rig_test(a_start_that_has_written_over_a_break_does_not_hide_it),
		rig_test(a_gap_that_takes_a_detach_costs_nothing_that_is_attached_afterwards),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
