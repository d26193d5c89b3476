/* Starts the servers and runs blkbench and fio. Any failure ends the program with the command's output. */
#include "tests/bench/disk_sides.h"

#include <fcntl.h>
#include <inttypes.h>
#include <liburing.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define VOLUME "bench"

struct cpu_ticks {
	uint64_t all, stolen;
};

static const char *number(uint64_t value)
{
	return rig_format("%" PRIu64, value);
}

static struct cpu_ticks read_ticks(void)
{
	char *field = temp_read("/proc/stat", NULL) + strlen("cpu");
	struct cpu_ticks ticks = { 0 };

	for (int i = 0; i < 8; i++) { /* the eighth is steal */
		ticks.stolen = strtoull(field, &field, 10);
		ticks.all += ticks.stolen;
	}
	return ticks;
}

static double cpu_us(const struct process *process)
{
	struct timespec used;
	clockid_t clock;

	if (clock_getcpuclockid(process->pid, &clock) != 0 || clock_gettime(clock, &used) < 0)
		rig_fail("%s has ended:\n%s", process->name, process_log(process));
	return (double)used.tv_sec * 1e6 + (double)used.tv_nsec / 1e3;
}

static json_t *run_for_json(const char *const *argv)
{
	const char *output = command_check((struct process_spec){ .argv = argv });
	json_t *result = json_loads(output + strcspn(output, "{"), 0, NULL);

	if (!result)
		rig_fail("%s printed no JSON:\n%s", argv[0], output);
	return result;
}

static void sweep(const struct sides *sides, enum side side, const char *pattern)
{
	RUN_OK("blkbench", sides->sockets[side], "--pattern", pattern, "--block-size", "1M", "--depth", "4",
	       "--bytes", number(sides->size_bytes));
}

static void sync_filesystem(const struct sides *sides)
{
	AUTO_CLOSE int fd = open(sides->image, O_RDONLY | O_CLOEXEC);

	if (syncfs(fd) < 0)
		rig_fail("cannot sync the filesystem of %s: %s", sides->image, strerror(errno));
}

/* Without this the store would grow by the disk's size with each run that writes. */
static void collect_garbage(struct sides *sides)
{
	static bool has_failed;
	struct output output;

	if (has_failed)
		return;
	output = CTL(sides->node, "gc", "--grace", "0");
	has_failed = output.status != 0;
	if (has_failed)
		fprintf(stderr, "The store will keep growing, since gc failed: %s", output.err);
}

static bool uring_works(void)
{
	struct io_uring ring;

	if (io_uring_queue_init(2, &ring, 0) < 0)
		return false;
	io_uring_queue_exit(&ring);
	return true;
}

static void start_qsd(struct sides *sides)
{
	const char *engine = sides->has_uring ? "io_uring" : sides->direct ? "native" : "threads";
	const char *direct = sides->direct ? "on" : "off", *ready = temp_path("qsd.pid");

	sides->image = temp_path("disk.raw");
	sides->sockets[SIDE_QSD] = temp_path("qsd.sock");
	RUN_OK("truncate", "-s", number(sides->size_bytes), sides->image);
	sides->qsd = process_start((struct process_spec){
		.argv = LIST(
			"qemu-storage-daemon", "--object", "iothread,id=io0", "--blockdev",
			rig_format("driver=raw,node-name=d,cache.direct=%s,file.driver=file,file.filename=%s,"
				   "file.cache.direct=%s,file.aio=%s",
				   direct, sides->image, direct, engine),
			"--export",
			rig_format("vhost-user-blk,id=e,node-name=d,iothread=io0,writable=on,addr.type=unix,"
				   "addr.path=%s",
				   sides->sockets[SIDE_QSD]),
			"--pidfile", ready) });
	WAIT_UNTIL((process_check(sides->qsd), path_exists(ready)));
}

void sides_start(struct sides *sides)
{
	sides->has_uring = uring_works();
	sides->node = NODE(.cache_size = number(sides->cache_bytes ? sides->cache_bytes
								   : MAX(4 * sides->size_bytes, 256 * MIB)),
			   .options = sides->direct ? list_join(LIST("--direct"), NULL) : NULL);
	CTL_OK(sides->node, "create", VOLUME, "--size", number(sides->size_bytes));
	sides->sockets[SIDE_BLKD] = node_attach(sides->node, VOLUME, NULL);
	start_qsd(sides);
	sweep(sides, SIDE_BLKD, "write");
	sweep(sides, SIDE_QSD, "write");
	CTL_OK(sides->node, "checkpoint", VOLUME);
	sync_filesystem(sides);
}

void sides_settle(struct sides *sides)
{
	CTL_OK(sides->node, "checkpoint", VOLUME);
	collect_garbage(sides);
	sync_filesystem(sides);
}

void sides_stop(struct sides *sides)
{
	process_stop(sides->qsd, SIGTERM);
	temp_remove(sides->image);
	node_stop(sides->node);
	node_wipe(sides->node);
}

static double run_fio(const struct sides *sides, const struct disk_load *load, unsigned seed)
{
	const char *const *argv =
		LIST("fio", "--name=load", "--output-format=json", "--invalidate=0", "--norandommap",
		     "--gtod_reduce=1", rig_format("--filename=%s", sides->image),
		     rig_format("--size=%" PRIu64, sides->size_bytes), rig_format("--rw=%s", load->pattern),
		     rig_format("--bs=%s", load->block_size), rig_format("--iodepth=%s", load->depth),
		     rig_format("--direct=%d", sides->direct), rig_format("--randseed=%u", seed),
		     sides->has_uring ? "--ioengine=io_uring" : "--ioengine=libaio");
	json_t *result;
	double rate;

	if (load->shape == SHAPE_ONE_PASS)
		argv = list_join(argv, LIST("--end_fsync=1"));
	else
		argv = list_join(argv, LIST("--time_based", rig_format("--runtime=%" PRIu64 "ms",
								       sides->run_ns / NS_PER_MS)));
	if (load->shape == SHAPE_FLUSH_EACH)
		argv = list_join(argv, LIST("--fdatasync=1"));
	result = run_for_json(argv);
	rate = json_number_value(
		json_at(result, strstr(load->pattern, "read") ? "jobs.0.read.iops" : "jobs.0.write.iops"));
	json_decref(result);
	return rate;
}

/* Returns the number of requests. */
static double run_blkbench(const struct sides *sides, enum side side, const struct disk_load *load,
			   unsigned seed, struct sample *sample)
{
	static const char *const paths[] = { [METRIC_RATE] = "iops",
					     [METRIC_P50] = "latency_us.p50",
					     [METRIC_P99] = "latency_us.p99",
					     [METRIC_P999] = "latency_us.p999" };
	const char *const *argv =
		LIST("blkbench", sides->sockets[side], "--json", "--pattern", load->pattern, "--block-size",
		     load->block_size, "--depth", load->depth, "--seed", number(seed));
	json_t *result;
	double count;

	if (load->shape == SHAPE_ONE_PASS)
		argv = list_join(argv, LIST("--bytes", number(sides->size_bytes), "--end-flush"));
	else
		argv = list_join(argv,
				 LIST("--time", rig_format("%" PRIu64 "ms", sides->run_ns / NS_PER_MS)));
	if (load->shape == SHAPE_FLUSH_EACH)
		argv = list_join(argv, LIST("--flush-every", "1"));
	if (load->shape == SHAPE_FIRECRACKER)
		argv = list_join(argv, LIST("--firecracker"));
	result = run_for_json(argv);
	for (size_t i = 0; i < ARRAY_LEN(paths); i++)
		sample->values[i] = json_number_value(json_at(result, paths[i]));
	count = (double)(json_integer_at(result, "reads") + json_integer_at(result, "writes"));
	json_decref(result);
	return count;
}

struct sample sides_measure(struct sides *sides, enum side side, const struct disk_load *load, unsigned seed)
{
	const struct process *server = side == SIDE_BLKD ? sides->node->process : sides->qsd;
	struct sample sample = { 0 };
	struct cpu_ticks before, after;
	double cpu_before_us, cpu_after_us, count = 1;

	/* Some hosts drop idle page cache within seconds, and a cold rival would flatter blkd. */
	if (!sides->direct)
		sweep(sides, side == SIDE_BLKD ? SIDE_BLKD : SIDE_QSD, "read");
	before = read_ticks();
	cpu_before_us = cpu_us(server);
	if (side == SIDE_FIO)
		sample.values[METRIC_RATE] = run_fio(sides, load, seed);
	else
		count = run_blkbench(sides, side, load, seed, &sample);
	cpu_after_us = cpu_us(server);
	after = read_ticks();
	sample.stolen = (double)(after.stolen - before.stolen) / (double)MAX(after.all - before.all, 1);
	if (side != SIDE_FIO)
		sample.values[METRIC_CPU] = (cpu_after_us - cpu_before_us) / count;
	if (side == SIDE_BLKD && strstr(load->pattern, "write")) {
		CTL_OK(sides->node, "checkpoint", VOLUME);
		sample.values[METRIC_CPU_AFTER] = (cpu_us(server) - cpu_after_us) / count;
		collect_garbage(sides);
	}
	sync_filesystem(sides);
	return sample;
}
