/* blkd against qemu-storage-daemon and fio, in interleaved runs. Only the ratios within one run mean much. */
#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/units.h"
#include "tests/bench/disk_sides.h"
#include "tests/rig/rig.h"

#define RUNS_MAX 99
#define STOLEN_MAX 0.05
#define TRIES_MAX 3

static const char usage[] =
	"Usage: make bench BENCH=disk ARGS='[OPTION]...'\n"
	"Compares blkd, with checkpoints and uploads on, to qemu-storage-daemon (QSD) on a raw file and to "
	"fio.\n"
	"The files go in $TMPDIR, which needs about 8 times --size and, for direct, O_DIRECT.\n"
	"\n"
	"  --loads A,B      only these loads\n"
	"  --modes A,B      cached, direct, or both (the default)\n"
	"  --runs N         of each load on each side; the median counts (5)\n"
	"  --time TIME      of one run (1s)\n"
	"  --size SIZE      of the disk; blkd's cache is 4 times that (1G)\n"
	"  --save FILE      write the medians as JSON\n"
	"  --compare FILE   show how the ratio to QSD has changed since that saved run\n"
	"  --help           print this and the loads\n";

/* Reads come first, while blkd's map is as a sequential fill leaves it. */
static const struct disk_load loads[] = {
	{ "randread-32", "randread", "4K", "32", SHAPE_TIMED },
	{ "randread-1", "randread", "4K", "1", SHAPE_TIMED },
	{ "seqread", "read", "1M", "4", SHAPE_TIMED },
	{ "firecracker-read", "randread", "4K", "32", SHAPE_FIRECRACKER },
	{ "seqwrite", "write", "1M", "4", SHAPE_ONE_PASS },
	{ "randwrite-32", "randwrite", "4K", "32", SHAPE_TIMED },
	{ "randwrite-1", "randwrite", "4K", "1", SHAPE_TIMED },
	{ "write-flush", "randwrite", "4K", "1", SHAPE_FLUSH_EACH },
	{ "firecracker-write", "randwrite", "4K", "32", SHAPE_FIRECRACKER },
};

static const char *const modes[] = { "cached", "direct" };
static const char *const side_names[SIDES] = { "blkd", "qsd", "fio" };
static const char *const metric_names[METRICS] = { "iops",    "p50_us", "p99_us",
						   "p999_us", "cpu_us", "cpu_after_us" };

static struct {
	const char *loads, *modes, *save;
	uint64_t runs, run_ns, size_bytes;
	json_t *earlier;
} chosen = { .runs = 5, .run_ns = NS_PER_S, .size_bytes = GIB };

static unsigned repeated_runs, disturbed_runs;

static _Noreturn void refuse(const char *what, const char *why)
{
	fprintf(stderr, "bench_disk: %s: %s\n", what, why);
	exit(2);
}

/* A NULL list counts as having every name. */
static bool list_has(const char *list, const char *name)
{
	return !list || strcasestr(rig_format(",%s,", list), rig_format(",%s,", name));
}

static void check_names(const char *list, const char *known)
{
	char *rest = rig_format("%s", list);

	for (char *name; (name = strsep(&rest, ","));) {
		if (!list_has(known, name))
			refuse(name, rig_format("not one of %s", known));
	}
}

static const char *load_names(void)
{
	const char *names = loads[0].name;

	for (size_t i = 1; i < ARRAY_LEN(loads); i++)
		names = rig_format("%s,%s", names, loads[i].name);
	return names;
}

static void load_earlier(const char *path)
{
	json_error_t error;

	chosen.earlier = json_load_file(path, 0, &error);
	if (!json_is_object(json_object_get(chosen.earlier, "results")))
		refuse(path, chosen.earlier ? "not a file that --save wrote" : error.text);
}

static void read_options(int argc, char **argv)
{
	static const struct option options[] = {
		{ "loads", 1, NULL, 'l' },   { "modes", 1, NULL, 'm' }, { "runs", 1, NULL, 'r' },
		{ "time", 1, NULL, 't' },    { "size", 1, NULL, 'z' },	{ "save", 1, NULL, 's' },
		{ "compare", 1, NULL, 'c' }, { "help", 0, NULL, 'h' },	{ 0 },
	};
	struct err err = { 0 };

	for (int code, index = 0; (code = getopt_long(argc, argv, "", options, &index)) != -1;) {
		switch (code) {
		case 'l':
			check_names(chosen.loads = optarg, load_names());
			break;
		case 'm':
			check_names(chosen.modes = optarg, "cached,direct");
			break;
		case 'r':
			count_parse(optarg, 1, RUNS_MAX, &chosen.runs, &err);
			break;
		case 't':
			duration_parse(optarg, &chosen.run_ns, &err);
			break;
		case 'z':
			size_parse(optarg, &chosen.size_bytes, &err);
			break;
		case 's':
			chosen.save = optarg;
			break;
		case 'c':
			load_earlier(optarg);
			break;
		default:
			fprintf(code == 'h' ? stdout : stderr, "%s\nLoads: %s\n", usage, load_names());
			exit(code == 'h' ? 0 : 2);
		}
		if (err.code)
			refuse(options[index].name, err.text);
	}
	if (optind < argc)
		refuse(argv[optind], "not an option");
	if (!chosen.size_bytes || chosen.size_bytes % MIB || chosen.run_ns < NS_PER_MS ||
	    chosen.run_ns > 60 * NS_PER_S)
		refuse("size or time", "the size is whole MiB, and the time from 1ms to 60s");
}

static int compare_doubles(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static json_t *medians_of(const struct sample *samples)
{
	json_t *medians = json_object();

	for (size_t metric = 0; metric < METRICS; metric++) {
		double values[RUNS_MAX];

		for (size_t run = 0; run < chosen.runs; run++)
			values[run] = samples[run].values[metric];
		qsort(values, chosen.runs, sizeof(*values), compare_doubles);
		json_object_set_new(medians, metric_names[metric],
				    json_real((values[(chosen.runs - 1) / 2] + values[chosen.runs / 2]) / 2));
	}
	return medians;
}

static struct sample measure_undisturbed(struct sides *sides, enum side side, const struct disk_load *load,
					 unsigned seed)
{
	struct sample sample = sides_measure(sides, side, load, seed);

	for (int tries = 1; tries < TRIES_MAX && sample.stolen > STOLEN_MAX; tries++) {
		repeated_runs++;
		sample = sides_measure(sides, side, load, seed);
	}
	disturbed_runs += sample.stolen > STOLEN_MAX;
	return sample;
}

static json_t *measure_load(struct sides *sides, const struct disk_load *load)
{
	unsigned side_count = load->shape == SHAPE_FIRECRACKER ? SIDE_FIO : SIDES;
	struct sample samples[SIDES][RUNS_MAX];
	json_t *result = json_object();

	for (unsigned run = 0; run < chosen.runs; run++) {
		/* Each side has its turn at going first. */
		for (unsigned turn = 0; turn < side_count; turn++) {
			enum side side = (run + turn) % side_count;

			samples[side][run] = measure_undisturbed(sides, side, load, run + 1);
		}
	}
	for (unsigned side = 0; side < side_count; side++)
		json_object_set_new(result, side_names[side], medians_of(samples[side]));
	return result;
}

/* Returns 0 for a figure that was not measured. */
static double figure(json_t *result, enum side side, enum metric metric)
{
	return json_number_value(
		json_object_get(json_object_get(result, side_names[side]), metric_names[metric]));
}

static double ratio_to(json_t *result, enum side peer)
{
	return figure(result, peer, METRIC_RATE)
		       ? figure(result, SIDE_BLKD, METRIC_RATE) / figure(result, peer, METRIC_RATE)
		       : 0;
}

static const char *cell(double value, int decimals, const char *unit)
{
	return value ? rig_format("%.*f%s", decimals, value, unit) : "-";
}

static void print_rates(const char *key, json_t *result)
{
	double earlier = ratio_to(json_object_get(json_object_get(chosen.earlier, "results"), key), SIDE_QSD);

	printf("%-25s", key);
	for (enum side side = 0; side < SIDES; side++)
		printf(" %9s", cell(figure(result, side, METRIC_RATE), 0, ""));
	printf(" %8s %8s", cell(ratio_to(result, SIDE_QSD), 2, "x"),
	       cell(ratio_to(result, SIDE_FIO), 2, "x"));
	if (earlier)
		printf("   was %.2fx QSD (%+.0f%%)", earlier,
		       100 * (ratio_to(result, SIDE_QSD) / earlier - 1));
	putchar('\n');
	fflush(stdout);
}

static void print_costs(json_t *results)
{
	const char *key;
	json_t *result;

	printf("\n%-25s %-5s %9s %9s %9s %9s %9s\n", "microseconds", "", "p50", "p99", "p99.9", "CPU",
	       "CPU after");
	json_object_foreach(results, key, result) {
		for (enum side side = 0; side < SIDE_FIO; side++) {
			printf("%-25s %-5s", side ? "" : key, side_names[side]);
			for (enum metric metric = METRIC_P50; metric < METRICS; metric++)
				printf(" %9s",
				       cell(figure(result, side, metric), metric < METRIC_CPU ? 1 : 2, ""));
			putchar('\n');
		}
	}
	printf("\nCPU is the server's for each request; CPU after is what the next checkpoint then took.\n"
	       "seqread and seqwrite move 1 MiB a request, so their IOPS are MiB/s.\n"
	       "firecracker-write negotiates no FLUSH: blkd then syncs every write, and QSD does not.\n"
	       "Runs repeated for over %.0f%% CPU steal: %u. Counted despite it: %u.\n",
	       100 * STOLEN_MAX, repeated_runs, disturbed_runs);
}

static void measure_mode(size_t mode, json_t *results)
{
	struct sides sides = { .direct = mode == 1,
			       .size_bytes = chosen.size_bytes,
			       .run_ns = chosen.run_ns };

	sides_start(&sides);
	for (size_t i = 0; i < ARRAY_LEN(loads); i++) {
		const char *key = rig_format("%s/%s", modes[mode], loads[i].name);

		if (!list_has(chosen.loads, loads[i].name))
			continue;
		json_object_set_new(results, key, measure_load(&sides, &loads[i]));
		print_rates(key, json_object_get(results, key));
	}
	sides_stop(&sides);
}

int main(int argc, char **argv)
{
	json_t *results = json_object(), *saved;

	read_options(argc, argv);
	printf("Medians of %u runs of %s, on a disk of %s.\n\n", (unsigned)chosen.runs,
	       duration_text(chosen.run_ns).text, size_text(chosen.size_bytes).text);
	printf("%-25s %9s %9s %9s %8s %8s\n", "IOPS", "blkd", "QSD", "fio", "to QSD", "to fio");
	for (size_t mode = 0; mode < ARRAY_LEN(modes); mode++) {
		if (list_has(chosen.modes, modes[mode]))
			measure_mode(mode, results);
	}
	print_costs(results);
	saved = json_pack("{sI sI sI so}", "runs", (json_int_t)chosen.runs, "run_ns",
			  (json_int_t)chosen.run_ns, "size_bytes", (json_int_t)chosen.size_bytes, "results",
			  results);
	if (chosen.save && json_dump_file(saved, chosen.save, JSON_INDENT(2) | JSON_REAL_PRECISION(8)) < 0)
		rig_fail("cannot write %s: %s", chosen.save, strerror(errno));
	json_decref(saved);
	json_decref(chosen.earlier);
	return 0;
}
