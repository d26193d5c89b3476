/* A guest's rate while another disk's large checkpoint runs, as a share of its rate alone. */
#include "tests/lineage/gauge.h"

enum {
	RUNS = 5
};

struct stage {
	struct node *node;
	const char *guest, *bulk;
};

static void fill(const char *socket, const char *bytes)
{
	gauge_load(socket, "iops",
		   LIST("--pattern", "write", "--block-size", "1M", "--depth", "4", "--bytes", bytes,
			"--end-flush"));
}

/*
 * Measures the guest's rate for *ms. If *ms is 0, it measures for one checkpoint, and sets *ms to that time.
 */
static double rate(const struct stage *stage, const char *pattern, double *ms)
{
	struct process *load;
	uint64_t start_ns;
	json_t *report;
	double iops;

	gauge_load(stage->guest, "iops", LIST("--pattern", "read", "--block-size", "1M", "--bytes", "256M"));
	load = process_start((struct process_spec){
		.argv = LIST("blkbench", stage->guest, "--json", "--pattern", pattern, "--time", "1h") });
	start_ns = rig_now_ns();
	if (*ms) {
		rig_sleep_ms((unsigned)*ms);
	} else {
		CTL_OK(stage->node, "checkpoint", "bulk");
		*ms = gauge_ms_since(start_ns);
	}
	assert_int_equal(process_stop(load, SIGINT), 0);
	report = json_loads(process_log(load), 0, NULL);
	iops = json_number_value(json_at(report, "iops"));
	json_decref(report);
	CTL_OK(stage->node, "checkpoint", "guest");
	return iops;
}

static void compare(const struct stage *stage, const char *mode, const char *pattern)
{
	struct samples alone = { 0 }, beside = { 0 }, took_ms = { 0 };
	double alone_iops;

	for (int run = 0; run < RUNS; run++) {
		double ms = 0;

		fill(stage->bulk, "512M");
		vec_push(&beside.values, rate(stage, pattern, &ms));
		vec_push(&alone.values, rate(stage, pattern, &ms));
		vec_push(&took_ms.values, ms);
		CTL_OK(stage->node, "gc", "--grace", "0");
	}
	alone_iops = samples_take_median(&alone);
	gauge_check(rig_format("%s %s, %.0fk alone; 512 MiB upload in %.1f s", mode, pattern,
			       alone_iops / 1000, samples_take_median(&took_ms) / 1000),
		    samples_take_median(&beside) / alone_iops, ">", 0.7);
}

static void measure_mode(bool direct)
{
	struct stage stage = { NODE(.cache_size = "4G",
				    .options = list_join(LIST("--checkpoint-interval", "0"),
							 direct ? LIST("--direct") : NULL)) };

	CTL_OK(stage.node, "create", "guest", "--size", "256M");
	CTL_OK(stage.node, "create", "bulk", "--size", "512M");
	stage.guest = node_attach(stage.node, "guest", NULL);
	stage.bulk = node_attach(stage.node, "bulk", NULL);
	fill(stage.guest, "256M");
	CTL_OK(stage.node, "checkpoint", "guest");
	compare(&stage, direct ? "direct" : "cached", "randread");
	compare(&stage, direct ? "direct" : "cached", "randwrite");
	node_stop(stage.node);
	node_wipe(stage.node);
}

int main(void)
{
	measure_mode(false);
	measure_mode(true);
	return 0;
}
