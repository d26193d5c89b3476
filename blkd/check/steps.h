/*
 * The steps of --check. They run one after the other on one fiber, may block, and give their findings to
 * report.h. No step takes one of the daemon's locks or opens one of its files for writing.
 */
#pragma once

#include "blkd/check/report.h"
#include "blkd/daemon/config.h"
#include "blkd/daemon/data_dir.h"
#include "cache/super.h"

/* What earlier steps have learned, for later ones to use. */
struct check_state {
	const struct config *config;
	struct data_dir dir;

	/* From check_engines. */
	bool has_uring, has_aio;
	bool uring_lacks_memory;

	/* From check_data_dir. */
	char *folder; /* the data directory, or the nearest folder above it that exists; NULL if unusable */
	bool has_daemon; /* a running daemon holds the directory's lock */

	/* From check_cache. */
	uint64_t cache_bytes; /* 0 if unknown */
	struct super super;   /* the existing cache file's superblock; zeroed if none could be read */

	/* From check_devices. */
	uint64_t device_bytes;
};

void check_kvm(struct check_state *state);
void check_seccomp(struct check_state *state);
void check_clock(struct check_state *state);
void check_engines(struct check_state *state);
void check_data_dir(struct check_state *state);
void check_sockets(struct check_state *state);
void check_secrets(struct check_state *state);
void check_cache(struct check_state *state);
void check_devices(struct check_state *state);
void check_limits(struct check_state *state);
void check_store(struct check_state *state);
