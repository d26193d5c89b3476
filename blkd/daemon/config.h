/* The daemon's settings, from the command line and the file named by --config. Main thread only. */
#pragma once

#include <stdio.h>

#include "base/err.h"
#include "base/mem.h"

struct paths {
	VEC(char *) list;
};

/* The strings are never freed. One that has no default is NULL if it was not given. */
struct config {
	/* Keep these and `file` first: config_file.c refuses them in the file by their offset. */
	bool help, version, capabilities, check, json;
	char *file;
	char *data_dir, *store_url, *socket, *socket_dir, *node, *zone, *region;
	uint64_t cache_bytes, memory_bytes, map_memory_bytes, hot_bytes; /* 0 picks the default */
	uint64_t io_threads;
	uint64_t checkpoint_interval_ns, gc_interval_ns, gc_grace_ns, stop_timeout_ns, peer_timeout_ns;
	unsigned io_engine; /* enum disk_engine */
	unsigned log_level; /* enum diag_level */
	bool direct, log_json, instance_metadata, read_only, no_seccomp;
	struct paths cache_devices, key_files, peers, copy_urls;
	char *tenants_file;
	char *peer_token_file, *advertise, *tls_name;
	char *listen, *token_file, *read_token_file, *tls_cert, *tls_key, *tls_ca;
	VEC(char *) warnings; /* about the options; logged once the log's format is known */
};

/* The least --cache-size: a round size above the 24 segments of 2 MiB that cache/cache.c requires. */
#define CACHE_BYTES_MIN (64 * MIB)

/* With one I/O thread, the owner thread serves the guests itself. */
static inline size_t config_queue_threads(const struct config *config)
{
	return config->io_threads > 1 ? config->io_threads : 0;
}

/* The command line overrides the file. Every failure means that the user gave a wrong setting. */
int config_load(struct config *config, int argc, char **argv, struct err *err);
void config_print_help(void);
