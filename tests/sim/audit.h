/*
 * The oracle's own view of the bucket. It reads the fake store's objects directly, bypassing every node and
 * cache, and takes no simulated time. So it can check a promise at the instant when it is made.
 */
#pragma once

#include "blkd/schema/block_ptr.h"
#include "blkd/schema/head.h"
#include "blkd/schema/keyring.h"
#include "client/names.h"
#include "tests/sim/oracle.h"

/*
 * From now on it is a violation if a key that is written without a condition ever gets other bytes, even
 * after a delete; if a head or a node's record is deleted; or if a head reaches a block that is missing.
 */
void audit_begin(const struct keyring *keyring);
/* Returns false unless the store has a head with a commit under this name. */
bool audit_head(const char *volume, struct head *out);
/* Reads what a new node would find under this name. Returns false if the store has no commit of it. */
bool audit_read(const struct ref_name *ref, struct image *out);
/* Visits the pack of each data block that the volume's head reaches, perhaps more than once. */
void audit_each_pack(const char *volume, void (*visit)(const char *key));
