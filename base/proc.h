/* Reads facts about the host from /proc. Every call blocks. */
#pragma once

#include "base/util.h"

/* A number under /proc/sys, such as "vm/max_map_count"; or -1 if it cannot be read. */
int64_t proc_sysctl(const char *name);
/* The rest of the first line that starts with label, or NULL. The caller frees it. */
char *proc_field(const char *path, const char *label);
/* The CPU's flag for virtualisation, "vmx" or "svm". It is "" if the CPU has neither, and NULL if unknown. */
const char *proc_virtualisation_flag(void);
/*
 * Whether any process holds a flock on the file. This does not test by taking the lock, which could stop a
 * daemon that is just starting.
 */
bool proc_shows_flock(const char *path);
