/* Reads and checks the command line. */
#include "tools/blkbench/plan.h"

#include <stdio.h>
#include <strings.h>

#include "base/options.h"
#include "vhost/protocol.h"

/* These limits bound the memory that is shared with each back end. */
#define DEPTH_MAX 1024
#define FIRECRACKER_DEPTH_MAX 85 /* three descriptors each, in a ring of 256 */
#define REQUEST_BYTES_MAX (32 * MIB)
#define BUFFER_BYTES_MAX (4 * GIB)
#define UNSET UINT64_MAX

#define OPTION(name, kind, member, ...)                                                   \
	{                                                                                 \
		name, OPTION_##kind, .offset = offsetof(struct plan, member), __VA_ARGS__ \
	}

static const struct option_spec options[] = {
	OPTION("pattern", TEXT, pattern, "NAME", "randread (the default), randwrite, randrw, read or write"),
	OPTION("read-percent", COUNT, read_percent, "N", "the percentage of reads in randrw (default 50)", 0,
	       100),
	OPTION("block-size", SIZE, block_bytes, "SIZE",
	       "the size of a request: a multiple of 512, up to 32M (default 4K)"),
	OPTION("depth", COUNT, depth, "N", "requests in flight on each queue, up to 1024 (default 32)", 1,
	       DEPTH_MAX),
	OPTION("queues", COUNT, queue_count, "N", "queues on each disk (default 1)", 1, VHOST_QUEUES_MAX),
	OPTION("time", TIME, time_ns, "TIME", "how long to run (default 5s, or no limit with --bytes)"),
	OPTION("bytes", SIZE, total_bytes, "SIZE",
	       "stop once this much has been read or written on each disk"),
	OPTION("offset", SIZE, offset_bytes, "SIZE", "where on the disk to begin (default 0)"),
	OPTION("span", SIZE, span_bytes, "SIZE",
	       "how much of the disk to use (default: from --offset to the end)"),
	OPTION("flush-every", COUNT, flush_every, "N",
	       "flush after every Nth write, and count that in the write's latency", 0, UINT32_MAX),
	OPTION("end-flush", FLAG, end_flush, NULL, "flush at the end, and count that in the run's time"),
	OPTION("segment-size", SIZE, segment_bytes, "SIZE",
	       "split each request into buffers of this size (default: one buffer)"),
	OPTION("firecracker", FLAG, firecracker, NULL,
	       "behave like Firecracker's default drive: one queue, one buffer per\n"
	       "request, no indirect descriptors, and no FLUSH, so every write syncs"),
	OPTION("verify", FLAG, verify, NULL,
	       "check the data of reads, and read back every written block at the end;\n"
	       "a run that only reads checks what an earlier --verify run wrote with\n"
	       "the same block size and offset"),
	OPTION("poll", FLAG, poll, NULL, "spin while waiting for completions, instead of sleeping"),
	OPTION("reconnect", FLAG, reconnect, NULL, "reconnect and carry on when the back end restarts"),
	OPTION("timeout", TIME, timeout_ns, "TIME",
	       "give up if no request finishes for this long (default 60s)"),
	OPTION("seed", COUNT, seed, "N", "the seed for the random choice of blocks (default 1)", 0,
	       UINT64_MAX),
	OPTION("json", FLAG, json, NULL, "print the result as JSON"),
	OPTION("help", FLAG, help, NULL, "print this help"),
	{ 0 },
};

void plan_print_help(void)
{
	puts("Usage: blkbench [OPTION]... SOCKET...\n"
	     "Puts load on vhost-user-blk disks, all at once, and reports rate and latency.\n"
	     "Patterns that write DESTROY the data on the disks.\n");
	help_print_options(options);
	puts("\nExits with 0 on success, 1 after an I/O error or a data mismatch, and 2 on wrong usage.");
}

/* Gathers the sockets at the front of words, over words that have been read already. */
static int read_options(char **words, struct plan *plan, struct err *err)
{
	struct option_parser parser = { DIALECT_GNU, words, { options } };
	int rc;

	plan->sockets = words;
	while ((rc = option_next(&parser, err)) > 0) {
		const struct option_spec *option = parser.option;

		if (!option)
			plan->sockets[plan->socket_count++] = parser.value;
		else if (option_parse_value(option, parser.value, (char *)plan + option->offset, err) < 0)
			return err_prefix(err, "--%s", option->name);
	}
	return rc;
}

static int choose_pattern(struct plan *plan, struct err *err)
{
	static const struct {
		const char *name;
		bool random;
		uint64_t read_percent;
	} patterns[] = {
		{ "randread", true, 100 }, { "randwrite", true, 0 }, { "randrw", true, 50 },
		{ "read", false, 100 },	   { "write", false, 0 },
	};

	for (size_t i = 0; i < ARRAY_LEN(patterns); i++) {
		if (strcasecmp(plan->pattern, patterns[i].name) != 0)
			continue;
		if (plan->read_percent == UNSET)
			plan->read_percent = patterns[i].read_percent;
		else if (patterns[i].read_percent % 100 == 0)
			return err_set(err, -EINVAL, "--read-percent goes with --pattern randrw");
		plan->pattern = patterns[i].name;
		plan->random = patterns[i].random;
		return 0;
	}
	return err_set(err, -EINVAL, "--pattern is randread, randwrite, randrw, read or write, not \"%s\"",
		       plan->pattern);
}

static int check(const struct plan *plan, struct err *err)
{
	if (!plan->socket_count)
		return err_set(err, -EINVAL, "name at least one socket");
	if (!plan->block_bytes || plan->block_bytes > REQUEST_BYTES_MAX ||
	    plan->segment_bytes > REQUEST_BYTES_MAX)
		return err_set(err, -EINVAL, "--block-size and --segment-size are from 512 to 32M");
	if ((plan->block_bytes | plan->segment_bytes | plan->offset_bytes) % VHOST_SECTOR_BYTES)
		return err_set(err, -EINVAL,
			       "--block-size, --segment-size and --offset are multiples of 512");
	if (plan->block_bytes * plan->depth * plan->queue_count > BUFFER_BYTES_MAX)
		return err_set(err, -EINVAL, "block size times depth times queues may be at most 4G");
	if (!plan->time_ns && !plan->total_bytes)
		return err_set(err, -EINVAL, "--time 0 needs --bytes");
	if (!plan->timeout_ns)
		return err_set(err, -EINVAL, "--timeout cannot be 0");
	if (plan->firecracker && (plan->queue_count > 1 || plan->depth > FIRECRACKER_DEPTH_MAX ||
				  plan->segment_bytes || plan->flush_every || plan->end_flush))
		return err_set(err, -EINVAL,
			       "--firecracker has one queue of depth %d at most, no segments and no flush",
			       FIRECRACKER_DEPTH_MAX);
	return 0;
}

int plan_parse(int argc, char **argv, struct plan *plan, struct err *err)
{
	int rc;

	*plan = (struct plan){ .pattern = "randread",
			       .read_percent = UNSET,
			       .block_bytes = 4 * KIB,
			       .depth = 32,
			       .queue_count = 1,
			       .time_ns = UNSET,
			       .seed = 1,
			       .timeout_ns = 60 * NS_PER_S };
	rc = read_options(argv + MIN(argc, 1), plan, err);
	if (rc < 0 || plan->help)
		return rc;
	if (plan->time_ns == UNSET)
		plan->time_ns = plan->total_bytes ? 0 : 5 * NS_PER_S;
	rc = choose_pattern(plan, err);
	return rc < 0 ? rc : check(plan, err);
}
