/*
 * The operator's accidents: data directories that are copied and put back, nodes that are retired while they
 * run, names that are used again, and wrong clocks. They crash and start hosts, so one fiber makes all of
 * these calls.
 */
#pragma once

#include "tests/sim/cluster.h"

/* From now on it is a violation if a node's record is written by another node without a cause. */
void operator_begin(void);
/* Waits until no twin runs any more. */
void operator_end(void);

/* Backs the host up, or else puts the backup to use: in place of its original, or beside it as a twin. */
void operator_copy(struct host *host);
/* Destroys the host's data directory. The host stays down until host_start, and then has its old name. */
void operator_wipe(struct host *host);
/* On this host, retires a node that is dead, or was retired before, or is only thought to be dead. */
void operator_retire(struct host *by);
/* Retires every other node that the store knows. Call it only once the faults have ended. */
void operator_retire_others(struct host *by);
/* Makes the host's wall clock jump. */
void operator_step_clock(struct host *host);
