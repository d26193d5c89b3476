/*
 * The data directory: its paths, its lock, and the size of its cache file. These block, so use them only at
 * start-up.
 */
#pragma once

#include "base/err.h"
#include "blkd/node_config.h"

/* The paths of the directory and of what is in it. They are never freed. */
struct data_dir {
	char *path, *lock_path, *cache_path, *meta_path;
	char *store_url; /* the default of --store */
};

/* Only builds the paths. The directory need not exist. */
struct data_dir data_dir_at(const char *path);
/* Creates the directory if it is missing, and locks it until the process ends. */
int data_dir_claim(const char *path, struct data_dir *out, struct err *err);
/*
 * The default of --cache-size: the size of the cache file if there is one, and otherwise 10 GiB or half of
 * the free space, whichever is less.
 */
int data_dir_default_cache_bytes(const char *dir, const char *cache_path, uint64_t *bytes, struct err *err);
/* The times by which the node notices that its directory is a copy. The cache file must exist. */
struct file_times data_dir_file_times(const struct data_dir *dir);
