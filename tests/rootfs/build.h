/* Builds filesystems from archives in memory, through the interface that `blkctl import` uses. */
#pragma once

#include "tests/rootfs/tar_writer.h"
#include "tools/blkctl/rootfs/rootfs.h"

struct build {
	const struct buf *tars;
	size_t tar_count; /* 1 by default, unless there is a folder */
	bool as_layers;
	const char *folder;
	uint64_t size_bytes;
	const struct image_config *config;
};

/* Writes the filesystem to raw_path. */
int build_try(const struct build *build, const char *raw_path, struct err *err);
/* Returns the path of the new filesystem, which is removed when the rig_test ends. */
const char *build_image(const struct build *build);
/* Fails the test if the build succeeds. Returns the error's text. */
const char *build_refusal(const struct build *build);

#define BUILD(...) build_image(&(struct build){ __VA_ARGS__ })
#define REFUSAL(...) build_refusal(&(struct build){ __VA_ARGS__ })

/* The `read` of a tar_stream whose arg is a struct reader. */
ssize_t read_from_memory(void *arg, void *out, size_t len, struct err *err);
/* As rootfs_new, and removes the scratch folder at exit. */
struct rootfs *build_begin(uint64_t size_bytes);
