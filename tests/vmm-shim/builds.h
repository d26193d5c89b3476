/* Runs builds of blkvm side by side, each with its own agent. */
#pragma once

#include "tests/rig/node.h"
#include "tests/vmm-shim/sandbox.h"

struct build {
	const char *blkvm;
	const char *guest_dir; /* has the files of `blkvm setup` */
};

struct build build_of_this_tree(void);
/* Runs that program's `setup` on the tests' kernel. Its libexec folder must lie beside its bin folder. */
struct build build_at(const char *blkvm);
/* Starts a machine with these arguments. Returns once the API's socket exists, or the process has ended. */
struct sandbox build_start(struct build build, const struct node *node, const char *const *args);

/* Sorts the values, and returns their median. */
double median_of(double *values, size_t count);
/*
 * Prints the median of the ratios of this build's times to the other's. Returns whether this build is at most
 * 15% slower.
 */
bool build_keeps_up(const char *what, const double *ours, const double *theirs, size_t count);
