/* Helpers with which the guest tests make and check ext4 volumes from the host. */
#pragma once

#include "tests/rig/node.h"

/* Imports an empty ext4 filesystem. */
void volume_make_ext4(struct node *node, const char *name, const char *size);
/* Exports the volume and replays its journal. Fails the test if e2fsck then finds anything wrong. */
void volume_check_ext4(struct node *node, const char *ref);
