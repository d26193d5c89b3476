/*
 * Measures the memory for each GiB that is cached and for each attached volume, and compares 64 busy volumes
 * with one. DENSITY_GIB (10) is the larger of two fills of the cache, and needs twice as much room on the
 * device. DENSITY_VOLUMES (10000) and DENSITY_RUNS (5) size the other two parts. A setting of 0 leaves its
 * part out.
 */
#include "tests/lineage/gauge.h"
#include "tests/scale/fork_set.h"
#include "tests/scale/stream.h"
#include "tests/scale/usage.h"

#define ON_DEMAND "--checkpoint-interval", "0"
enum {
	SMALL_FILL_GIB = 2, /* enough to have used each buffer and thread that a larger fill uses */
	SETTLE_MS = 7000,   /* the daemon gives memory back after a few quiet seconds */
	IDLE_SAMPLES = 5,
	BUSY = 64,
	BUSY_NODE_VOLUMES = 1000 /* the busy ones, and idle ones beside them */
};

/* In MiB: the kernel's counts, and the two parts of the heap that `status` accounts for the data. */
struct fill_cost {
	double heap, page_tables, index, maps;
};

static struct fill_cost read_back(struct node *node, const char *socket, uint64_t gib)
{
	RUN_OK("blkbench", socket, "--pattern", "read", "--block-size", "1M", "--depth", "4", "--bytes",
	       rig_format("%zuG", (size_t)gib));
	rig_sleep_ms(SETTLE_MS);
	assert_in_range(node_count(node, "cache.cached_bytes"), gib * GIB, UINT64_MAX);
	return (struct fill_cost){ (double)usage_of(node->process).heap_bytes / MIB,
				   (double)usage_of(node->process).page_table_bytes / MIB,
				   (double)node_count(node, "memory.parts.index.used_bytes") / MIB,
				   (double)node_count(node, "memory.parts.maps.used_bytes") / MIB };
}

/* Measures a new daemon that has written this much, and then the one that a restart puts in its place. */
static void fill(const char *cache_size, uint64_t gib, struct fill_cost *written, struct fill_cost *restarted)
{
	struct node *node = NODE(.cache_size = cache_size);
	const char *socket;

	CTL_OK(node, "create", "disk", "--size", rig_format("%zuG", (size_t)gib));
	socket = node_attach(node, "disk", NULL);
	stream_write(node, socket, gib * GIB);
	stream_checkpoint(node, "disk");
	*written = read_back(node, socket, gib);
	node_stop(node);
	*restarted = read_back(node_start(node), socket, gib);
	node_stop(node);
}

static void report_slope(const char *state, const struct fill_cost costs[2], uint64_t gib)
{
	double more_gib = (double)(gib - SMALL_FILL_GIB);

	printf("%s: the heap is %.1f MiB with %d GiB cached, and %.1f with %zu. For each GiB, status counts "
	       "%.2f MiB of index and %.2f of maps\n",
	       state, costs[0].heap, SMALL_FILL_GIB, costs[1].heap, (size_t)gib,
	       (costs[1].index - costs[0].index) / more_gib, (costs[1].maps - costs[0].maps) / more_gib);
	printf("%s: the kernel's page tables, for the mapping of the cache file, add %.2f MiB for each GiB\n",
	       state, (costs[1].page_tables - costs[0].page_tables) / more_gib);
	gauge_check(rig_format("%s: MiB of heap for each GiB cached", state),
		    (costs[1].heap - costs[0].heap) / more_gib, "<", 4);
}

/*
 * The cost is the slope between two fills of equal caches, so that fixed costs cancel. RocksDB's write buffer
 * of 8 MiB may be full or empty in either, which moves the default's slope by up to 1 MiB.
 */
static void measure_cached_data(uint64_t gib)
{
	const char *cache_size = rig_format("%zuG", (size_t)(gib + gib / 4 + 1));
	struct fill_cost written[2], restarted[2];

	if (gib <= SMALL_FILL_GIB)
		rig_fail("DENSITY_GIB must be 0, or more than %d", SMALL_FILL_GIB);
	fill(cache_size, SMALL_FILL_GIB, &written[0], &restarted[0]);
	fill(cache_size, gib, &written[1], &restarted[1]);
	report_slope("written", written, gib);
	report_slope("restarted", restarted, gib);
}

static double idle_percent(const struct node *node)
{
	struct samples shares = { 0 };

	for (int run = 0; run < IDLE_SAMPLES; run++) {
		double cpu_ms = usage_of(node->process).cpu_ms;
		uint64_t start_ns = rig_now_ns();

		rig_sleep_ms(500);
		vec_push(&shares.values,
			 100 * (usage_of(node->process).cpu_ms - cpu_ms) / gauge_ms_since(start_ns));
	}
	return samples_take_median(&shares);
}

/* What each volume adds: KiB of each kind of memory, and threads. */
struct volume_cost {
	double heap, shared, all, threads;
};

static void add_growth(struct volume_cost *cost, struct usage before, struct usage after, size_t count)
{
	cost->heap += ((double)after.heap_bytes - (double)before.heap_bytes) / KIB / (double)count;
	cost->shared += ((double)after.shared_bytes - (double)before.shared_bytes) / KIB / (double)count;
	cost->all += ((double)after.own_bytes - (double)before.own_bytes) / KIB / (double)count;
	cost->threads += ((double)after.threads - (double)before.threads) / (double)count;
}

/* Adds the daemon's growth since *last to the cost of each of `count` volumes, and updates *last. */
static void report_idle(const struct node *node, const char *state, size_t count, struct usage *last,
			struct volume_cost *cost)
{
	struct usage before = *last;
	double percent;

	rig_sleep_ms(SETTLE_MS);
	percent = idle_percent(node);
	*last = usage_of(node->process);
	add_growth(cost, before, *last, count);
	printf("%zu %s: each takes %.1f KiB of heap, %.1f of shared memory and %.1f of page tables\n", count,
	       state, cost->heap, cost->shared, cost->all - cost->heap - cost->shared);
	gauge_check(rig_format("%s: KiB for each volume", state), cost->all, "<", 64);
	gauge_check(rig_format("%s: threads for each volume (%d in all)", state, (int)last->threads),
		    cost->threads, "<", 0.05);
	gauge_check(rig_format("%s: percent of a core when idle", state), percent, "<", 1);
}

/* Guests connect in waves if the limit on open files does not allow all of them at once. */
static void measure_volumes(size_t count)
{
	struct node *node = NODE(.cache_size = "10G", .options = LIST(ON_DEMAND));
	size_t at_once = fork_set_connections_max(count);
	struct volume_cost cost = { 0 };
	struct fork_set *fork_set;
	struct usage last;
	const char *base;

	if (at_once == 0)
		rig_fail("the hard limit on open files is too low; raise it, or lower DENSITY_VOLUMES");
	gauge_check("MiB resident in an empty daemon", (double)usage_of(node->process).resident_bytes / MIB,
		    "<", 64);
	base = fork_set_make_base(node, "256M");
	/* Restart, or the volumes would reuse memory that the upload has freed, and seem to cost nothing. */
	node_stop(node);
	last = usage_of(node_start(node)->process);
	fork_set = fork_set_attach(node, base, count);
	report_idle(node, "attached", count, &last, &cost);
	for (size_t first = 0; first < count; first += at_once) {
		struct fork_set wave = fork_set_part(fork_set, first, at_once);

		fork_set_connect(&wave);
		fork_set_checkpoint(&wave, wave.count);
		if (first == 0)
			report_idle(node, "connected", wave.count, &last, &cost);
		fork_set_disconnect(&wave);
	}
	printf("All %zu volumes were written, read back and checkpointed, %zu at a time\n", count,
	       MIN(count, at_once));
	node_stop(node);
}

/* The disks together cover as much as one alone does, so that the processor's caches favour neither. */
static double total_iops(const struct fork_set *fork_set, size_t count, const char *pattern,
			 struct samples *cpu_us)
{
	const char *const *options = LIST("--pattern", pattern, "--time", "1s", "--span",
					  count > 1 && strcmp(pattern, "randwrite") == 0 ? "4M" : "256M");
	double cpu_ms, iops;

	for (size_t i = 1; i < count; i++)
		options = list_join(options, LIST(fork_set->sockets[i]));
	gauge_load(fork_set->sockets[BUSY], "iops",
		   LIST("--pattern", "read", "--block-size", "1M", "--bytes", "256M"));
	cpu_ms = usage_of(fork_set->node->process).cpu_ms;
	iops = gauge_load(fork_set->sockets[0], "iops", options);
	vec_push(&cpu_us->values, (usage_of(fork_set->node->process).cpu_ms - cpu_ms) * 1000 / iops);
	fork_set_checkpoint(fork_set, count);
	return iops;
}

static void compare_busy(const struct fork_set *fork_set, const char *pattern, uint64_t runs)
{
	struct samples iops[2] = { 0 }, cpu_us[2] = { 0 };
	double one, many;

	for (uint64_t run = 0; run < runs; run++) {
		vec_push(&iops[0].values, total_iops(fork_set, 1, pattern, &cpu_us[0]));
		vec_push(&iops[1].values, total_iops(fork_set, BUSY, pattern, &cpu_us[1]));
	}
	one = samples_take_median(&iops[0]);
	many = samples_take_median(&iops[1]);
	printf("4 KiB %s at depth 32: one disk %.0f IOPS at %.1f us of CPU each, %d disks %.0f at %.1f us\n",
	       pattern, one, samples_take_median(&cpu_us[0]), BUSY, many, samples_take_median(&cpu_us[1]));
	gauge_check(rig_format("%s: total of %d busy disks, to one", pattern, BUSY), many / one, ">", 0.8);
}

static void measure_busy(uint64_t runs)
{
	struct node *node = NODE(.cache_size = "10G", .options = LIST(ON_DEMAND));
	const struct fork_set *fork_set =
		fork_set_attach(node, fork_set_make_base(node, "256M"), BUSY_NODE_VOLUMES);

	compare_busy(fork_set, "randread", runs);
	compare_busy(fork_set, "randwrite", runs);
	node_stop(node);
}

int main(void)
{
	uint64_t gib = rig_setting("DENSITY_GIB", 10), volumes = rig_setting("DENSITY_VOLUMES", 10000);
	uint64_t runs = rig_setting("DENSITY_RUNS", 5);

	if (volumes)
		measure_volumes(volumes);
	if (runs)
		measure_busy(runs);
	if (gib)
		measure_cached_data(gib);
	return 0;
}
