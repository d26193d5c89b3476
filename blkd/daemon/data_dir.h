/* The data directory: its lock, and the size of its cache file. It blocks, so it is for start-up. */
#pragma once

#include "base/err.h"
#include "blkd/node_config.h"

/* Makes it, and locks it until the process ends. The caller frees *real_path. */
int data_dir_claim(const char *path, char **real_path, struct err *err);
/* What the cache file has now; if there is none, 10 GiB or half the free space, whichever is less. */
int data_dir_default_cache_bytes(const char *dir, const char *cache_path, uint64_t *bytes, struct err *err);
/* Once the cache file exists. */
struct file_times data_dir_file_times(const char *dir, const char *cache_path);
