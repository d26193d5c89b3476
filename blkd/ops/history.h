/*
 * Works out the order in which a volume's snapshots were taken. Their names and times come from a clock that
 * may have been wrong. But each snapshot also names its parent, the snapshot that the volume had last taken
 * or rolled back to, and it is certainly younger than that parent. So parents decide the order, and times
 * settle only what the parents leave open.
 */
#pragma once

#include "blkd/map/snapshot_index.h"

struct history_entry {
	struct id id, parent_id;
	char name[NAME_SIZE];
	bool automatic;
	uint64_t unix_ns; /* history_sort corrects it */
	bool corrected;
};

/* A zeroed struct is empty. The caller frees list.items. */
struct history {
	VEC(struct history_entry) list;
};

void history_add(struct history *history, const struct snapshot *snapshot);
/* Sorts the entries, oldest first. */
void history_sort(struct history *history, uint64_t now_unix_ns);
