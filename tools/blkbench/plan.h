/* What the user asked blkbench to do. */
#pragma once

#include "base/err.h"

struct plan {
	char **sockets;
	size_t socket_count;
	const char *pattern;
	bool random;
	uint64_t read_percent;
	uint64_t block_bytes, segment_bytes;
	uint64_t depth, queue_count;
	uint64_t offset_bytes, span_bytes; /* a span of 0 reaches the disk's end */
	uint64_t time_ns, total_bytes;	   /* 0 is no limit */
	uint64_t flush_every;
	uint64_t seed;
	uint64_t timeout_ns;
	bool end_flush, firecracker, verify, poll, reconnect, json, help;
};

void plan_print_help(void);
int plan_parse(int argc, char **argv, struct plan *plan, struct err *err);
