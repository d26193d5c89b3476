/*
 * A sandbox snapshot is a head with no data of its own. Each time it is taken, its index gains a manifest
 * under the next number, such as "3", and a record for each part, such as "3.memory". The head's basis is
 * the latest number. One commit carries them all, so the store has all or none.
 */
#pragma once

#include "blkd/schema/head.h"

/* Of a manifest or a part; 0 for any other name. */
uint64_t number_of(const char *name);
/* What follows the number; NULL for a manifest. */
const char *part_of(const char *name);
/* The record that NAME@given means. In a sandbox snapshot, a bare part is that of the latest number. */
void part_resolve(const struct attributes *attrs, const char *given, char out[NAME_SIZE]);

/* Its name is claimed, but it has never been taken. Nobody is shown it. */
static inline bool attributes_are_reservation(const struct attributes *attrs)
{
	return attrs->is_sandbox && !*attrs->basis;
}

/* -EISDIR for a sandbox snapshot, unless the record is a part. */
int check_is_disk(const struct attributes *attrs, const char *name, const char *record, struct err *err);
