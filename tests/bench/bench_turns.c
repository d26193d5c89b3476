/*
 * The most CPU time that one turn of the I/O thread uses, under the loads that grow with a node: a large
 * delta of scattered writes, and very many volumes. The figure is the daemon's own, from /metrics. It is a
 * maximum since the daemon's start, so a step is to blame only where the figure rises.
 *
 *     bench_turns [MIB [VOLUMES]]      5120 and 10000 by default; 0 leaves that part out
 */
#include <inttypes.h>

#include "base/mem.h"
#include "client/client.h"
#include "tests/lineage/gauge.h"
#include "tests/rig/front_end.h"
#include "tests/scale/fork_set.h"
#include "tests/scale/scatter.h"

#define BLOCK (4 * KIB)
#define STRIDE (4 * BLOCK)
#define TURN_MAX_MS 20
#define LOGGED "a turn used "
#define METRIC "\nblkd_io_thread_longest_turn_cpu_seconds "

static int append(void *text, const void *data, size_t len, struct err *err)
{
	(void)err;
	buf_put(text, data, len);
	return 0;
}

static double longest_turn_ms(const struct node *node)
{
	struct client *client = client_new(node->socket);
	AUTO_BUF struct buf text = { 0 };
	struct err err;

	if (client_transfer(client, "/metrics", &(struct body_stream){ .consume = append, .arg = &text },
			    NULL, &err) < 0)
		rig_fail("%s", err.text);
	client_free(client);
	buf_put_u8(&text, 0);
	assert_contains((char *)text.data, METRIC);
	return 1000 * strtod(strstr((char *)text.data, METRIC) + strlen(METRIC), NULL);
}

/* Prints the longest turns from the daemon's log, with the times at which to find them in a profile. */
static void print_longest_since_last_step(const struct node *node)
{
	static const struct process *process;
	static size_t seen_len;
	const char *log = node_log(node), *longest = NULL;
	double longest_ms = 0;

	for (const char *at = log + (process == node->process ? seen_len : 0); (at = strstr(at, LOGGED));
	     at++) {
		double ms = strtod(at + strlen(LOGGED), NULL);

		if (ms > longest_ms) {
			longest_ms = ms;
			longest = at;
		}
	}
	if (longest)
		printf("       in this step, %.*s\n", (int)strcspn(longest, "\n"), longest);
	process = node->process;
	seen_len = strlen(log);
}

static void report(const struct node *node, const char *step)
{
	gauge_check(rig_format("ms in a turn, after %s", step), longest_turn_ms(node), "<", TURN_MAX_MS);
	print_longest_since_last_step(node);
}

static const char *const *options_with_interval(const char *interval)
{
	return list_join(LIST("--log-level", "debug", "--checkpoint-interval", interval), NULL);
}

/* These commands may take longer than the rig waits for one. */
static void run_long(struct node *node, const char *const *args)
{
	struct process *command = node_begin(node, args);

	while (process_is_running(command))
		rig_sleep_ms(50);
	if (command->status != 0)
		rig_fail("blkctl %s failed: %s", args[0], process_log(command));
}

static void write_unsent(struct scatter *scatter, uint64_t len)
{
	scatter_write(scatter, len / BLOCK);
	if (node_count(scatter->node, "unsent_bytes") < (int64_t)len)
		rig_fail("the node has uploaded some of the writes, so the delta is smaller than intended");
}

static void discard_all(const struct scatter *scatter)
{
	struct vhost_driver *driver = front_end_connect(scatter->socket);
	struct err err;

	if (vhost_driver_discard(driver, 0, scatter->count * STRIDE, &err) < 0)
		rig_fail("%s", err.text);
	vhost_driver_close(driver);
}

/* A delta is freed, and its part of the log reclaimed, after the command has returned. */
static void wait_for_empty_log(struct node *node)
{
	WAIT_UNTIL(node_count(node, "cache.log_bytes") < (int64_t)(64 * MIB));
}

static void measure_delta(uint64_t len)
{
	/* The cache is so large that the log never has to make room by uploading. */
	struct node *node = NODE(.cache_size = rig_format("%" PRIu64, 3 * len + GIB),
				 .options = options_with_interval("0"));
	struct scatter scatter = { .node = node, .count = 1, .stride_bytes = STRIDE };

	while (scatter.count < len / BLOCK)
		scatter.count *= 2;
	printf("%" PRIu64 " MiB of scattered 4 KiB writes\n", len / MIB);
	CTL_OK(node, "create", "disk", "--size", rig_format("%" PRIu64, scatter.count * STRIDE));
	scatter.socket = node_attach(node, "disk", NULL);
	write_unsent(&scatter, len);
	report(node, "writing them");
	discard_all(&scatter);
	wait_for_empty_log(node);
	report(node, "discarding them");
	for (int repeat = 0; repeat < 2; repeat++) {
		write_unsent(&scatter, len);
		run_long(node, LIST("checkpoint", "disk"));
		wait_for_empty_log(node);
		report(node, repeat ? "a checkpoint that replaces them" : "a checkpoint of them");
	}
	write_unsent(&scatter, len);
	CTL_OK(node, "rm", "--force", "disk");
	wait_for_empty_log(node);
	report(node, "removing the disk with them unsent");
	node_wipe(node);
}

/* The read gives each volume a hot set to save. */
static void use_each(const struct fork_set *fork_set)
{
	uint8_t block[BLOCK];
	struct err err;

	for (size_t i = 0; i < fork_set->count; i++) {
		struct vhost_driver *driver = front_end_connect(fork_set->sockets[i]);

		if (vhost_driver_read(driver, BLOCK, block, sizeof(block), &err) < 0 ||
		    vhost_driver_write(driver, 0, block, sizeof(block), &err) < 0)
			rig_fail("%s", err.text);
		vhost_driver_close(driver);
	}
}

static void wait_for_commits(struct node *node, size_t count)
{
	for (int64_t done = 0; done < (int64_t)count; done = node_count(node, "commits"))
		WAIT_UNTIL(node_count(node, "commits") > done);
}

static void measure_volumes(size_t count)
{
	struct node *node = NODE(.cache_size = "2G", .options = options_with_interval("0"));
	const char *base = fork_set_make_base(node, "4M");
	struct fork_set *fork_set;

	printf("%zu volumes\n", count);
	fork_set = fork_set_attach(node, base, count);
	report(node, "forking and attaching them");
	use_each(fork_set);
	CTL_OK(node, "list");
	CTL_OK(node, "status");
	report(node, "a write to each, list and status");
	run_long(node, LIST("tree"));
	run_long(node, LIST("gc", "--grace", "0"));
	report(node, "tree and gc");
	/* After a restart, all of their checkpoints fall due in the same instant. */
	node_kill(node);
	node->spec.options = options_with_interval("1s");
	wait_for_commits(node_start(node), count);
	report(node, "a restart and a commit of all at once");
	use_each(fork_set);
	run_long(node, LIST("drain"));
	report(node, "more writes and drain");
	fork_set = fork_set_attach(node, base, count);
	run_long(node, list_join(LIST("rm", "--force"), fork_set->names));
	report(node, "removing as many attached ones");
	node_wipe(node);
}

static uint64_t argument(int argc, char **argv, int index, uint64_t otherwise)
{
	char *end;
	uint64_t value;

	if (index >= argc)
		return otherwise;
	value = strtoull(argv[index], &end, 10);
	if (argc > 3 || end == argv[index] || *end)
		rig_fail("usage: bench_turns [MIB [VOLUMES]]");
	return value;
}

int main(int argc, char **argv)
{
	uint64_t mib = argument(argc, argv, 1, 5120), volumes = argument(argc, argv, 2, 10000);

	if (mib)
		measure_delta(mib * MIB);
	if (volumes)
		measure_volumes(volumes);
	return 0;
}
