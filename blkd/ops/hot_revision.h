/*
 * Revises the hot set of a REF that no guest has attached: a snapshot, a sandbox's part or a detached volume.
 */
#pragma once

#include "blkd/volume/source.h"

/*
 * Merges the trace into the hot set of `ref`, which `source` has open with SOURCE_PROTECTED, and sets
 * source->hot. If `unchanged` is not NULL, the call fails with -EBUSY unless the volume still has that head.
 * May wait for the store.
 */
int hot_revise(const struct ref_name *ref, struct source *source, const struct trace *trace,
	       const struct head *unchanged, struct err *err);
