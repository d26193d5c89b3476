/* What queue threads gain, how much they leave to the owner thread, and what one thread costs. */
#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "tests/bench/contest.h"
#include "tests/compat/release.h"
#include "tests/lineage/gauge.h"

enum {
	FORKS = 4,
	READ_RUNS = 5,
	/* A write run is long, so there are only enough for each side to go first once. */
	WRITE_RUNS = 2,
	TRIES = 2,
	/* A new disk records this many blocks for its hot set: twice the default --hot-size. */
	TRACED_BLOCKS = 512 * MIB / (4 * KIB)
};

static const char usage[] =
	"Usage: make bench BENCH=threads ARGS='[OPTION]... [scaling] [owner] [release]'\n"
	"Runs the parts that are named, or all three. docs/performance.md describes them.\n"
	"\n"
	"  --runs N           of each load on each side (5 for reads; 1 or 2 for writes)\n"
	"  --read-time TIME   of one run that reads (1s)\n"
	"  --write-time TIME  of one run that writes (10s)\n"
	"  --size SIZE        of each disk (256M)\n";

static const struct disk_load small_reads = { "4 KiB random reads", "randread", "4K", "32" };
static const struct disk_load lone_reads = { "4 KiB random reads, depth 1", "randread", "4K", "1" };
/* Forks that read in order would keep in step, and find each other's blocks in the processor's cache. */
static const struct disk_load large_reads = { "1 MiB reads", "randread", "1M", "4" };
static const struct disk_load small_writes = { "4 KiB random writes", "randwrite", "4K", "32" };
static const struct disk_load large_writes = { "1 MiB writes", "write", "1M", "4" };
static const struct disk_load flushed_writes = { "4 KiB write + flush", "randwrite", "4K", "1",
						 SHAPE_FLUSH_EACH };

static struct {
	uint64_t runs, read_ns, write_ns, size_bytes;
} chosen = { .read_ns = NS_PER_S, .write_ns = 10 * NS_PER_S, .size_bytes = 256 * MIB };

static struct side blkd_side(const char *io_threads, unsigned forks)
{
	return (struct side){ SIDE_BLKD, "blkd", .size_bytes = chosen.size_bytes, .forks = forks,
			      .options = list_join(LIST(SIDE_CHECKPOINTS_ON_DEMAND),
						   io_threads ? LIST("--io-threads", io_threads) : NULL) };
}

/* other may be NULL. */
static const struct contest *measure(const struct disk_load *load, uint64_t runs, struct side *side,
				     struct side *other)
{
	struct contest *contest = rig_keep(NEW(struct contest));

	*contest = (struct contest){ load, { side, other }, other ? 2 : 1, .tries = TRIES };
	contest->runs = chosen.runs ? chosen.runs : runs;
	contest->run_ns = load_writes(load) ? chosen.write_ns : chosen.read_ns;
	contest_run(contest);
	if (contest->disturbed_runs)
		printf("       %u of the next line's runs had over %.0f%% CPU steal\n",
		       contest->disturbed_runs, 100 * CONTEST_STOLEN_MAX);
	return contest;
}

static void check_ratio(const struct contest *contest, double aim)
{
	gauge_check(rig_format("%s: %.0f to %.0f a second", contest->load->name,
			       contest_median(contest, 0, METRIC_RATE),
			       contest_median(contest, 1, METRIC_RATE)),
		    contest_median_ratio(contest, 1), ">", aim);
	printf("       each run:");
	for (size_t run = 0; run < contest->runs; run++)
		printf(" %.2f", contest_ratio(contest, 1, run));
	putchar('\n');
}

static double cores_used(const struct contest *contest, size_t side, enum metric metric)
{
	return contest_median(contest, side, metric) * contest_median(contest, side, METRIC_RATE) / 1e6;
}

static void measure_scaling(void)
{
	struct side two = blkd_side("2", FORKS), one = blkd_side("1", FORKS);
	const struct contest *contest;

	puts("Four forks, with two I/O threads to one:");
	contest = measure(&large_reads, 2 * READ_RUNS, &two, &one);
	check_ratio(contest, 1.6);
	printf("       cores used by blkd and by blkbench: %.2f and %.2f with two, %.2f and %.2f with one\n",
	       cores_used(contest, 0, METRIC_CPU), cores_used(contest, 0, METRIC_CPU_LOAD),
	       cores_used(contest, 1, METRIC_CPU), cores_used(contest, 1, METRIC_CPU_LOAD));
	side_stop(&two);
	side_stop(&one);
}

/* The CPU time of a request, in microseconds. */
struct cost {
	const char *name;
	double rate, owner_us, all_us;
};

static struct cost check_share(struct side *side, const struct disk_load *load)
{
	const struct contest *contest = measure(load, load_writes(load) ? 1 : 3, side, NULL);
	struct cost cost = { rig_format("%s %s", side->direct ? "direct" : "cached", load->name),
			     contest_median(contest, 0, METRIC_RATE),
			     contest_median(contest, 0, METRIC_CPU_MAIN),
			     contest_median(contest, 0, METRIC_CPU) };

	gauge_check(cost.name, 100 * cost.owner_us / cost.all_us, "<", load_writes(load) ? 35 : 5);
	return cost;
}

/* The owner records each disk's first reads. That does not last, so it is shown by itself. */
static void pass_start_up(struct side *side)
{
	double owner_us = 0, all_us = 0;

	side_prepare(side, &small_reads, chosen.read_ns);
	/* A tenth more, since the forks do not go at quite the same rate. */
	for (double reads = 0; reads < 1.1 * FORKS * TRACED_BLOCKS;) {
		struct sample sample = side_measure(side, &small_reads, chosen.read_ns, 0);
		double count = sample.values[METRIC_RATE] * (double)chosen.read_ns / NS_PER_S;

		reads += count;
		owner_us += count * sample.values[METRIC_CPU_MAIN];
		all_us += count * sample.values[METRIC_CPU];
	}
	printf("%-6s %-62s %9.2f\n", "",
	       rig_format("%s 4 KiB random reads, the first, which hot sets record",
			  side->direct ? "direct" : "cached"),
	       100 * owner_us / all_us);
}

/* Only the owner's work cannot be spread, so it bounds how many cores can be kept busy. */
static const char *estimate(const struct cost *cost, unsigned cores)
{
	bool owner_limits = cost->owner_us * cores > cost->all_us;
	double busy_cores = owner_limits ? cost->all_us / cost->owner_us : cores;

	return rig_format("%9.0f (%4.1f cores)", busy_cores * 1e6 / cost->all_us, busy_cores);
}

static void measure_owner(void)
{
	struct side cached = blkd_side("2", FORKS), direct = cached;
	struct cost costs[5];

	direct.direct = true;
	puts("Four forks and two queue threads: the owner's percentage of the daemon's CPU time:");
	pass_start_up(&cached);
	costs[0] = check_share(&cached, &small_reads);
	costs[1] = check_share(&cached, &large_reads);
	pass_start_up(&direct);
	costs[2] = check_share(&direct, &small_reads);
	side_stop(&direct);
	costs[3] = check_share(&cached, &small_writes);
	costs[4] = check_share(&cached, &large_writes);
	side_stop(&cached);
	printf("\n%-27s %-33s   %s\n", "", "MEASURED",
	       "ESTIMATED requests a second, and the cores kept busy");
	printf("%-27s %9s %11s %11s   %22s %22s\n", "", "a second", "owner, us", "others, us",
	       "with 16 cores", "with 64 cores");
	for (const struct cost *cost = costs; cost < costs + ARRAY_LEN(costs); cost++)
		printf("%-27s %9.0f %11.4f %11.3f   %s %s\n", cost->name, cost->rate, cost->owner_us,
		       cost->all_us - cost->owner_us, estimate(cost, 16), estimate(cost, 64));
	puts("The estimates are arithmetic, not measurements. They suppose enough busy disks, that a "
	     "request\n"
	     "costs the same CPU time as here, and that neither memory, the device nor the store sets a "
	     "limit.");
}

static void measure_release(void)
{
	static const struct disk_load *const loads[] = { &small_reads, &lone_reads, &large_reads,
							 &small_writes, &flushed_writes };
	struct side one = blkd_side("1", 0), first = blkd_side(NULL, 0);

	first.bin_dir = release();
	puts("One disk, with one I/O thread to the first release:");
	for (size_t i = 0; i < ARRAY_LEN(loads); i++)
		check_ratio(measure(loads[i], load_writes(loads[i]) ? WRITE_RUNS : READ_RUNS, &one, &first),
			    1);
	side_stop(&one);
	side_stop(&first);
}

static const struct {
	const char *name;
	void (*measure)(void);
} parts[] = { { "scaling", measure_scaling }, { "owner", measure_owner }, { "release", measure_release } };

static _Noreturn void refuse(const char *why)
{
	fprintf(stderr, "bench_threads: %s\n%s", why, usage);
	exit(2);
}

static void read_options(int argc, char **argv)
{
	static const struct option known[] = { { "runs", 1, NULL, 'r' },       { "read-time", 1, NULL, 'R' },
					       { "write-time", 1, NULL, 'W' }, { "size", 1, NULL, 'z' },
					       { "help", 0, NULL, 'h' },       { 0 } };
	struct err err = { 0 };

	for (int code; !err.code && (code = getopt_long(argc, argv, "", known, NULL)) != -1;) {
		if (code == 'r')
			count_parse(optarg, 1, CONTEST_RUNS_MAX, &chosen.runs, &err);
		else if (code == 'R' || code == 'W')
			duration_parse(optarg, code == 'R' ? &chosen.read_ns : &chosen.write_ns, &err);
		else if (code == 'z')
			size_parse(optarg, &chosen.size_bytes, &err);
		else if (code == 'h')
			exit(fputs(usage, stdout) < 0);
		else
			refuse("wrong usage");
	}
	if (err.code)
		refuse(err.text);
	if (!chosen.size_bytes || chosen.size_bytes % MIB || MIN(chosen.read_ns, chosen.write_ns) < NS_PER_MS)
		refuse("the size is whole MiB, and a time at least 1ms");
}

int main(int argc, char **argv)
{
	bool is_named[ARRAY_LEN(parts)] = { 0 };

	read_options(argc, argv);
	for (int word = optind; word < argc; word++) {
		size_t i = 0;

		while (strcmp(argv[word], parts[i].name) != 0) {
			if (++i == ARRAY_LEN(parts))
				refuse(rig_format("there is no part \"%s\"", argv[word]));
		}
		is_named[i] = true;
	}
	setvbuf(stdout, NULL, _IOLBF, 0);
	for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
		if (optind == argc || is_named[i]) {
			parts[i].measure();
			putchar('\n');
		}
	}
	return 0;
}
