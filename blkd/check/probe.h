/* Runs the daemon's probe of a store and reports each of its steps. Every call waits. */
#pragma once

#include "objstore/bucket.h"

/* On an object under "probe/", which it deletes. url is for messages. Returns whether the store is usable. */
bool probe_in_place(struct store *store, const char *url);
/*
 * For a directory store, in which the probe would make folders, take locks and claim a reserve. So it runs in
 * a store of its own, in a hidden folder at that place, which it removes.
 */
bool probe_directory_store(const char *root, const char *url);
/* The findings for a store that cannot even be opened. */
void probe_report_no_access(const struct err *err);
/* For "clock.store", if the store has told its time. */
void probe_report_clock(const struct bucket *bucket);
