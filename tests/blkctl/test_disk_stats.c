/* Each of a disk's figures in the API, `info` and `top` moves for its own cause, and only on that disk. */
#include <pty.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/blkctl/expect.h"
#include "tests/promises/cluster.h"

static const char *io_threads;

static struct node *node_on(const struct cluster *cluster)
{
	return cluster_node(cluster, LIST("--io-threads", io_threads));
}

static double figure(struct node *node, const char *disk, const char *path)
{
	json_t *item = node_ask(node, "GET", rig_format("/v1/volumes/%s", disk), NULL);

	return json_number_value(json_at(item, rig_format("attachment.%s", path)));
}

static json_t *top(struct node *node)
{
	return CTL_JSON(node, "top", "--interval", "100ms");
}

/* A figure of the disk, for the interval of that view. */
static json_t *in_view(json_t *view, const char *disk, const char *path)
{
	json_t *row;
	size_t i;

	json_array_foreach(json_at(view, "volumes"), i, row)
		if (strcmp(json_text_at(row, "ref"), disk) == 0)
			return json_at(row, rig_format("interval.%s", path));
	rig_fail("top does not show %s", disk);
}

static void assert_never_waited(struct node *node, const char *disk)
{
	assert_true(figure(node, disk, "throttled_seconds") == 0);
	assert_true(figure(node, disk, "log_wait_seconds") == 0);
}

static void assert_blocks_read(struct node *node, const char *disk, int zero, int log, int cache, int store)
{
	assert_int_equal(figure(node, disk, "blocks_read.zero"), zero);
	assert_int_equal(figure(node, disk, "blocks_read.log"), log);
	assert_int_equal(figure(node, disk, "blocks_read.cache"), cache);
	assert_int_equal(figure(node, disk, "blocks_read.store"), store);
}

static void reads_count_by_tier_and_a_cold_one_shows_in_the_latency(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct replica *seeded = cluster_seed(cluster, "cold", MIB);
	struct node *node = node_on(cluster);
	struct sandbox *cold = sandbox_open(node, "cold", seeded);
	struct sandbox *fresh = sandbox_create(node, "fresh", MIB, 2 * REPLICA_BLOCK);
	struct proxy_rule *slow =
		PROXY_RULE(cluster->proxy, PROXY_DELAY, .verbs = PROXY_GET, .delay_ms = 100);
	json_t *buckets;

	assert_int_equal(node_count(node, "io_threads"), atoi(io_threads));
	assert_contains(squeezed(CTL_OK(node, "status")), rig_format("I/O threads: %s\n", io_threads));
	sandbox_read(cold, MIB / 2, REPLICA_BLOCK);
	proxy_remove(slow);
	assert_blocks_read(node, "cold", 0, 0, 0, 1);
	assert_int_equal(figure(node, "cold", "latency.read.count"), 1);
	assert_true(figure(node, "cold", "latency.read.total_seconds") >= 0.1);
	/* 100 ms is over 2^16 microseconds, and the list ends at the last bucket that is not empty. */
	buckets = json_at(CTL_JSON(node, "info", "cold"), "attachment.latency.read.buckets");
	assert_in_range(json_array_size(buckets), 18, 24);
	assert_int_equal(json_integer_value(json_array_get(buckets, json_array_size(buckets) - 1)), 1);
	assert_contains(squeezed(CTL_OK(node, "info", "cold")), "\nRead from: store 100% (4 KiB)\n");
	assert_blocks_read(node, "fresh", 0, 0, 0, 0);
	assert_true(json_is_null(json_at(CTL_JSON(node, "info", "fresh"), "attachment.latency.read")));

	/* The block goes into the read cache only after the guest has it. */
	WAIT_UNTIL(
		(sandbox_read(cold, MIB / 2, REPLICA_BLOCK), figure(node, "cold", "blocks_read.cache") > 0));
	sandbox_read(fresh, 0, 8 * REPLICA_BLOCK);
	sandbox_flush(fresh);
	assert_blocks_read(node, "fresh", 6, 2, 0, 0);
	assert_int_equal(figure(node, "fresh", "latency.write.count"), figure(node, "fresh", "writes"));
	assert_int_equal(figure(node, "fresh", "latency.flush.count"), figure(node, "fresh", "flushes"));
	assert_contains(squeezed(CTL_OK(node, "info", "fresh")),
			"\nRead from: zero 75% (24 KiB), log 25% (8 KiB)\n");
	assert_contains(squeezed(CTL_OK(node, "info", "fresh")), "\nFlush time: mean ");
	assert_int_equal(figure(node, "cold", "blocks_read.log"), 0);
	assert_null(strstr(CTL_OK(node, "info", "cold"), "Write time"));
	assert_never_waited(node, "cold");
	assert_never_waited(node, "fresh");
	/* top shows only what happened in its interval. */
	assert_true(json_is_null(in_view(top(node), "cold", "latency.read")));
	assert_int_equal(json_integer_value(in_view(top(node), "cold", "blocks_read.store")), 0);
}

static struct process *keep_reading(const char *socket)
{
	return process_start(
		(struct process_spec){ .argv = LIST("blkbench", socket, "--depth", "4", "--time", "1h") });
}

static const char *new_disk(struct node *node, const char *name)
{
	CTL_OK(node, "create", name, "--size", "1M");
	return node_attach(node, name, NULL);
}

static bool shows_throttled_reads(json_t *view, const char *disk)
{
	return json_number_value(in_view(view, disk, "throttled_seconds")) > 0 &&
	       json_integer_value(in_view(view, disk, "blocks_read.zero")) > 0 &&
	       !json_is_null(in_view(view, disk, "latency.read"));
}

static void a_limit_shows_as_throttled_time(void)
{
	struct node *node = node_on(cluster_on_dir());
	const char *slowed = new_disk(node, "slowed");
	struct sandbox *free_one = sandbox_create(node, "free", MIB, REPLICA_BLOCK);
	uint64_t start_ns = rig_now_ns();
	struct process *reader;
	json_t *view;
	double throttled;

	CTL_OK(node, "limit", "slowed", "--iops", "100");
	reader = keep_reading(slowed);
	WAIT_UNTIL(figure(node, "slowed", "throttled_seconds") > 0.1);
	sandbox_verify(free_one);
	WAIT_UNTIL(shows_throttled_reads(view = top(node), "slowed"));
	assert_true(json_number_value(in_view(view, "slowed", "latency.read.mean_seconds")) > 0);
	assert_true(json_number_value(in_view(view, "free", "throttled_seconds")) == 0);
	assert_int_equal(process_stop(reader, SIGINT), 0);

	/* Four requests were held at a time, but the time counts once. */
	throttled = figure(node, "slowed", "throttled_seconds");
	assert_true(throttled <= (double)(rig_now_ns() - start_ns) / NS_PER_S);
	assert_true(json_number_value(in_view(top(node), "slowed", "throttled_seconds")) == 0);
	assert_true(figure(node, "slowed", "throttled_seconds") == throttled);
	assert_true(figure(node, "slowed", "log_wait_seconds") == 0);
	assert_contains(CTL_OK(node, "info", "slowed"), "\nThrottled:");
	assert_null(strstr(CTL_OK(node, "info", "slowed"), "Log wait:"));
	assert_never_waited(node, "free");
}

struct flood {
	struct sandbox *sandbox;
	struct sandbox_io *write;
	uint64_t at;
};

/*
 * Writes on until a write does not finish soon. On a slow machine, that one may have waited only for a sync.
 */
static void flood_on(struct flood *flood)
{
	while (!flood->write || sandbox_finishes(flood->sandbox, flood->write, 100)) {
		assert_true(!flood->write || sandbox_finish(flood->sandbox, flood->write) == 0);
		assert_true(flood->at < flood->sandbox->replica->size_bytes);
		flood->write =
			sandbox_begin(flood->sandbox, VIRTIO_BLK_T_OUT, flood->at, SANDBOX_IO_BYTES_MAX);
		flood->at += SANDBOX_IO_BYTES_MAX;
	}
}

/* The time grows though no write ends. */
static bool shows_a_stuck_write(json_t *view, const char *disk)
{
	return json_number_value(in_view(view, disk, "log_wait_seconds")) > 0.05 &&
	       json_is_null(in_view(view, disk, "latency.write"));
}

static void a_full_log_in_an_outage_shows_as_log_wait_while_it_lasts(void)
{
	struct cluster *cluster = cluster_on_s3();
	struct node *node = node_on(cluster);
	struct sandbox *reader = sandbox_create(node, "reader", MIB, REPLICA_BLOCK);
	struct flood flood = { sandbox_create(node, "writer", 128 * MIB, 0) };

	proxy_refuse(cluster->proxy, true);
	WAIT_UNTIL((flood_on(&flood), shows_a_stuck_write(top(node), "writer")));
	WAIT_UNTIL(
		(flood_on(&flood), strstr(CTL_OK(node, "top", "--interval", "100ms"), "LOG WAIT\nwriter ")));
	sandbox_verify(reader);
	assert_true(figure(node, "writer", "throttled_seconds") == 0);
	assert_never_waited(node, "reader");

	proxy_refuse(cluster->proxy, false);
	assert_int_equal(sandbox_finish(flood.sandbox, flood.write), 0);
	assert_true(json_number_value(in_view(top(node), "writer", "log_wait_seconds")) == 0);
	assert_true(figure(node, "writer", "latency.write.total_seconds") > 0.05);
	assert_contains(CTL_OK(node, "info", "writer"), "\nLog wait:");
}

static void a_listing_has_the_figures_only_on_request(void)
{
	struct node *node = node_on(cluster_on_dir());

	sandbox_create(node, "disk", MIB, REPLICA_BLOCK);
	assert_null(json_object_get(json_at(node_ask(node, "GET", "/v1/volumes", NULL), "items.0.attachment"),
				    "latency"));
	assert_true(json_integer_at(node_ask(node, "GET", "/v1/volumes?stats=true", NULL),
				    "items.0.attachment.latency.write.count") > 0);
}

static const char *top_on_terminal(struct node *node, struct winsize window)
{
	struct process_spec command = node_command(node, LIST("top", "--count", "1", "--interval", "200ms"));
	char *screen = rig_keep(mem_zalloc(64 * KIB, 1));
	int terminal;

	assert_int_equal(openpty(&terminal, &command.stdout_fd, NULL, NULL, &window), 0);
	command.env = list_join(command.env, LIST("TERM=xterm", "NO_COLOR=1"));
	assert_int_equal(process_wait(process_start(command)), 0);
	close(command.stdout_fd);
	for (ssize_t len = 0, got; (got = read(terminal, screen + len, 64 * KIB - 1 - (size_t)len)) > 0;)
		len += got;
	close(terminal);
	return screen;
}

static void top_fits_its_terminal_and_keeps_the_slowest_disk_in_view(void)
{
	const struct winsize window = { .ws_row = 12, .ws_col = 80 };
	struct node *node = node_on(cluster_on_dir());
	const char *socket = new_disk(node, "z-a-name-that-is-too-long-for-a-terminal-1"), *screen;

	for (int i = 0; i < 8; i++)
		new_disk(node, rig_format("idle%d", i));
	CTL_OK(node, "limit", "z-a-name-that-is-too-long-for-a-terminal-1", "--iops", "100");
	keep_reading(socket);
	WAIT_UNTIL((screen = top_on_terminal(node, window), strstr(screen, "LOG WAIT\r\nz-a")));
	assert_contains(screen, "-1 ");
	assert_in_range(count_lines(screen), 0, window.ws_row - 1);
	for (const char *line = strstr(screen, "NAME"); *line; line = strchr(line, '\n') + 1)
		assert_in_range(strcspn(line, "\r"), 0, window.ws_col);
}

int main(void)
{
	const struct CMUnitTest counting[] = {
		rig_test(reads_count_by_tier_and_a_cold_one_shows_in_the_latency),
		rig_test(a_limit_shows_as_throttled_time),
		rig_test(a_full_log_in_an_outage_shows_as_log_wait_while_it_lasts),
	};
	const struct CMUnitTest showing[] = {
		rig_test(a_listing_has_the_figures_only_on_request),
		rig_test(top_fits_its_terminal_and_keeps_the_slowest_disk_in_view),
	};
	int failed;

	io_threads = "1";
	failed = cmocka_run_group_tests_name("one I/O thread", counting, NULL, NULL);
	io_threads = "2";
	failed += cmocka_run_group_tests_name("two queue threads", counting, NULL, NULL);
	return failed + cmocka_run_group_tests(showing, NULL, NULL);
}
