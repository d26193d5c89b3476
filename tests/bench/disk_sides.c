/* Starts the servers and runs blkbench and fio. Any failure ends the program with the command's output. */
#include "tests/bench/disk_sides.h"

#include <fcntl.h>
#include <inttypes.h>
#include <liburing.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/units.h"
#include "tests/bench/cpu_time.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define NEW_VOLUME "new"
/* blkd's default. */
#define CHECKPOINT_INTERVAL_NS (10 * NS_PER_S)
/* A disk for new data is large enough for this rate, if the filesystem has the room. */
#define NEW_BYTES_PER_MS (8 * MIB)
/* A collection takes seconds, so the store may grow by this many times the disk's size between two. */
#define DISKS_PER_COLLECTION 8

static volatile sig_atomic_t interrupted;

static const char *number(uint64_t value)
{
	return rig_format("%" PRIu64, value);
}

bool load_writes(const struct disk_load *load)
{
	return strstr(load->pattern, "write");
}

static bool uring_works(void)
{
	struct io_uring ring;

	if (io_uring_queue_init(2, &ring, 0) < 0)
		return false;
	io_uring_queue_exit(&ring);
	return true;
}

static void sync_filesystem(void)
{
	AUTO_CLOSE int fd = open(temp_dir(), O_RDONLY | O_CLOEXEC);

	if (syncfs(fd) < 0)
		rig_fail("cannot sync the temporary files: %s", strerror(errno));
}

static uint64_t free_bytes(void)
{
	struct statvfs space;

	if (statvfs(temp_dir(), &space) < 0)
		rig_fail("cannot tell the room for temporary files: %s", strerror(errno));
	return (uint64_t)space.f_bavail * space.f_frsize;
}

static uint64_t all_disks_bytes(const struct side *side)
{
	return MAX(side->forks, 1) * side->size_bytes;
}

static uint64_t status_count(const struct side *side, const char *path)
{
	return (uint64_t)json_integer_at(CTL_JSON(side->node, "status"), path);
}

static uint64_t uploaded_bytes(const struct side *side)
{
	return side->node ? status_count(side, "store.uploaded_bytes") : 0;
}

static void collect_garbage(struct side *side)
{
	CTL_OK(side->node, "gc", "--grace", "0");
	side->collected_bytes = uploaded_bytes(side);
}

static void on_signal(int number)
{
	(void)number;
	interrupted = 1;
}

/* An interrupted benchmark ends through exit, which removes its many GiB of files. */
static void pause_briefly(void)
{
	rig_sleep_ms(10);
	if (interrupted)
		rig_fail("interrupted");
}

static void await_success(struct process *process)
{
	do
		pause_briefly();
	while (process_is_running(process));
	if (process_wait(process) != 0)
		rig_fail("%s failed:\n%s", process->name, process_log(process));
}

static const char *const *fio_command(const struct side *side, const struct disk_load *load)
{
	return list_join(LIST("fio", "--name=load", "--output-format=json", "--invalidate=0", "--norandommap",
			      "--gtod_reduce=1", rig_format("--filename=%s", side->image),
			      rig_format("--size=%" PRIu64, side->size_bytes),
			      rig_format("--rw=%s", load->pattern), rig_format("--bs=%s", load->block_size),
			      rig_format("--iodepth=%s", load->depth),
			      rig_format("--direct=%d", side->direct),
			      uring_works() ? "--ioengine=io_uring" : "--ioengine=libaio"),
			 load->shape == SHAPE_FLUSH_EACH ? LIST("--fdatasync=1")
			 : load->shape == SHAPE_NEW_DATA ? LIST("--end_fsync=1")
							 : NULL);
}

static const char *const *blkbench_command(const struct side *side, const struct disk_load *load)
{
	const char *const *argv =
		LIST("blkbench", "--json", "--span", number(side->size_bytes), "--pattern", load->pattern,
		     "--block-size", load->block_size, "--depth", load->depth);

	return list_join(list_join(argv, side->sockets),
			 load->shape == SHAPE_FLUSH_EACH    ? LIST("--flush-every", "1")
			 : load->shape == SHAPE_FIRECRACKER ? LIST("--firecracker")
			 : load->shape == SHAPE_NEW_DATA
				 ? LIST("--end-flush", "--bytes", number(side->size_bytes))
				 : NULL);
}

/* Runs a load that is not measured, until it has moved this much. */
static void move_bytes(const struct side *side, const struct disk_load *load, uint64_t bytes)
{
	const char *const *argv =
		side->kind == SIDE_FIO ? list_join(fio_command(side, load), LIST("--io_size", number(bytes)))
				       : list_join(blkbench_command(side, load),
						   LIST("--bytes", number(bytes), "--seed", "0"));

	await_success(process_start((struct process_spec){ .argv = argv }));
}

static void sweep(const struct side *side, const char *pattern)
{
	move_bytes(side, &(struct disk_load){ .pattern = pattern, .block_size = "1M", .depth = "4" },
		   side->size_bytes);
}

static void start_qsd(struct side *side)
{
	const char *engine = uring_works() ? "io_uring" : side->direct ? "native" : "threads";
	const char *direct = side->direct ? "on" : "off", *ready = temp_path("qsd.pid");

	side->sockets[0] = temp_path("qsd.sock");
	side->server = process_start((struct process_spec){
		.argv = LIST(
			"qemu-storage-daemon", "--object", "iothread,id=io0", "--blockdev",
			rig_format("driver=raw,node-name=d,cache.direct=%s,file.driver=file,file.filename=%s,"
				   "file.cache.direct=%s,file.aio=%s",
				   direct, side->image, direct, engine),
			"--export",
			rig_format("vhost-user-blk,id=e,node-name=d,iothread=io0,writable=on,addr.type=unix,"
				   "addr.path=%s",
				   side->sockets[0]),
			"--pidfile", ready) });
	WAIT_UNTIL((process_check(side->server), path_exists(ready)));
}

/* A raw file has its space allocated beforehand, as blkd's cache file has. */
static void open_empty_disk(struct side *side, const char *volume)
{
	if (side->kind == SIDE_BLKD) {
		CTL_OK(side->node, "create", volume, "--size", number(side->size_bytes));
		side->volumes[0] = volume;
		side->sockets[0] = node_attach(side->node, volume, NULL);
	} else if (side->kind != SIDE_SOCKET) {
		side->image = temp_path("disk.raw");
		RUN_OK("fallocate", "-l", number(side->size_bytes), side->image);
	}
	if (side->kind == SIDE_QSD)
		start_qsd(side);
}

static void remove_raw_file(const struct side *side)
{
	if (side->kind == SIDE_QSD)
		process_stop(side->server, SIGTERM);
	temp_remove(side->image);
}

void side_start(struct side *side)
{
	signal(SIGINT, on_signal);
	signal(SIGPIPE, on_signal);
	signal(SIGTERM, on_signal);
	if (side->kind == SIDE_BLKD) {
		side->node =
			NODE(.cache_size =
				     number(side->cache_bytes ? side->cache_bytes
							      : MAX(4 * all_disks_bytes(side), 256 * MIB)),
			     .bin_dir = side->bin_dir,
			     .options = list_join(side->direct ? LIST("--direct") : NULL, side->options));
		side->server = side->node->process;
	}
	open_empty_disk(side, SIDE_VOLUME);
	if (!side->must_not_write)
		sweep(side, "write");
	side_settle(side);
	for (unsigned i = 0; i < side->forks; i++) {
		side->volumes[i] = rig_format("fork%u", i);
		CTL_OK(side->node, "fork", SIDE_VOLUME, side->volumes[i]);
		side->sockets[i] = node_attach(side->node, side->volumes[i], NULL);
	}
	side->started = true;
}

/* Waits for the writes that the side has left to the kernel, which would slow the next side. */
static void quiesce(struct side *side)
{
	if (side->kind == SIDE_SOCKET && !side->must_not_write)
		RUN_OK("blkbench", side->sockets[0], "--bytes", "4K", "--end-flush");
	if (uploaded_bytes(side) - side->collected_bytes > DISKS_PER_COLLECTION * all_disks_bytes(side))
		collect_garbage(side);
	sync_filesystem();
}

/* One for each of blkd's volumes, and then NULL. */
struct checkpoints {
	struct process *each[SIDE_DISKS_MAX + 1];
};

static struct checkpoints checkpoints_start(const struct side *side)
{
	struct checkpoints started = { 0 };

	for (size_t i = 0; side->volumes[i]; i++)
		started.each[i] = process_start(
			node_command(side->node, LIST("checkpoint", side->volumes[i], "--timeout", "10m")));
	return started;
}

static bool checkpoints_are_running(struct checkpoints checkpoints)
{
	for (size_t i = 0; checkpoints.each[i]; i++) {
		if (process_is_running(checkpoints.each[i]))
			return true;
	}
	return false;
}

static void checkpoints_await(struct checkpoints checkpoints)
{
	for (size_t i = 0; checkpoints.each[i]; i++)
		await_success(checkpoints.each[i]);
}

void side_settle(struct side *side)
{
	checkpoints_await(checkpoints_start(side));
	quiesce(side);
}

void side_stop(struct side *side)
{
	if (side->node)
		node_wipe(side->node);
	else if (side->image)
		remove_raw_file(side);
}

bool side_can_run(const struct side *side, const struct disk_load *load)
{
	if (side->kind == SIDE_FIO)
		return load->shape != SHAPE_FIRECRACKER;
	/* There is no way to get a new disk from a socket. */
	if (side->kind == SIDE_SOCKET && load->shape == SHAPE_NEW_DATA)
		return false;
	return !side->must_not_write || (!load_writes(load) && load->shape != SHAPE_FRAGMENTED);
}

static uint64_t written_bytes(const struct side *side)
{
	int64_t bytes = 0;

	for (size_t i = 0; side->volumes[i]; i++)
		bytes += json_integer_at(CTL_JSON(side->node, "info", side->volumes[i]),
					 "attachment.written_bytes");
	return (uint64_t)bytes;
}

/*
 * Every write is appended to the log. So once the daemon has taken more than its whole cache file holds, the
 * log has wrapped. The checkpoints fill the read cache, so that the log must take its room from there.
 */
static void wrap_log(struct side *side)
{
	while (written_bytes(side) <= status_count(side, "cache.size_bytes")) {
		sweep(side, "write");
		checkpoints_await(checkpoints_start(side));
	}
}

static const char *const *timed_command(const struct side *side, const struct disk_load *load,
					uint64_t run_ns, unsigned seed)
{
	const char *time = rig_format("%" PRIu64 "ms", run_ns / NS_PER_MS);

	if (side->kind != SIDE_FIO)
		return list_join(blkbench_command(side, load), LIST("--time", time, "--seed", number(seed)));
	return list_join(fio_command(side, load),
			 LIST("--runtime", time, "--randseed", number(seed),
			      load->shape == SHAPE_NEW_DATA ? NULL : "--time_based"));
}

/*
 * Each run uploads what the one before it wrote, so the first needs one before it too. That can end once it
 * has written the disk four times over, since hardly a block is left clean by then.
 */
static void lead_in(struct side *side, const struct disk_load *load, uint64_t run_ns)
{
	const char *const *argv = timed_command(side, load, MIN(run_ns, CHECKPOINT_INTERVAL_NS), 0);

	await_success(process_start((struct process_spec){
		.argv = list_join(argv, LIST("--bytes", number(4 * side->size_bytes))) }));
	quiesce(side);
}

void side_prepare(struct side *side, const struct disk_load *load, uint64_t run_ns)
{
	if (!side->started)
		side_start(side);
	if (load->shape == SHAPE_FRAGMENTED && side->scattered_bytes < 2 * side->size_bytes) {
		move_bytes(side,
			   &(struct disk_load){ .pattern = "randwrite", .block_size = "4K", .depth = "32" },
			   2 * side->size_bytes - side->scattered_bytes);
		side->scattered_bytes = 2 * side->size_bytes;
	}
	if (side->kind == SIDE_BLKD && load_writes(load))
		wrap_log(side);
	side_settle(side);
	if (side->kind == SIDE_BLKD && load_writes(load) && load->shape != SHAPE_NEW_DATA)
		lead_in(side, load, run_ns);
}

/*
 * Starts a round of checkpoints at once, and another each interval while the load runs, but never two
 * together. Returns the last round, which may be running still.
 */
static struct checkpoints checkpoint_during(const struct side *side, uint64_t run_ns)
{
	uint64_t end_ns = rig_now_ns() + run_ns;

	for (;;) {
		uint64_t next_ns = rig_now_ns() + CHECKPOINT_INTERVAL_NS;
		struct checkpoints round = checkpoints_start(side);

		if (next_ns >= end_ns)
			return round;
		while (rig_now_ns() < end_ns && (rig_now_ns() < next_ns || checkpoints_are_running(round)))
			pause_briefly();
		if (rig_now_ns() >= end_ns)
			return round;
		checkpoints_await(round);
	}
}

/* Fills in the rate and the latencies. Returns the number of requests. */
static double read_report(const struct side *side, const struct disk_load *load, const char *output,
			  struct sample *sample)
{
	static const char *const paths[] = { [METRIC_RATE] = "iops",
					     [METRIC_P50] = "latency_us.p50",
					     [METRIC_P99] = "latency_us.p99",
					     [METRIC_P999] = "latency_us.p999",
					     [METRIC_LONGEST] = "latency_us.max" };
	json_t *report = json_loads(output + strcspn(output, "{"), JSON_DISABLE_EOF_CHECK, NULL);
	double count;

	if (!report)
		rig_fail("the load on %s printed no JSON:\n%s", side->name, output);
	if (side->kind == SIDE_FIO) {
		json_t *job = json_at(report, load_writes(load) ? "jobs.0.write" : "jobs.0.read");

		sample->values[METRIC_RATE] = json_number_value(json_at(job, "iops"));
		count = json_number_value(json_at(job, "total_ios"));
	} else {
		for (size_t i = 0; i < ARRAY_LEN(paths); i++)
			sample->values[i] = json_number_value(json_at(report, paths[i]));
		count = (double)(json_integer_at(report, "reads") + json_integer_at(report, "writes"));
	}
	json_decref(report);
	return count;
}

static struct sample run_load(struct side *side, const struct disk_load *load, uint64_t run_ns, unsigned seed)
{
	const char *const *argv = timed_command(side, load, run_ns, seed);
	uint64_t uploaded_before = uploaded_bytes(side), request_bytes = 0;
	struct cpu_time before = cpu_time_of(side->server), after;
	struct process *running = process_start((struct process_spec){ .argv = argv });
	struct checkpoints checkpoints =
		side->node && load_writes(load) ? checkpoint_during(side, run_ns) : (struct checkpoints){ 0 };
	struct sample sample = { 0 };
	double count;

	await_success(running);
	after = cpu_time_of(side->server);
	sample.values[METRIC_UPLOADED] = (double)(uploaded_bytes(side) - uploaded_before) / MIB;
	count = read_report(side, load, process_log(running), &sample);
	sample.stolen = cpu_time_stolen(before, after);
	sample.values[METRIC_CPU] = (after.all_us - before.all_us) / count;
	sample.values[METRIC_CPU_MAIN] = (after.main_us - before.main_us) / count;
	sample.values[METRIC_CPU_LOAD] = (after.children_us - before.children_us) / count;
	if (checkpoints.each[0]) {
		checkpoints_await(checkpoints);
		sample.values[METRIC_CPU_AFTER] = (cpu_time_of(side->server).all_us - after.all_us) / count;
	}
	size_parse(load->block_size, &request_bytes, &(struct err){ 0 });
	request_bytes *= (uint64_t)count;
	sample.cut_short = load->shape == SHAPE_NEW_DATA && request_bytes >= side->size_bytes;
	if (strcmp(load->pattern, "randwrite") == 0)
		side->scattered_bytes += request_bytes;
	return sample;
}

/* The disk lasts for one run, so that only one side's new data takes room at a time. */
static struct sample run_on_new_disk(struct side *side, const struct disk_load *load, uint64_t run_ns)
{
	struct side fresh = *side;
	struct sample sample;

	fresh.size_bytes = MIN(run_ns / NS_PER_MS * NEW_BYTES_PER_MS, free_bytes() / 4 * 3 / MIB * MIB);
	open_empty_disk(&fresh, NEW_VOLUME);
	sync_filesystem();
	sample = run_load(&fresh, load, run_ns, 1);
	if (side->kind == SIDE_BLKD) {
		CTL_OK(side->node, "rm", "--force", NEW_VOLUME);
		collect_garbage(side);
	} else {
		remove_raw_file(&fresh);
	}
	sync_filesystem();
	return sample;
}

struct sample side_measure(struct side *side, const struct disk_load *load, uint64_t run_ns, unsigned seed)
{
	struct sample sample;

	if (load->shape == SHAPE_NEW_DATA)
		return run_on_new_disk(side, load, run_ns);
	/* Some hosts drop idle page cache within seconds, and a cold rival would flatter blkd. */
	if (!side->direct)
		sweep(side, "read");
	sample = run_load(side, load, run_ns, seed);
	if (load_writes(load))
		quiesce(side);
	return sample;
}
