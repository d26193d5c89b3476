/*
 * A file that holds room in the directory store, so that `rm` and `gc` can still write when the filesystem
 * is full. For any thread. The caller holds the lock of DIR_RESERVE around each call that changes it.
 */
#pragma once

#include "objstore/store.h"

#define DIR_RESERVE ".reserve"

/* Whether the reserve has less than this write must leave in it. */
bool reserve_is_short(int root, const struct store_request *request);
/* Makes up for that. Returns false if there is no room to. */
bool reserve_refill(int root, const struct store_request *request);
/* Gives some room back to the filesystem, if this write may use the reserve and its share is not used up. */
bool reserve_draw(int root, const struct store_request *request);
