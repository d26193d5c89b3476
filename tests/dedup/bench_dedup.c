/*
 * What deduplication costs, against the same daemon with it off. The store is in memory, LATENCY_MS (40)
 * away behind a link of LINK_MBIT (5000), as in bench_transfer. With LINK_MBIT=0 only the CPU is a limit.
 *
 * The checkpoint is of DEDUP_MIB (256) with no duplicates. The cold read is of a fork that has its sibling's
 * files at other places, where a tenth of the files are new. In one fork the files are in the same order, as
 * when an archive is unpacked again. In another they are shuffled.
 */
#include <string.h>

#include "tests/dedup/disks.h"
#include "tests/lineage/gauge.h"
#include "tests/objstore/memory_store.h"
#include "tests/rig/prng.h"

enum {
	LATENCY_MS = 40,
	LINK_MBIT = 5000,
	RUNS = 5
};

enum load {
	LOAD_CHECKPOINT,
	LOAD_READ_IN_ORDER,
	LOAD_READ_SHUFFLED,
	LOADS
};

static const char *const load_names[LOADS] = { "checkpoint", "cold read, same order", "cold read, shuffled" };
static const char *const sides[] = { "off", "on" };

struct file {
	size_t offset, len;
};

static struct memory_store *store;
static uint64_t bytes;
static struct samples rates[LOADS][ARRAY_LEN(sides)];

static struct node *new_node(void)
{
	struct s3_site site = memory_store_site(store);

	return NODE(.store = site.url, .env = site.env,
		    .cache_size = rig_format("%ju", (uintmax_t)(8 * bytes)),
		    .options = LIST("--checkpoint-interval", "0"));
}

static void create(struct node *node, const char *name, const char *dedup)
{
	CTL_OK(node, "create", name, "--size", rig_format("%ju", (uintmax_t)bytes), "--dedup", dedup);
}

static void note_rate(enum load load, size_t side, uint64_t start_ns)
{
	vec_push(&rates[load][side].values, (double)bytes / MIB * 1000 / gauge_ms_since(start_ns));
}

static void run_checkpoint(size_t side)
{
	struct node *node = new_node();
	uint64_t start_ns;

	create(node, "disk", sides[side]);
	RUN_OK("blkbench", node_attach(node, "disk", NULL), "--pattern", "write", "--block-size", "1M",
	       "--depth", "4", "--bytes", rig_format("%ju", (uintmax_t)bytes));
	RUN_OK("sync", "-f", node->spec.data_dir);
	start_ns = rig_now_ns();
	CTL_OK(node, "checkpoint", "disk");
	note_rate(LOAD_CHECKPOINT, side, start_ns);
	assert_true(uploaded_bytes(node) >= bytes);
	node_wipe(node);
	memory_store_empty(store);
}

/*
 * Cuts the data into files of 4 KiB to 1 MiB, replaces a tenth of them, and lays them out from another start.
 */
static void rearrange(const uint8_t *data, bool shuffles, uint8_t *out)
{
	struct prng prng = { 2 };
	VEC(struct file) files = { 0 };

	for (size_t at = 0; at < bytes; at += vec_last(&files)->len) {
		size_t len = BLOCK * (1 + prng_below(&prng, UINT64_C(1) << prng_below(&prng, 9)));

		vec_push(&files, (struct file){ at, MIN(len, bytes - at) });
	}
	for (size_t i = 0; shuffles && i < files.len; i++) {
		size_t other = i + prng_below(&prng, files.len - i);
		struct file file = files.items[other];

		files.items[other] = files.items[i];
		files.items[i] = file;
	}
	for (size_t i = 0; i < files.len; i++) {
		struct file file = files.items[(i + 7) % files.len];

		if (prng_one_in(&prng, 10))
			prng_fill(&prng, out, file.len);
		else
			memcpy(out, data + file.offset, file.len);
		out += file.len;
	}
	free(files.items);
}

static const char *volume_of(enum load load, size_t side)
{
	return rig_format("%s-%d", sides[side], load);
}

/* Each fork has a lineage and a donor of its own, so that it is made of one other disk and of new data. */
static void make_forks(enum load load, const uint8_t *data)
{
	AUTO_FREE uint8_t *rearranged = mem_alloc(bytes);
	struct node *node = new_node();

	rearrange(data, load == LOAD_READ_SHUFFLED, rearranged);
	for (size_t side = 0; side < ARRAY_LEN(sides); side++) {
		const char *name = volume_of(load, side), *donor = rig_format("%s-donor", name);
		uint64_t before;

		create(node, donor, sides[side]);
		CTL_OK(node, "fork", donor, name);
		if (side) {
			disk_write(node, donor, 0, data, bytes);
			CTL_OK(node, "checkpoint", donor);
		}
		before = uploaded_bytes(node);
		disk_write(node, name, 0, rearranged, bytes);
		CTL_OK(node, "detach", name);
		printf("%s, deduplication %s: %.0f%% of the disk was uploaded\n", load_names[load],
		       sides[side], 100.0 * (double)(uploaded_bytes(node) - before) / (double)bytes);
	}
	node_wipe(node);
}

static void run_read(enum load load, size_t side)
{
	struct node *node = new_node();
	const char *socket = node_attach(node, volume_of(load, side), LIST("--read-only"));
	uint64_t start_ns = rig_now_ns();

	RUN_OK("blkbench", socket, "--pattern", "read", "--block-size", "1M", "--depth", "4", "--bytes",
	       rig_format("%ju", (uintmax_t)bytes));
	note_rate(load, side, start_ns);
	if (rates[load][side].values.len == 1)
		printf("%s, deduplication %s: %jd requests for %.0f MiB\n", load_names[load], sides[side],
		       (intmax_t)node_count(node, "store.gets"),
		       (double)node_count(node, "store.downloaded_bytes") / MIB);
	node_wipe(node);
}

static void run(enum load load, const uint8_t *data)
{
	double off, on;

	if (load != LOAD_CHECKPOINT)
		make_forks(load, data);
	for (size_t i = 0; i < RUNS * ARRAY_LEN(sides); i++) {
		if (load == LOAD_CHECKPOINT)
			run_checkpoint(i % ARRAY_LEN(sides));
		else
			run_read(load, i % ARRAY_LEN(sides));
	}
	memory_store_empty(store);
	off = samples_take_median(&rates[load][0]);
	on = samples_take_median(&rates[load][1]);
	printf("%s: %.0f MiB/s with it off, %.0f MiB/s with it on\n", load_names[load], off, on);
	gauge_check(rig_format("%s, on to off", load_names[load]), on / off, ">",
		    load == LOAD_CHECKPOINT ? 0.85 : 0.8);
}

int main(void)
{
	struct memory_store_link link = { rig_setting("LATENCY_MS", LATENCY_MS) * NS_PER_MS,
					  rig_setting("LINK_MBIT", LINK_MBIT) * 1000 * 1000 / 8 };
	const uint8_t *data;

	bytes = rig_setting("DEDUP_MIB", 256) * MIB;
	data = random_bytes(1, bytes);
	store = memory_store_start(link, 3 * bytes + 64 * MIB);
	for (enum load load = 0; load < LOADS; load++)
		run(load, data);
	memory_store_stop(store);
	return 0;
}
