/*
 * A full 2 GiB disk, each block of which was written apart from its neighbours, with a budget for maps that
 * is a twelfth of its map and with an ample one. The data compresses well, so that the map is what is
 * measured.
 */
#include "tests/lineage/gauge.h"
#include "tests/scale/scatter.h"

#define DISK_BYTES (2 * GIB)
#define BUDGET_BYTES MIB
enum {
	READS = 32768,
	RUNS = 5
};

static struct scatter fill(const char *budget)
{
	struct node *node = NODE(.cache_size = "6G", .options = LIST("--map-memory", budget));
	struct scatter scatter = { .node = node, .count = DISK_BYTES / (4 * KIB), .stride_bytes = 4 * KIB };
	uint64_t start_ns;

	CTL_OK(node, "create", "disk", "--size", "2G");
	scatter.socket = node_attach(node, "disk", NULL);
	start_ns = rig_now_ns();
	scatter_write(&scatter);
	CTL_OK(node, "checkpoint", "disk");
	printf("With --map-memory %s, filling and publishing it took %.1f s\n", budget,
	       gauge_ms_since(start_ns) / 1000);
	return scatter;
}

int main(void)
{
	struct scatter sides[] = { fill("1M"), fill("1G") };
	struct samples rates[ARRAY_LEN(sides)] = { 0 };
	double map_bytes;

	for (size_t run = 0; run < RUNS * ARRAY_LEN(sides); run++) {
		struct scatter *side = &sides[run % ARRAY_LEN(sides)];
		uint64_t start_ns;

		side->seed++;
		scatter_check(side, READS); /* brings them into the page cache */
		start_ns = rig_now_ns();
		scatter_check(side, READS);
		vec_push(&rates[side - sides].values, READS * 1000 / gauge_ms_since(start_ns));
	}
	map_bytes = (double)node_count(sides[1].node, "cache.map_bytes");
	printf("Random reads: %.0f IOPS with the small budget, and %.0f with the ample one\n",
	       samples_take_median(&rates[0]), samples_take_median(&rates[1]));
	printf("The ample one peaked at %.1f MiB\n", (double)sides[1].peak_map_bytes / MIB);
	gauge_verdict("the published map, to the small budget", map_bytes / BUDGET_BYTES, ">", 10);
	gauge_verdict("the peak of map memory, to that budget",
		      (double)sides[0].peak_map_bytes / BUDGET_BYTES, "<", 1);
	for (size_t i = 0; i < ARRAY_LEN(sides); i++)
		node_stop(sides[i].node);
	return 0;
}
