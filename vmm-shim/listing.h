/*
 * How `blkvm list` finds machines. Each describes itself in a memfd that it keeps open, and the list looks
 * for those in /proc. So there is no folder to agree on or to clean up, and a record ends with its process.
 *
 * Both the monitor and the privileged process hold one, as a monitor that has changed its user is hidden from
 * a root that lacks CAP_SYS_PTRACE.
 */
#pragma once

#include <jansson.h>
#include <sys/types.h>

struct monitor;

/* Returns the record's descriptor, or -1. The process must not be confined yet. */
int listing_publish(const struct monitor *monitor, pid_t monitor_pid);
/* Returns the records of this user's machines, in the order of their pids, with their uptime_seconds; or NULL
 * if there is no /proc. */
json_t *listing_collect(void);
