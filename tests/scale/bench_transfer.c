/*
 * Bulk transfers with a light store in memory, against plain requests to the same store: objects as large as
 * a pack, 32 at a time, from and to memory. An import fills half a volume with TRANSFER_MIB (2048) that do
 * not compress, a checkpoint the other half, and reads take all of it. Each of blkd's runs has a new node.
 *
 * The store is LATENCY_MS (40) away, behind a link of LINK_MBIT (5000). With LINK_MBIT=0 there is no link to
 * fill, and the ratios compare only the CPU time that a byte costs. NODE_OPTION is one more option for blkd.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <unistd.h>

#include "tests/lineage/gauge.h"
#include "tests/objstore/client.h"
#include "tests/objstore/memory_store.h"
#include "tests/scale/usage.h"

#define OBJECT_BYTES (4 * MIB)
enum {
	LATENCY_MS = 40,
	/* A generous link for a machine with two cores. */
	LINK_MBIT = 5000,
	PLAIN_AT_ONCE = 32,
	RUNS = 3
};

enum load {
	LOAD_PUT,
	LOAD_FILE, /* what bounds an import, as it passes through the log; for comparison only */
	LOAD_IMPORT,
	LOAD_CHECKPOINT,
	LOAD_GET,
	LOAD_GET_TO_FILE, /* the least that a cache has to do; for comparison only */
	LOAD_READ,
	LOAD_WARM,
	LOADS,
};

static const char *const load_names[LOADS] = {
	[LOAD_PUT] = "plain PUTs",
	[LOAD_FILE] = "a new file and a sync",
	[LOAD_IMPORT] = "import",
	[LOAD_CHECKPOINT] = "checkpoint",
	[LOAD_GET] = "plain GETs",
	[LOAD_GET_TO_FILE] = "plain GETs into a file",
	[LOAD_READ] = "cold sequential read",
	[LOAD_WARM] = "warm",
};

struct bench {
	struct memory_store *store;
	struct client *client;
	uint64_t bytes;
	const char *size, *half, *image;
	uint8_t payload[OBJECT_BYTES];
	enum store_verb verb;
	int sink_fd; /* or -1 */
	uint64_t requests_before;
	struct samples rates[LOADS], cpu_ms[LOADS], requests[LOADS];
};

static void make_image(struct bench *bench)
{
	AUTO_CLOSE int fd = open(bench->image, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
	struct prng prng = { 1 };

	for (uint64_t done = 0; done < bench->bytes; done += OBJECT_BYTES) {
		prng_fill(&prng, bench->payload, OBJECT_BYTES);
		assert_int_equal(write(fd, bench->payload, OBJECT_BYTES), OBJECT_BYTES);
	}
}

/* Starts a run's clock, after making sure that the run will not pay for writing back earlier data. */
static uint64_t begin(struct bench *bench)
{
	AUTO_CLOSE int fd = open(bench->image, O_RDONLY | O_CLOEXEC);

	assert_return_code(syncfs(fd), errno);
	bench->requests_before = memory_store_requests(bench->store);
	return rig_now_ns();
}

static uint64_t bytes_of(const struct bench *bench, enum load load)
{
	return load < LOAD_GET ? bench->bytes : 2 * bench->bytes;
}

static void end(struct bench *bench, enum load load, uint64_t start_ns)
{
	vec_push(&bench->rates[load].values,
		 (double)bytes_of(bench, load) / MIB * 1000 / gauge_ms_since(start_ns));
	vec_push(&bench->requests[load].values,
		 (double)(memory_store_requests(bench->store) - bench->requests_before));
}

static int plain_request(void *arg, size_t index, struct err *err)
{
	const struct bench *bench = arg;
	AUTO_FREE char *key = str_format("plain/%zu", (size_t)(index % (bench->bytes / OBJECT_BYTES)));
	struct store_request request = {
		.verb = bench->verb, .key = key, .data = bench->payload, .len = OBJECT_BYTES
	};
	AUTO_REPLY struct store_reply reply = { 0 };
	int rc = bucket_call(bench->client->bucket, &request, BUCKET_BULK, &reply, err);

	if (rc == 0 && bench->sink_fd >= 0 &&
	    pwrite(bench->sink_fd, reply.body.data, OBJECT_BYTES, (off_t)(index * OBJECT_BYTES)) !=
		    OBJECT_BYTES)
		return err_sys(err, "cannot write a file");
	return rc;
}

static int plain_requests(struct client *client, void *arg)
{
	const struct bench *bench = arg;

	return fiber_each(bytes_of(bench, bench->verb == STORE_GET ? LOAD_GET : LOAD_PUT) / OBJECT_BYTES,
			  PLAIN_AT_ONCE, plain_request, arg, &client->err);
}

static void send_plain(struct bench *bench, enum store_verb verb, int sink_fd)
{
	bench->verb = verb;
	bench->sink_fd = sink_fd;
	if (client_run(bench->client, plain_requests, bench) < 0)
		rig_fail("%s", bench->client->err.text);
}

static void run_plain(struct bench *bench, enum load load)
{
	AUTO_CLOSE int sink_fd =
		load == LOAD_GET_TO_FILE ? open(temp_dir(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600) : -1;
	uint64_t start_ns = begin(bench);

	if (load == LOAD_GET_TO_FILE && sink_fd < 0)
		rig_fail("cannot make a temporary file: %s", strerror(errno));
	send_plain(bench, load == LOAD_PUT ? STORE_PUT : STORE_GET, sink_fd);
	end(bench, load, start_ns);
}

/* Like the log, it starts writing each part back at once. */
static void run_file(struct bench *bench)
{
	AUTO_CLOSE int fd = open(temp_dir(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
	uint64_t start_ns;

	assert_return_code(fallocate(fd, 0, 0, (off_t)bench->bytes), errno);
	start_ns = begin(bench);
	for (uint64_t done = 0; done < bench->bytes; done += OBJECT_BYTES) {
		assert_int_equal(write(fd, bench->payload, OBJECT_BYTES), OBJECT_BYTES);
		sync_file_range(fd, (off_t)done, OBJECT_BYTES, SYNC_FILE_RANGE_WRITE);
	}
	assert_return_code(fdatasync(fd), errno);
	end(bench, LOAD_FILE, start_ns);
}

static struct node *new_node(const struct bench *bench)
{
	struct s3_site site = memory_store_site(bench->store);

	return NODE(.store = site.url, .env = site.env,
		    .cache_size = rig_format("%" PRIu64, 8 * bench->bytes),
		    .options = LIST("--checkpoint-interval", "0", getenv("NODE_OPTION")));
}

static void run_command(struct bench *bench, enum load load, struct node *node, struct process_spec command)
{
	uint64_t start_ns = begin(bench);
	double cpu_ms = usage_of(node->process).cpu_ms;

	command_check(command);
	end(bench, load, start_ns);
	vec_push(&bench->cpu_ms[load].values,
		 (usage_of(node->process).cpu_ms - cpu_ms) * MIB / (double)bytes_of(bench, load));
	assert_true(node_count(node, load < LOAD_GET ? "store.uploaded_bytes" : "store.downloaded_bytes") >=
		    (int64_t)bytes_of(bench, load));
}

static struct process_spec sweep(const char *socket, const char *const *options)
{
	return (struct process_spec){
		.argv = list_join(LIST("blkbench", socket, "--block-size", "1M", "--depth", "4"), options)
	};
}

static void run_import(struct bench *bench, const char *name)
{
	struct node *node = new_node(bench);

	RUN_OK("cksum", bench->image); /* brings it into the page cache */
	run_command(bench, LOAD_IMPORT, node,
		    node_command(node, LIST("import", name, bench->image, "--size", bench->size)));
	node_wipe(node);
}

static void run_checkpoint(struct bench *bench, const char *name)
{
	struct node *node = new_node(bench);

	command_check(sweep(node_attach(node, name, NULL),
			    LIST("--pattern", "write", "--offset", bench->half, "--bytes", bench->half)));
	assert_true(node_count(node, "store.uploaded_bytes") < (int64_t)MIB);
	run_command(bench, LOAD_CHECKPOINT, node, node_command(node, LIST("checkpoint", name)));
	node_wipe(node);
}

static void run_read(struct bench *bench, const char *name)
{
	struct node *node = new_node(bench);

	run_command(bench, LOAD_READ, node,
		    sweep(node_attach(node, name, LIST("--read-only")),
			  LIST("--pattern", "read", "--bytes", bench->size)));
	node_wipe(node);
}

static void run_warm(struct bench *bench, const char *name)
{
	struct node *node = new_node(bench);

	run_command(bench, LOAD_WARM, node, node_command(node, LIST("warm", name)));
	node_wipe(node);
}

static void report(struct bench *bench)
{
	double rates[LOADS];

	printf("%-22s %8s %9s %26s\n", "", "MiB/s", "requests", "blkd's CPU in ms for a MiB");
	for (enum load load = 0; load < LOADS; load++) {
		rates[load] = samples_take_median(&bench->rates[load]);
		printf("%-22s %8.0f %9.0f", load_names[load], rates[load],
		       samples_take_median(&bench->requests[load]));
		if (bench->cpu_ms[load].values.len)
			printf(" %26.2f", samples_take_median(&bench->cpu_ms[load]));
		printf("\n");
	}
	for (enum load load = 0; load < LOADS; load++) {
		enum load plain = load < LOAD_GET ? LOAD_PUT : LOAD_GET;

		if (load != plain && load != LOAD_FILE && load != LOAD_GET_TO_FILE)
			gauge_check(rig_format("%s, to %s", load_names[load], load_names[plain]),
				    rates[load] / rates[plain], ">", 0.8);
	}
}

static void run_all(struct bench *bench)
{
	run_plain(bench, LOAD_PUT);
	run_plain(bench, LOAD_GET);
	run_plain(bench, LOAD_GET_TO_FILE);
	memory_store_empty(bench->store);
	run_file(bench);
	run_import(bench, "disk");
	run_checkpoint(bench, "disk");
	run_read(bench, "disk");
	run_warm(bench, "disk");
	memory_store_empty(bench->store);
}

int main(void)
{
	static struct bench bench;
	struct memory_store_link link = { rig_setting("LATENCY_MS", LATENCY_MS) * NS_PER_MS,
					  rig_setting("LINK_MBIT", LINK_MBIT) * 1000 * 1000 / 8 };

	/* As in the daemon, or plain GETs would be slowed by faulting in each buffer anew. */
	mallopt(M_MMAP_THRESHOLD, 16 * MIB);
	mallopt(M_TRIM_THRESHOLD, GIB);
	bench.bytes =
		div_round_up(MAX(rig_setting("TRANSFER_MIB", 2048), 64) * MIB, OBJECT_BYTES) * OBJECT_BYTES;
	bench.half = rig_format("%" PRIu64, bench.bytes);
	bench.size = rig_format("%" PRIu64, 2 * bench.bytes);
	bench.image = temp_path("image.raw");
	make_image(&bench);
	bench.store = memory_store_start(link, 2 * bench.bytes + bench.bytes / 8);
	bench.client = client_open(memory_store_site(bench.store).url, memory_store_site(bench.store).env);
	for (uint64_t run = 0; run < rig_setting("RUNS", RUNS); run++)
		run_all(&bench);
	if (link.bytes_per_s)
		printf("The link carries %.0f MiB/s.\n", (double)link.bytes_per_s / MIB);
	report(&bench);
	client_close(bench.client);
	memory_store_stop(bench.store);
	return 0;
}
