/*
 * blkd against qemu-storage-daemon, fio and other servers, by turns. Only the ratios within one run mean
 * much.
 */
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/units.h"
#include "tests/bench/disk_options.h"
#include "tests/rig/rig.h"

/* blkd's rate, divided by that of a side of this kind, should reach these. 0 is no aim. */
struct aim {
	enum side_kind to;
	double median, worst;
};

struct row {
	struct disk_load load;
	struct aim cached, direct;
};

/*
 * Reads come first, while the disks are as a sequential fill leaves them. New data comes last, because it
 * pushes the disk of the other loads out of blkd's cache.
 */
static const struct row rows[] = {
	{ { "randread-32", "randread", "4K", "32" }, { SIDE_QSD, 3.5 }, { SIDE_FIO, 0.85 } },
	{ { "randread-1", "randread", "4K", "1" }, { SIDE_QSD, 2 } },
	{ { "seqread", "read", "1M", "4" }, { SIDE_QSD, 0.9 } },
	{ { "firecracker-read", "randread", "4K", "32", SHAPE_FIRECRACKER } },
	{ { "seqwrite", "write", "1M", "4" } },
	{ { "randwrite-32", "randwrite", "4K", "32" }, { SIDE_QSD, 4, 2.5 } },
	{ { "seqread-fragmented", "read", "1M", "4", SHAPE_FRAGMENTED }, { SIDE_QSD, 0.6 } },
	{ { "randwrite-1", "randwrite", "4K", "1" } },
	{ { "write-flush", "randwrite", "4K", "1", SHAPE_FLUSH_EACH },
	  { SIDE_QSD, 1.5 },
	  { SIDE_FIO, 0.95 } },
	{ { "firecracker-write", "randwrite", "4K", "32", SHAPE_FIRECRACKER } },
	{ { "seqwrite-new", "write", "1M", "4", SHAPE_NEW_DATA }, { SIDE_QSD, 1 } },
};

static const char *const metric_names[METRICS] = { "iops",	  "p50_us",	 "p99_us",
						   "p999_us",	  "longest_us",	 "cpu_us",
						   "cpu_main_us", "cpu_load_us", "cpu_after_us",
						   "uploaded_mib" };

static struct disk_options chosen;
static unsigned repeated_runs, disturbed_runs;

static const char *load_names(void)
{
	const char *names = rows[0].load.name;

	for (size_t i = 1; i < ARRAY_LEN(rows); i++)
		names = rig_format("%s,%s", names, rows[i].load.name);
	return names;
}

static json_t *figures_of(const struct contest *contest, size_t side)
{
	json_t *figures = json_object();

	for (enum metric metric = 0; metric < METRICS; metric++)
		json_object_set_new(figures, metric_names[metric],
				    json_real(metric == METRIC_LONGEST
						      ? contest_highest(contest, side, metric)
						      : contest_median(contest, side, metric)));
	if (side > 0) {
		json_object_set_new(figures, "ratio", json_real(contest_median_ratio(contest, side)));
		json_object_set_new(figures, "worst_ratio", json_real(contest_worst_ratio(contest, side)));
	}
	return figures;
}

static const char *verdict(double ratio, double aim)
{
	return rig_format("%g %s", aim, ratio >= aim ? "met" : "MISSED");
}

static void print_ratios(const char *key, const struct contest *contest, size_t side, struct aim aim)
{
	const char *name = contest->sides[side]->name, *verdicts = "";
	json_t *earlier =
		json_object_get(json_object_get(json_object_get(chosen.earlier, key), name), "ratio");
	double median = contest_median_ratio(contest, side), worst = contest_worst_ratio(contest, side);

	if (aim.median && aim.to == contest->sides[side]->kind) {
		verdicts = verdict(median, aim.median);
		if (aim.worst)
			verdicts = rig_format("%s, worst %s", verdicts, verdict(worst, aim.worst));
	}
	printf("%-25s %8.0f  %-6s %8.0f %6.2f %6.2f  %-26s", key, contest_median(contest, 0, METRIC_RATE),
	       name, contest_median(contest, side, METRIC_RATE), median, worst, verdicts);
	for (size_t run = 0; run < contest->runs; run++)
		printf(" %.2f", contest_ratio(contest, side, run));
	if (earlier)
		printf("  was %.2f (%+.0f%%)", json_number_value(earlier),
		       100 * (median / json_number_value(earlier) - 1));
	putchar('\n');
}

static bool takes_part(const struct side *side, const struct disk_load *load, struct aim aim)
{
	return side_can_run(side, load) &&
	       (side->kind == SIDE_BLKD || side->kind == SIDE_SOCKET || chosen.all ||
		side->kind == (aim.median ? aim.to : SIDE_QSD) || names_include(chosen.sides, side->name));
}

static json_t *measure_row(const char *key, struct side *sides, const struct disk_load *load, struct aim aim)
{
	AUTO_FREE struct contest *contest = NEW(struct contest);
	json_t *result = json_object();

	contest->load = load;
	contest->runs = chosen.runs;
	contest->tries = chosen.tries;
	contest->run_ns = load_writes(load) ? chosen.write_ns : chosen.read_ns;
	for (size_t i = 0; i < SIDE_SOCKET + chosen.peer_count; i++) {
		if (takes_part(&sides[i], load, aim))
			contest->sides[contest->side_count++] = &sides[i];
	}
	contest_run(contest);
	for (size_t side = 0; side < contest->side_count; side++) {
		json_object_set_new(result, contest->sides[side]->name, figures_of(contest, side));
		if (side > 0)
			print_ratios(key, contest, side, aim);
	}
	if (contest->short_runs)
		printf("  %u of these runs ended early, because $TMPDIR has too little room.\n",
		       contest->short_runs);
	repeated_runs += contest->repeated_runs;
	disturbed_runs += contest->disturbed_runs;
	return result;
}

static void measure_mode(const char *mode, bool direct, json_t *results)
{
	struct side sides[CONTEST_SIDES_MAX] = {
		{ SIDE_BLKD, "blkd", direct, chosen.size_bytes,
		  .options = list_join(LIST(SIDE_CHECKPOINTS_ON_DEMAND), chosen.blkd) },
		{ SIDE_QSD, "qsd", direct, chosen.size_bytes },
		{ SIDE_FIO, "fio", direct, chosen.size_bytes },
	};

	for (size_t i = 0; i < chosen.peer_count; i++)
		sides[SIDE_SOCKET + i] = (struct side){ SIDE_SOCKET,
							chosen.peers[i].name,
							direct,
							chosen.size_bytes,
							.sockets = { chosen.peers[i].socket },
							.must_not_write = !chosen.overwrite_peers };
	for (const struct row *row = rows; row < rows + ARRAY_LEN(rows); row++) {
		const char *key = rig_format("%s/%s", mode, row->load.name);
		struct aim aim = direct ? row->direct : row->cached;

		if (chosen.loads ? names_include(chosen.loads, row->load.name) : chosen.all || aim.median)
			json_object_set_new(results, key, measure_row(key, sides, &row->load, aim));
	}
	for (size_t i = 0; i < ARRAY_LEN(sides); i++)
		side_stop(&sides[i]);
}

static void print_costs(json_t *results)
{
	const char *key, *name;
	json_t *result, *figures;

	printf("\n%-25s %-6s %9s %9s %9s %9s %9s %9s %9s %9s %9s\n", "microseconds", "", "p50", "p99",
	       "p99.9", "longest", "CPU", "CPU main", "CPU load", "CPU after", "MiB sent");
	json_object_foreach(results, key, result) {
		json_object_foreach(result, name, figures) {
			if (strcmp(name, "fio") == 0)
				continue;
			printf("%-25s %-6s", strcmp(name, "blkd") ? "" : key, name);
			for (enum metric metric = METRIC_P50; metric < METRICS; metric++) {
				double value =
					json_number_value(json_object_get(figures, metric_names[metric]));

				printf(" %9s", value ? rig_format("%.*f", value < 100 ? 2 : 0, value) : "-");
			}
			putchar('\n');
		}
	}
	printf("\nCPU is the server's for each request, and CPU main the part of it on the main thread.\n"
	       "CPU load is blkbench's. CPU after is what the run's checkpoint took to finish.\n"
	       "MiB sent went to the store during a run.\n"
	       "The seq loads move 1 MiB a request, so their IOPS are MiB/s.\n"
	       "firecracker-write negotiates no FLUSH: blkd then syncs every write, and QSD does not.\n"
	       "Runs repeated for over %.0f%% CPU steal: %u. Counted despite it: %u.\n",
	       100 * CONTEST_STOLEN_MAX, repeated_runs, disturbed_runs);
}

static void print_heading(void)
{
	printf("%u runs on a disk of %s: reads for %s, and writes for %s on a log that has wrapped.\n",
	       (unsigned)chosen.runs, size_text(chosen.size_bytes).text, duration_text(chosen.read_ns).text,
	       duration_text(chosen.write_ns).text);
	if (chosen.write_ns < 10 * NS_PER_S || chosen.runs < 5)
		puts("The aims are for 5 runs, and for writes that last 10s or more.");
	for (size_t i = 0; i < chosen.peer_count; i++)
		printf(chosen.overwrite_peers ? "The data of %s is being overwritten.\n"
					      : "%s is only read. --overwrite-peers adds the writes, which "
						"DESTROY its data.\n",
		       chosen.peers[i].name);
	printf("\n%-25s %8s  %-6s %8s %6s %6s  %-26s %s\n", "IOPS, and blkd's ratio", "blkd", "to", "",
	       "median", "worst", "aim", "each run");
}

int main(int argc, char **argv)
{
	json_t *results = json_object(), *saved;

	chosen = disk_options_read(argc, argv, load_names());
	setvbuf(stdout, NULL, _IOLBF, 0);
	print_heading();
	if (names_include(chosen.modes, "cached"))
		measure_mode("cached", false, results);
	if (names_include(chosen.modes, "direct"))
		measure_mode("direct", true, results);
	print_costs(results);
	saved = json_pack("{sI sI sI sI so}", "runs", (json_int_t)chosen.runs, "read_ns",
			  (json_int_t)chosen.read_ns, "write_ns", (json_int_t)chosen.write_ns, "size_bytes",
			  (json_int_t)chosen.size_bytes, "results", results);
	if (chosen.save && json_dump_file(saved, chosen.save, JSON_INDENT(2) | JSON_REAL_PRECISION(8)) < 0)
		rig_fail("cannot write %s: %s", chosen.save, strerror(errno));
	json_decref(saved);
	return 0;
}
