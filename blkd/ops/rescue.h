/* Gets the data of an orphan back, so that it can be forked; see volume/orphans.h. */
#pragma once

#include "blkd/volume/source.h"

/*
 * If the source is an orphan, replaces its layer by a copy of all its data, which a head may name. Returns
 * -EBADMSG if the collector has taken some of that data. May wait for the store and for room in the log.
 */
int orphan_rescue(struct source *source, const char *name, struct err *err);
