/* Adds the events that a volume's creation, commits and removal give rise to. Nothing here waits. */
#pragma once

#include "blkd/volume/volume.h"

/* An event that has only the volume's name. */
void announce_volume(const struct volume *volume, enum event_type type);
void announce_created(const struct volume *volume);
/*
 * The store has accepted volume->head, which has the snapshot changes up to this key. Call it before they are
 * dropped.
 */
void announce_commit(const struct volume *volume, uint64_t last_change_key);
/* A release whose answer was lost turns out to have landed. `found` is the head as it is now. */
void announce_late_release(const struct volume *volume, const struct head *found);
/* Call it when the store no longer has the volume, or never had it. */
void announce_removed(const struct volume *volume);
/* An event about one of the volume's snapshots. There is none for a part of a sandbox snapshot. */
void announce_snapshot(const struct volume *volume, const char *snapshot, enum event_type type);
/* Says that the volume's commits have begun to fail, or with a NULL err that they work again. */
void announce_failure(const struct volume *volume, const struct err *err);
