/*
 * A guest's rate while its node collects, as a share of the same guest's rate just before and after. The
 * collector marks a store of GC_GIB (30), first with no summaries and then with them, and it compacts
 * GC_COMPACT_MIB (192) of packs that are half dead.
 */
#include "tests/lineage/gauge.h"
#include "tests/scale/large_store.h"

enum {
	ALONE_SAMPLES = 3 /* on each side of a gc */
};

struct guest {
	struct node *node;
	const char *socket, *pattern;
};

static struct guest guest_on_new_node(const struct cluster *cluster, const char *pattern)
{
	struct node *node = NODE(.store = cluster->url, .cache_size = "1G",
				 .options = LIST("--checkpoint-interval", "0"));
	const char *socket;

	CTL_OK(node, "create", pattern, "--size", "64M");
	socket = node_attach(node, pattern, NULL);
	gauge_load(socket, "iops", LIST("--pattern", "write", "--block-size", "1M", "--bytes", "64M"));
	CTL_OK(node, "checkpoint", pattern);
	gauge_load(socket, "iops", LIST("--pattern", pattern, "--time", "500ms"));
	return (struct guest){ node, socket, pattern };
}

static double rate_of(const struct guest *guest)
{
	return gauge_load(guest->socket, "iops", LIST("--pattern", guest->pattern, "--time", "200ms"));
}

/* Only samples that end before the gc does count. The means are compared, so that a stall would show. */
static void compare(const struct guest *guest, const char *work)
{
	double alone = 0, beside = 0, samples = 0, gc_ms;
	struct process *gc;
	uint64_t start_ns;

	for (size_t i = 0; i < ALONE_SAMPLES; i++)
		alone += rate_of(guest) / (2 * ALONE_SAMPLES);
	start_ns = rig_now_ns();
	gc = node_begin(guest->node, LIST("gc", "--grace", "0"));
	for (double rate = rate_of(guest); process_is_running(gc); samples++, rate = rate_of(guest))
		beside += rate;
	gc_ms = gauge_ms_since(start_ns);
	if (process_wait(gc) != 0 || samples == 0)
		rig_fail("gc failed, or was too short to measure:\n%s", process_log(gc));
	for (size_t i = 0; i < ALONE_SAMPLES; i++)
		alone += rate_of(guest) / (2 * ALONE_SAMPLES);
	printf("%s: %.0f IOPS alone, and %.0f in the %.1f s of %s\n", guest->pattern, alone, beside / samples,
	       gc_ms / 1000, work);
	gauge_check(rig_format("%s beside %s", guest->pattern, work), beside / samples / alone, ">", 0.8);
}

static void leave_half_dead_packs(const struct cluster *cluster, uint64_t bytes)
{
	struct node *node = NODE(.store = cluster->url, .cache_size = "2G");
	const char *socket, *size = rig_format("%zu", (size_t)bytes);

	CTL_OK(node, "create", "old", "--size", size);
	socket = node_attach(node, "old", NULL);
	RUN_OK("blkbench", socket, "--pattern", "write", "--block-size", "1M", "--bytes", size, "--verify");
	CTL_OK(node, "checkpoint", "old");
	RUN_OK("blkbench", socket, "--pattern", "randwrite", "--block-size", "64K", "--bytes",
	       rig_format("%zu", (size_t)bytes / 10 * 7), "--verify", "--seed", "2");
	CTL_OK(node, "drain");
	node_stop(node);
	node_wipe(node);
}

int main(void)
{
	struct cluster *large = cluster_on_dir();

	large_store_fill(large, rig_setting("GC_GIB", 30));
	for (const char *const *pattern = LIST("randread", "randwrite"); *pattern; pattern++) {
		struct cluster *sparse = cluster_on_dir();
		struct guest guest = guest_on_new_node(large, *pattern);

		compare(&guest, "a first gc");
		compare(&guest, "a second gc");
		node_stop(guest.node);
		node_wipe(guest.node);

		leave_half_dead_packs(sparse, rig_setting("GC_COMPACT_MIB", 192) * MIB);
		guest = guest_on_new_node(sparse, *pattern);
		compare(&guest, "compaction");
		node_stop(guest.node);
		node_wipe(guest.node);
		temp_remove(sparse->dir);
	}
	return 0;
}
