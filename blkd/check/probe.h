/*
 * Runs the daemon's own probe of a store, and reports each of its steps. Call these from a fiber; they may
 * wait.
 */
#pragma once

#include "objstore/bucket.h"

/*
 * Probes with an object under "probe/", and deletes it. url is for messages. Returns true if the store is
 * usable.
 */
bool probe_in_place(struct store *store, const char *url);
/*
 * Probes a directory store. Doing so in place would create folders, take locks and claim the store's reserve
 * of space. So this probes a scratch store in a hidden folder at the same place, and then removes it.
 */
bool probe_directory_store(const char *root, const char *url);
/* Reports the findings for a store that cannot even be opened. */
void probe_report_no_access(const struct err *err);
/* Reports "clock.store", from the date in the store's replies. */
void probe_report_clock(const struct bucket *bucket);
