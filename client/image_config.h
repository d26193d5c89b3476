/*
 * What a container image says about how to run it. `blkctl import` stores this in the disk itself, outside
 * the tree of files, so that it goes wherever the disk's bytes go: into forks, copies and exports. blkvm's
 * agent reads it from there. docs/formats.md has the bytes.
 */
#pragma once

#include "base/mem.h"
#include "base/wire.h"

enum {
	/* The locator lies in the first KiB of the filesystem, which ext4 leaves unused. */
	IMAGE_LOCATOR_OFFSET = 512,
	IMAGE_LOCATOR_BYTES = 16,
	/* Bounds an encoded config. Linux passes no more than 128 KiB in one argument or variable. */
	IMAGE_CONFIG_BYTES_MAX = 256 * 1024
};

/* A zeroed struct is an empty config. It owns its strings. */
struct image_config {
	VEC(char *) env;     /* each is KEY=VALUE */
	VEC(char *) command; /* the image's Entrypoint, followed by its Cmd */
	char *working_dir;   /* or NULL */
	char *user;	     /* USER or USER:GROUP, by name or number; or NULL */
};

void image_config_free(struct image_config *config);
#define AUTO_IMAGE_CONFIG __attribute__((cleanup(image_config_free)))

void image_config_encode(struct buf *out, const struct image_config *config);
/* Says that the encoded config, of len bytes, starts at offset_bytes of the filesystem. */
void image_locator_encode(struct buf *out, uint64_t offset_bytes, uint32_t len);

/*
 * Loads a filesystem's config. read_at fills `out` from the filesystem's bytes, and returns whether it could.
 * The result is false, and *out empty, if there is no config or it is malformed.
 */
bool image_config_load(bool (*read_at)(void *arg, uint64_t offset_bytes, void *out, size_t len), void *arg,
		       struct image_config *out);
