/* Opens the devices that --cache-device names. Main thread only. */
#pragma once

#include "blkd/daemon/config.h"
#include "blkd/node_config.h"

/*
 * Sets the node's devices, and returns the size of those that can be used. The node's cache file must be
 * open, as `like` says. It waits for the disks.
 */
uint64_t cache_devices_open(const struct paths *paths, struct disk_config like, struct node_config *node);
