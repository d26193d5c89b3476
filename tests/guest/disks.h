/* What the guest tests do to volumes from the host. */
#pragma once

#include "tests/rig/node.h"

/* Imports an empty ext4 filesystem. */
void volume_make_ext4(struct node *node, const char *name, const char *size);
/* Exports it and replays its journal; then e2fsck must find nothing wrong. */
void volume_check_ext4(struct node *node, const char *ref);
