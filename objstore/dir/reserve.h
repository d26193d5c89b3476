/*
 * The reserve is a file that sets space aside in the directory store, so that `rm` and `gc` can still write
 * when the filesystem is full. Any thread may call these functions. The caller holds the lock on the key
 * DIR_RESERVE around each call that changes the file.
 */
#pragma once

#include "objstore/store.h"

#define DIR_RESERVE ".reserve"

/* Whether the reserve is smaller than the part that this write must leave untouched. */
bool reserve_is_short(int root, const struct store_request *request);
/* Grows the reserve to that size. Returns false if the filesystem has no room. */
bool reserve_refill(int root, const struct store_request *request);
/* Shrinks the reserve by one step to make room for this write. Returns false if the write may use no more. */
bool reserve_draw(int root, const struct store_request *request);
