/*
 * Walks a tree, or two trees side by side. It goes breadth first and takes many folders at a time, so that
 * their blocks, and then their inodes, are fetched together.
 */
#pragma once

#include "tools/blkctl/files/confined/fs.h"

/* A path, and its inode in each tree. Where a tree lacks the path, the inode's number is 0. */
struct step {
	char *path;
	struct inode inodes[JOB_DISKS_MAX];
};

struct walk {
	unsigned depth_max; /* 1 for only the entries of the first folder, and 0 for no limit */
	/* If not NULL, this sees each step some time before `visit`, to say what that will read. */
	void (*prepare)(void *arg, const struct step *step);
	void (*visit)(void *arg, const struct step *step);
	void *arg;
};

/* Visits `start` and everything below it, each folder before its entries. */
void walk_tree(const struct walk *walk, const struct step *start);
