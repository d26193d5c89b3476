/* Finds one container image in an OCI layout, a `docker save` archive or a folder that skopeo wrote. */
#pragma once

#include "tools/blkctl/oci/blob.h"

struct manifest {
	struct blob config;
	VEC(struct blob) layers; /* the lowest first */
};

void manifest_free(struct manifest *manifest);
#define AUTO_MANIFEST __attribute__((cleanup(manifest_free)))

/* Whether the files are container images, even damaged ones, rather than the contents of a filesystem. */
bool bundle_has_images(const struct bundle *bundle);
/* name is what --image gave, or "". *out must be zeroed. */
int manifest_find(const struct bundle *bundle, const char *name, struct manifest *out, struct err *err);

/* How well a config or a descriptor's platform suits a guest. Higher is better, and 0 cannot run. */
int platform_rank(const json_t *platform);
