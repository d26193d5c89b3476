/*
 * Lets images share their common layers. An imported volume gets a label that lists its layers, by which a
 * later import finds it as a base (docs/images.md).
 */
#pragma once

#include "tools/blkctl/cli.h"
#include "tools/blkctl/oci/image.h"

#define BASE_CANDIDATES_MAX 3

/* Adds that label to the command's options, unless the user's own labels leave no room for it. */
void base_add_label(struct cli *cli, const struct image *image);
/*
 * Returns the names of a few volumes that the import could share layers with, the best first. Sharing is
 * best effort, so after a failure the list is empty.
 */
json_t *base_candidates(struct cli *cli, const struct image *image);
