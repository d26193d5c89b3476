/* Measures what an empty daemon and 1,000 attached volumes cost, and compares 64 busy volumes with one. */
#include "tests/lineage/gauge.h"
#include "tests/scale/fork_set.h"
#include "tests/scale/usage.h"

enum {
	VOLUMES = 1000,
	BUSY = 64,
	RUNS = 5
};

static double idle_percent(const struct node *node)
{
	struct samples shares = { 0 };

	for (int run = 0; run < RUNS; run++) {
		double cpu_ms = usage_of(node->process).cpu_ms;
		uint64_t start_ns = rig_now_ns();

		rig_sleep_ms(500);
		vec_push(&shares.values,
			 100 * (usage_of(node->process).cpu_ms - cpu_ms) / gauge_ms_since(start_ns));
	}
	return samples_take_median(&shares);
}

static void report_idle(const struct node *node, const char *state, struct usage before)
{
	double percent = idle_percent(node);
	struct usage now = usage_of(node->process);

	gauge_check(rig_format("%s: KiB for each volume", state),
		    ((double)now.own_bytes - (double)before.own_bytes) / KIB / VOLUMES, "<", 128);
	gauge_check(rig_format("%s: threads for each volume (%d in all)", state, (int)now.threads),
		    ((double)now.threads - (double)before.threads) / VOLUMES, "<", 0.05);
	gauge_check(rig_format("%s: percent of a core when idle", state), percent, "<", 1);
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

static void compare_busy(const struct fork_set *fork_set, const char *pattern)
{
	struct samples iops[2] = { 0 }, cpu_us[2] = { 0 };
	double one, many;

	for (int run = 0; run < RUNS; run++) {
		vec_push(&iops[0].values, total_iops(fork_set, 1, pattern, &cpu_us[0]));
		vec_push(&iops[1].values, total_iops(fork_set, BUSY, pattern, &cpu_us[1]));
	}
	one = samples_take_median(&iops[0]);
	many = samples_take_median(&iops[1]);
	printf("4 KiB %s at depth 32: one disk %.0f IOPS at %.1f us of CPU each, %d disks %.0f at %.1f us\n",
	       pattern, one, samples_take_median(&cpu_us[0]), BUSY, many, samples_take_median(&cpu_us[1]));
	gauge_check(rig_format("%s: total of %d busy disks, to one", pattern, BUSY), many / one, ">", 0.8);
}

int main(void)
{
	struct node *node = NODE(.cache_size = "10G", .options = LIST("--checkpoint-interval", "0"));
	const char *base;
	struct usage before;
	struct fork_set *fork_set;

	gauge_check("MiB resident in an empty daemon", (double)usage_of(node->process).resident_bytes / MIB,
		    "<", 64);
	base = fork_set_make_base(node, "256M");
	/* Restart, or the volumes would reuse memory that the upload has freed, and seem to cost nothing. */
	node_stop(node);
	before = usage_of(node_start(node)->process);
	fork_set = fork_set_attach(node, base, VOLUMES);
	report_idle(node, "attached", before);
	fork_set_connect(fork_set);
	fork_set_checkpoint(fork_set, VOLUMES);
	report_idle(node, "connected", before);
	fork_set_disconnect(fork_set);
	compare_busy(fork_set, "randread");
	compare_busy(fork_set, "randwrite");
	node_stop(node);
	return 0;
}
