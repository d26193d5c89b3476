/*
 * Random overwrites of a full disk that is twice as large as the cache, so that they can only go as fast as
 * they are uploaded. The first run starts on the map that a sequential fill leaves, and fragments it for the
 * second. qemu-storage-daemon, which uploads nothing, runs last. Arguments: the plot's file, the time, and
 * then any options for blkd. If the first of those is --direct, it holds for both sides.
 */
#include <string.h>

#include "tests/bench/disk_sides.h"
#include "tests/bench/plot.h"
#include "tests/lineage/gauge.h"

#define DISK_BYTES (2 * GIB)

static json_t *overwrite(const char *socket, const char *time, const char *seed)
{
	return json_loads(RUN_OK("blkbench", socket, "--json", "--pattern", "randwrite", "--time", time,
				 "--seed", seed),
			  0, NULL);
}

static double figure(json_t *report, const char *path)
{
	return json_number_value(json_at(report, path));
}

int main(int argc, char **argv)
{
	const char *path = argc > 1 ? argv[1] : "build/sustained.svg", *time = argc > 2 ? argv[2] : "60s";
	bool direct = argc > 3 && strcmp(argv[3], "--direct") == 0;
	struct side blkd = { SIDE_BLKD,
			     "blkd",
			     direct,
			     DISK_BYTES,
			     .cache_bytes = DISK_BYTES / 2,
			     .options = (const char *const *)argv + MIN(argc, 3 + direct) };
	struct side qsd = { SIDE_QSD, "qsd", direct, DISK_BYTES };
	struct plot_line lines[] = { { "blkd, map in order" },
				     { "blkd, map fragmented" },
				     { "QSD, raw file" } };
	json_t *reports[ARRAY_LEN(lines)];

	for (size_t i = 0; i < ARRAY_LEN(lines); i++) {
		struct side *side = i < 2 ? &blkd : &qsd;

		if (!side->started)
			side_start(side);
		reports[i] = overwrite(side->sockets[0], time, rig_format("%zu", i + 1));
		lines[i].by_second = json_at(reports[i], "iops_by_second");
		side_settle(side);
		printf("%-22s %7.0f IOPS, %4.1f writes a block; p99.9 %5.1f ms, longest %5.1f ms\n",
		       lines[i].name, figure(reports[i], "iops"),
		       figure(reports[i], "writes") * 4096 / DISK_BYTES,
		       figure(reports[i], "latency_us.p999") / 1000,
		       figure(reports[i], "latency_us.max") / 1000);
	}
	for (size_t i = 0; i < 2; i++)
		gauge_check(rig_format("%s: %.2f times QSD; longest wait in ms", lines[i].name,
				       figure(reports[i], "iops") / figure(reports[2], "iops")),
			    figure(reports[i], "latency_us.max") / 1000, "<", 100);
	plot_write(path, "4 KiB random writes a second, at depth 32, on a disk twice the size of the cache",
		   lines, ARRAY_LEN(lines));
	printf("The plot is %s.\n", path);
	side_stop(&blkd);
	side_stop(&qsd);
	return 0;
}
