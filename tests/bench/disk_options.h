/* What the user asked bench_disk to do. */
#pragma once

#include "tests/bench/contest.h"

struct disk_options {
	const char *loads, *modes, *sides; /* lists with commas, or NULL */
	const char *const *blkd;
	const char *save;
	json_t *earlier; /* the results that --compare names, or NULL */
	uint64_t runs, tries, read_ns, write_ns, size_bytes;
	bool all, overwrite_peers;
	struct {
		const char *name, *socket;
	} peers[CONTEST_SIDES_MAX - SIDE_SOCKET];
	size_t peer_count;
};

/* Ends the program on --help and on wrong usage. load_names is a list with commas. */
struct disk_options disk_options_read(int argc, char **argv, const char *load_names);
/* A NULL list has no name. */
bool names_include(const char *list, const char *name);
