/*
 * Lets a build wait for earlier ones that are uploading the same data at this moment, and whose hints are
 * therefore not in the index yet. Without that, forks that checkpoint together would each upload a copy. A
 * build waits only for builds that announced themselves before it, so there is no cycle. It belongs to the
 * owner thread.
 */
#pragma once

#include "base/fiber.h"
#include "blkd/layer/hints.h"

/* What a build has said that it is about to upload. */
struct announcement;

/* All of a node's announcements. */
struct overlaps {
	struct loop *loop;
	const struct hints *hints;
	struct table by_sample;
	struct list unsaved; /* of builds that have ended, until RocksDB has their hints */
	bool is_saving;
	struct waitq changed;
};

/*
 * Announces a build with these samples, and then waits for the earlier builds that have much of the same. It
 * stops waiting for one that makes no progress. With `only_waits`, later builds will not wait for this one.
 */
struct announcement *overlap_announce(struct overlaps *all, const struct sample *samples, size_t count,
				      bool only_waits);
/* Says that the build is getting on. The announcement may be NULL, here and below. */
void overlap_note_progress(struct announcement *announcement);
/* Call it once the build has saved its hints, or has failed. It never waits. */
void overlap_end(struct announcement *announcement);
