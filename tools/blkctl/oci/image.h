/* Makes an ext4 filesystem of a container image. */
#pragma once

#include "client/image_config.h"
#include "tools/blkctl/oci/manifest.h"

struct image_layer {
	struct digest diff_id;
	uint64_t tar_bytes; /* known once it is unpacked */
};

struct image {
	struct manifest manifest;
	struct image_config config;
	VEC(struct image_layer) layers; /* one for each of the manifest's */
};

/* Reads the manifest and the config into a zeroed *image. name is what --image gave, or "". */
int image_inspect(const struct bundle *bundle, const char *name, struct image *image, struct err *err);
/* size_bytes is the size of the filesystem, or 0 for the default. */
int image_unpack(const struct bundle *bundle, struct image *image, uint64_t size_bytes, const char *raw_path,
		 struct err *err);
void image_free(struct image *image);
#define AUTO_IMAGE __attribute__((cleanup(image_free)))
