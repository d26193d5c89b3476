/*
 * A lineage 10,000 snapshots deep (or $DEPTH) against one of depth 1, in interleaved runs; and beside them
 * a qcow2 chain of 100 and a fresh qcow2 overlay with extended_l2, served by qemu-storage-daemon.
 */
#include "tests/lineage/gauge.h"

#define DISK_BYTES (256 * MIB)
#define DISK_SIZE "256M"
#define WARM_READS LIST("--pattern", "randread", "--time", "300ms")
#define ONE_PASS(pattern) \
	LIST("--pattern", pattern, "--block-size", "1M", "--depth", "4", "--bytes", DISK_SIZE)
#define FIRST_WRITES LIST("--pattern", "randwrite", "--bytes", "16M", "--end-flush")

enum {
	RUNS = 9,
	CALLS = 200,
	LEVELS_PER_FORK = 20,
	QCOW2_DEPTH = 100
};

struct line {
	const char *volume, *last_snapshot; /* the last volume, and its last snapshot */
	const char *socket;
	struct vhost_driver *driver;
	struct prng prng;
	struct samples snapshot_ms, fork_ms, iops;
};

static void enter(struct node *node, struct line *line, const char *volume)
{
	json_t *reply = node_ask(node, "PUT", rig_format("/v1/volumes/%s/attachment", volume), NULL);

	vhost_driver_close(line->driver);
	line->volume = volume;
	line->socket = json_text_at(reply, "path");
	assert_int_equal(vhost_driver_open(line->socket, NULL, &line->driver, NULL), 0);
}

static void write_a_block(struct line *line)
{
	uint8_t block[REPLICA_BLOCK];

	prng_fill(&line->prng, block, sizeof(block));
	assert_int_equal(
		vhost_driver_write(line->driver,
				   prng_below(&line->prng, DISK_BYTES / sizeof(block)) * sizeof(block), block,
				   sizeof(block), NULL),
		0);
}

static const char *fork_of(struct node *node, const char *ref, bool ephemeral)
{
	return json_text_at(node_ask(node, "POST", rig_format("/v1/volumes/%s/forks", ref),
				     ephemeral ? "{\"count\": 1, \"ephemeral\": true}" : "{\"count\": 1}"),
			    "names.0");
}

static void discard(struct node *node, const char *volume)
{
	node_ask(node, "DELETE", rig_format("/v1/volumes/%s?force=true", volume), NULL);
}

/* Each level writes a block and takes a snapshot. The first half forks often; the second is one volume. */
static void grow(struct node *node, struct line *line, const char *name, unsigned depth)
{
	CTL_OK(node, "create", name, "--size", DISK_SIZE);
	gauge_load(node_attach(node, name, NULL), "iops", ONE_PASS("write"));
	CTL_OK(node, "detach", name);
	enter(node, line, name);
	for (unsigned level = 1; level <= depth; level++) {
		const char *parent = line->volume;

		write_a_block(line);
		node_ask(node, "PUT", rig_format("/v1/volumes/%s/snapshots/%u", parent, level), NULL);
		line->last_snapshot = rig_format("%s@%u", parent, level);
		if (level % LEVELS_PER_FORK || level > depth / 2)
			continue;
		enter(node, line, fork_of(node, line->last_snapshot, false));
		node_ask(node, "DELETE", rig_format("/v1/volumes/%s/attachment", parent), NULL);
	}
	CTL_OK(node, "checkpoint", line->volume);
}

static void time_calls(struct node *node, struct line *line, unsigned number)
{
	const char *fork;
	uint64_t since_ns;

	write_a_block(line);
	since_ns = rig_now_ns();
	node_ask(node, "PUT", rig_format("/v1/volumes/%s/snapshots/timed%u", line->volume, number), NULL);
	vec_push(&line->snapshot_ms.values, gauge_ms_since(since_ns));
	since_ns = rig_now_ns();
	fork = fork_of(node, line->last_snapshot, false);
	vec_push(&line->fork_ms.values, gauge_ms_since(since_ns));
	discard(node, fork);
}

static double warm_iops(const char *socket)
{
	gauge_load(socket, "iops", ONE_PASS("read"));
	return gauge_load(socket, "iops", WARM_READS);
}

static double cold_requests(const struct cluster *cluster, const struct line *line)
{
	struct node *node = cluster_node(cluster, NULL);
	int64_t before = node_count(node, "store.gets") + node_count(node, "store.lists"), after;

	gauge_load(node_attach(node, line->last_snapshot, NULL), "iops",
		   LIST("--depth", "1", "--bytes", "4K"));
	after = node_count(node, "store.gets") + node_count(node, "store.lists");
	node_wipe(node);
	return (double)(after - before);
}

static void compare_depths(const char *what, struct samples *shallow, struct samples *deep, bool is_rate)
{
	double base = samples_take_median(shallow), value = samples_take_median(deep);

	gauge_check(rig_format("%s, deep over shallow (%.*f / %.*f)", what, is_rate ? 0 : 3, value,
			       is_rate ? 0 : 3, base),
		    value / base, is_rate ? ">" : "<", is_rate ? 0.9 : 1.1);
}

/* On a daemon that serves the image for just this measurement. */
static double on_qcow2(const char *image, double (*measure)(const char *socket))
{
	const char *socket = temp_path("qsd.sock"), *ready = temp_path("qsd.pid");
	struct process *qsd = process_start((struct process_spec){
		.argv = LIST("qemu-storage-daemon", "--object", "iothread,id=io0", "--blockdev",
			     rig_format("driver=qcow2,node-name=d,file.driver=file,file.filename=%s", image),
			     "--export",
			     rig_format("vhost-user-blk,id=e,node-name=d,iothread=io0,writable=on,addr.type="
					"unix,addr.path=%s",
					socket),
			     "--pidfile", ready) });
	double value;

	WAIT_UNTIL((process_check(qsd), path_exists(ready)));
	value = measure(socket);
	process_stop(qsd, SIGTERM);
	return value;
}

static const char *overlay_on(const char *backing, const char *options)
{
	const char *image = temp_path("disk.qcow2");

	RUN_OK("qemu-img", "create", "-q", "-f", "qcow2", "-o", options, "-u", "-F", "qcow2", "-b", backing,
	       image, DISK_SIZE);
	return image;
}

static double fill(const char *socket)
{
	return gauge_load(socket, "iops", ONE_PASS("write"));
}

static double first_writes(const char *socket)
{
	return gauge_load(socket, "iops", FIRST_WRITES);
}

static void print_qcow2_chain(const char *base)
{
	const char *image = overlay_on(base, "extended_l2=off");
	double shallow = on_qcow2(image, warm_iops), deep;

	for (unsigned level = 1; level < QCOW2_DEPTH; level++) {
		RUN_OK("qemu-io", "--image-opts", "-c", rig_format("write %uM 64k", level * 2),
		       rig_format("driver=qcow2,backing=,file.filename=%s", image));
		image = overlay_on(image, "extended_l2=off");
	}
	deep = on_qcow2(image, warm_iops);
	printf("       qcow2 warm read IOPS, depth %d over 1 (%.0f / %.0f): %.2f\n", QCOW2_DEPTH, deep,
	       shallow, deep / shallow);
}

static void compare_first_writes(struct node *node, const struct line *deep, const char *base)
{
	struct samples ours = { 0 }, theirs = { 0 };
	double blkd, qcow2;

	for (int run = 0; run < RUNS; run++) {
		const char *fork = fork_of(node, deep->last_snapshot, false),
			   *overlay = overlay_on(base, "extended_l2=on,cluster_size=128k");

		vec_push(&ours.values, first_writes(node_attach(node, fork, NULL)));
		discard(node, fork);
		vec_push(&theirs.values, on_qcow2(overlay, first_writes));
		temp_remove(overlay);
	}
	blkd = samples_take_median(&ours);
	qcow2 = samples_take_median(&theirs);
	gauge_check(rig_format("first 4K writes, fork over extended_l2 (%.0f / %.0f)", blkd, qcow2),
		    blkd / qcow2, ">", 2);
}

int main(void)
{
	static struct line lines[2];
	struct line *shallow = &lines[0], *deep = &lines[1];
	struct cluster *cluster = cluster_on_dir();
	struct node *node = NODE(.store = cluster->url, .cache_size = "2G");
	const char *base = temp_path("base.qcow2");
	unsigned depth = rig_setting("DEPTH", 10000);
	uint64_t since_ns = rig_now_ns();

	grow(node, shallow, "shallow", 1);
	grow(node, deep, "deep", depth);
	printf("Grew to depth %u in %.0f s. Medians follow.\n", depth, gauge_ms_since(since_ns) / 1000);
	gauge_check("requests to attach and read cold, deep", cold_requests(cluster, deep), "<",
		    cold_requests(cluster, shallow) + 2);
	for (unsigned i = 0; i < 2 * RUNS; i++) {
		struct line *line = &lines[i % 2];
		const char *fork = fork_of(node, line->last_snapshot, true);

		vec_push(&line->iops.values, warm_iops(node_attach(node, fork, NULL)));
		discard(node, fork);
	}
	for (unsigned i = 0; i < 2 * CALLS; i++)
		time_calls(node, &lines[i % 2], i);
	compare_depths("snapshot ms", &shallow->snapshot_ms, &deep->snapshot_ms, false);
	compare_depths("fork ms", &shallow->fork_ms, &deep->fork_ms, false);
	compare_depths("warm read IOPS", &shallow->iops, &deep->iops, true);

	RUN_OK("qemu-img", "create", "-q", "-f", "qcow2", base, DISK_SIZE);
	on_qcow2(base, fill);
	print_qcow2_chain(base);
	compare_first_writes(node, deep, base);
	node_stop(node);
	return 0;
}
