/*
 * An object that holds room in an S3 bucket, so that `gc` and `rm` can still write when the bucket is full. A
 * directory store has a reserve of its own, and for that these calls do nothing. They wait, and they report
 * no failure, since nothing but convenience depends on the reserve.
 */
#pragma once

#include "objstore/bucket.h"

#define RESERVE_OBJECT_BYTES MIB /* thousands of records and tombstones */

/* Writes it if it is absent. */
void reserve_object_ensure(struct bucket *bucket, const char *store_url);
/* After a write failed with -ENOSPC. Returns whether that write is worth another try. */
bool reserve_object_delete(struct bucket *bucket, const char *store_url);
