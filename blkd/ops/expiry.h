/* The log line and the event for a volume that has expired, whether the housekeeper or `gc` removed it. */
#pragma once

#include <inttypes.h>

#include "base/diag.h"
#include "base/units.h"
#include "blkd/volume/node.h"

static inline void expiry_report(struct node *node, const char *volume, uint64_t snapshot_count,
				 uint64_t expires_unix_ns)
{
	diag_info("%s expired at %s, and was removed with its %" PRIu64 " snapshot(s)", volume,
		  time_text(expires_unix_ns).text, snapshot_count);
	events_add(&node->events, &(struct event){ EVENT_EXPIRED, volume });
}
