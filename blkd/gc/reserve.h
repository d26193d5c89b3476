/*
 * The reserve is an object that takes up room in an S3 bucket. Deleting it lets `gc` and `rm` write again
 * when the bucket is full. A directory store has a reserve of its own, so there these calls do nothing. They
 * wait for the store, and report no failure, since no data depends on the reserve.
 */
#pragma once

#include "objstore/bucket.h"

#define RESERVE_OBJECT_BYTES MIB /* room for thousands of records and tombstones */

/* Writes the reserve if it is absent. */
void reserve_object_ensure(struct bucket *bucket, const char *store_url);
/* Call this after a write has failed with -ENOSPC. Returns whether that write is worth another try. */
bool reserve_object_delete(struct bucket *bucket, const char *store_url);
