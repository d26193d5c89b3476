/*
 * The records of a sandbox snapshot, and their names. No other file knows how those names are built.
 *
 * A sandbox snapshot is a head with no data of its own. Each time it is taken, it gets the next number, and
 * its snapshot index gains one record for each part (memory or a disk) and one for the manifest that lists
 * the parts. One commit carries all those records, so the store has all of them or none.
 */
#pragma once

#include "blkd/schema/head.h"

/* Builds the name of a part's record, or of the manifest's if part is NULL. */
void sandbox_record_name(uint64_t number, const char *part, char out[NAME_SIZE]);
/* The number that a manifest or a part belongs to; 0 for any other name. */
uint64_t sandbox_record_number(const char *record);
/* The part's own name, such as "memory"; NULL if the record is not a part. It points into `record`. */
const char *sandbox_record_part(const char *record);
bool sandbox_record_is_manifest(const char *record);

/* The number of the most recent snapshot under this head; 0 if none has been taken. */
uint64_t sandbox_latest_number(const struct attributes *attrs);
bool sandbox_record_is_latest(const struct attributes *attrs, const char *record);

/*
 * The record that a user means by NAME@given. In a sandbox snapshot, a part that is given without a number
 * belongs to the latest number. In any other volume, the record is `given` itself.
 */
void sandbox_record_resolve(const struct attributes *attrs, const char *given, char out[NAME_SIZE]);
/*
 * Whether NAME@given selects this part's record. It may give the whole record, only the number, only the part
 * (of any number), or nothing, which selects every part.
 */
bool sandbox_part_is_selected(const char *record, const char *given);

/* True while a sandbox snapshot's name is claimed but it has never been taken. Users are not shown it. */
static inline bool attributes_are_reservation(const struct attributes *attrs)
{
	return attrs->is_sandbox && !*attrs->basis;
}

/* Fails with -EISDIR if NAME@record is a sandbox snapshot as a whole, rather than one of its parts. */
int check_is_disk(const struct attributes *attrs, const char *name, const char *record, struct err *err);
