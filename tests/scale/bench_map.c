/*
 * Compares two memory budgets for maps: a twelfth of the map's size, and an ample one. The disk has 2 GiB,
 * and each block was written apart from its neighbours. The data compresses well, so that the map is what is
 * measured.
 */
#include "tests/lineage/gauge.h"
#include "tests/scale/scatter.h"

#define DISK_BYTES (2 * GIB)
#define BUDGET_BYTES MIB
enum {
	REQUESTS = 8192,
	RUNS = 5
};

static struct scatter fill(const char *budget)
{
	struct node *node = NODE(.cache_size = "6G");
	struct scatter scatter = { .node = node, .count = DISK_BYTES / (4 * KIB), .stride_bytes = 4 * KIB };

	CTL_OK(node, "create", "disk", "--size", "2G");
	scatter.socket = node_attach(node, "disk", NULL);
	scatter_write(&scatter, scatter.count);
	CTL_OK(node, "checkpoint", "disk");
	node_stop(node);
	node->spec.options = list_join(LIST("--map-memory", budget), NULL);
	node_start(node);
	scatter.peak_map_bytes = 0;
	return scatter;
}

static double read_iops(struct scatter *side)
{
	uint64_t start_ns;

	scatter_check(side, REQUESTS); /* brings the blocks into the page cache */
	start_ns = rig_now_ns();
	scatter_check(side, REQUESTS);
	return REQUESTS * 1000 / gauge_ms_since(start_ns);
}

static double write_iops(struct scatter *side)
{
	uint64_t start_ns = rig_now_ns();

	scatter_write(side, REQUESTS);
	CTL_OK(side->node, "checkpoint", "disk");
	return REQUESTS * 1000 / gauge_ms_since(start_ns);
}

static void compare(struct scatter sides[2], const char *name, double (*measure)(struct scatter *side))
{
	struct samples iops[2] = { 0 };

	for (size_t run = 0; run < 2 * RUNS; run++) {
		sides[run % 2].seed++;
		vec_push(&iops[run % 2].values, measure(&sides[run % 2]));
	}
	printf("%s: %.0f IOPS with the small budget, and %.0f with the ample one\n", name,
	       samples_take_median(&iops[0]), samples_take_median(&iops[1]));
}

int main(void)
{
	struct scatter sides[] = { fill("1M"), fill("1G") };
	double map_bytes;

	compare(sides, "Random reads", read_iops);
	map_bytes = (double)node_count(sides[1].node, "cache.map_bytes");
	compare(sides, "Random writes, with their checkpoint", write_iops);
	gauge_check("the published map, to the small budget", map_bytes / BUDGET_BYTES, ">", 10);
	gauge_check("the peak of map memory, to that budget", (double)sides[0].peak_map_bytes / BUDGET_BYTES,
		    "<", 1);
	for (size_t i = 0; i < ARRAY_LEN(sides); i++)
		node_stop(sides[i].node);
	return 0;
}
