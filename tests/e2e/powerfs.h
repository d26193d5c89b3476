/*
 * A FUSE filesystem whose power can be cut. It is strict: a write lasts only once its file was synced, and
 * a new, renamed or removed name only once its folder was. It can also run out of space.
 *
 * There is one at a time, served by threads of the test. Only child processes may touch it, since a process
 * that is killed while it waits for itself never ends.
 */
#pragma once

#include "tests/e2e/volatile_file.h"
#include "tests/rig/process.h"

/*
 * Mounts an empty filesystem in place of the previous one, and returns its path. Skips the test without FUSE.
 */
const char *powerfs_mount(uint64_t seed);

/*
 * At one instant, kills the victim (which may be NULL) and stops all writing. Then mounts what is left,
 * with nothing in the page cache. Returns the number of changes that were lost.
 */
size_t powerfs_cut(struct process *victim, enum survival survival);

/* While the filesystem is full, no file can grow or be made. */
void powerfs_set_full(bool full);

/* While reads are held, none is answered. A process with such a read cannot end, even if it is killed. */
void powerfs_hold_reads(bool holds);
size_t powerfs_held_reads(void);
