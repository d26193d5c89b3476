/* What an export holds, for the commands that read one. Their callers see only ops.h. */
#pragma once

#include "blkd/volume/source.h"

struct export
{
	struct source source;
	unsigned refcount;
	bool is_snapshot;
	uint64_t layer_id; /* if it is a volume of this node; otherwise 0 */
};
