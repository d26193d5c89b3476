/*
 * A view is all that a lookup needs of a layer. The owner thread shows one to a queue thread through a
 * viewer, and never changes it: when the layer gets another map or another root of its delta, the view
 * expires instead, and is freed after a grace period. Later writes to the layer still show in a view, since
 * they change the tree below that root in place.
 */
#pragma once

#include "blkd/map/delta.h"
#include "blkd/map/map.h"

struct view {
	struct map_root base;
	struct delta delta;
	uint64_t published_seq;
	bool has_expired;
};

/* A zeroed viewer has no view. */
struct viewer {
	struct view *view;
	struct link link; /* in its layer, while it has a view */
};

/* Returns the view, which is good until the caller's callback returns; or NULL if the owner must be asked. */
static inline const struct view *viewer_look(const struct viewer *viewer)
{
	return SHARED_LOAD(viewer->view);
}

/*
 * Ask this after delta_find, and use its answer only if the view is still current. A delta loses its entries
 * once a newer map has them, and the expired view's map would then give older data.
 */
static inline bool view_is_current(const struct view *view)
{
	return !SHARED_LOAD(view->has_expired) || PLANTED("expired view");
}
