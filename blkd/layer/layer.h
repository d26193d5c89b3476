/*
 * A layer is one state of a disk: a published map, with a delta over it. Reading one never looks at
 * another, whatever the depth. Layers form trees only until they are published:
 *
 *   - A volume writes to its active layer. Freezing that gives the volume a new one, as its child.
 *   - A snapshot refers to a frozen layer, and a fork's first active layer is one more child of that.
 *   - Publishing a layer uploads its delta and makes it a root, with no parent and no delta. Its
 *     descendants move onto its new map, and so share every uploaded block and page.
 *
 * Each layer's own writes are one stream in the log, and its catalogue record names its parent or its map.
 * That is all that a restart needs. Layers belong to the loop's thread, and nothing here waits.
 */
#pragma once

#include "base/table.h"
#include "blkd/catalogue/records.h"
#include "blkd/layer/pace.h"
#include "blkd/layer/protection.h"
#include "blkd/layer/read_state.h"
#include "blkd/layer/sharing.h"
#include "blkd/layer/view.h"
#include "blkd/pack/packer.h"
#include "blkd/types.h"
#include "cache/cache.h"

struct layer {
	struct map_root base;
	struct delta delta;
	uint64_t published_seq; /* the base includes every log entry up to this sequence number */
	uint64_t top_seq;	/* the sequence number of its newest entry, own or inherited */
	struct log_stream *stream;
	uint64_t changed_ns; /* when it got its first own entry; 0 if it has none */

	uint64_t id, key_id;
	struct layer *parent; /* NULL if it is published */
	struct list children, viewers;
	struct link sibling, listed, untrimmed;
	unsigned refcount;
	bool frozen, building, is_saved;
	bool was_shared; /* a snapshot or a fork has used it, or it has been a donor */
	/*
	 * Until it is shared, no other map has blocks of this node's packs from this counter up. 0 if
	 * unknown.
	 */
	uint64_t private_from;
	struct protection protection;
	struct layer_sharing sharing;
};

/* All layers of a node, and the parts that reading and publishing them need. */
struct layers {
	struct loop *loop;
	struct cache *cache;
	struct fetcher *fetcher;
	struct peers *peers; /* or NULL */
	struct pages *pages;
	struct packs packs;
	struct deltas deltas;
	struct list unpublished, untrimmed;
	struct protections protections;
	struct timer trimmer;
	struct pace pace;
	struct node_sharing sharing;
	struct builds *builds;	   /* private to build.c */
	struct read_context reads; /* the owner thread's */
	struct read_stats read_stats;
};

void layers_init(struct layers *layers);

/* Each of these three returns a layer with a reference. The last two need a log reservation. */
struct layer *layer_new_root(struct layers *layers, const struct map_root *root);
struct layer *layer_new_active(struct layers *layers, struct layer *parent, uint64_t key_id);
/*
 * Returns the active layer's present state as a frozen layer. If that replaces *active, the caller must save
 * the volume before it waits.
 */
struct layer *layer_freeze(struct layers *layers, struct layer **active);
/* Puts the layer's record unless it has one, so that other records can name it. Needs a log reservation. */
void layer_ensure_saved(struct layers *layers, struct layer *layer);

static inline struct layer *layer_incref(struct layer *layer)
{
	layer->refcount++;
	return layer;
}

/* The layer may be NULL. */
void layer_decref(struct layers *layers, struct layer *layer);
/*
 * Enters a write in the active layer. It takes over the reference to the entry, which is in that layer's
 * stream.
 */
void layer_apply(struct layers *layers, struct layer *active, struct log_entry *entry);

static inline bool layer_is_published(const struct layer *layer)
{
	return !layer->parent;
}

/* The layer if it is published, and otherwise its nearest ancestor that is. */
struct layer *layer_published_base(struct layer *layer);
/*
 * Lets a frozen layer share blocks with the donor when it is published. Until then it keeps a reference to
 * the donor. That is not saved in the log, so after a restart the layer shares less.
 */
void layer_add_donor(struct layer *layer, struct layer *donor);

/* For the owner thread's own lookups. It is good until the layer next changes. */
static inline struct view layer_view(const struct layer *layer)
{
	return (struct view){ layer->base, layer->delta, layer->published_seq };
}

/*
 * Gives the viewer a view of the layer, unless it has one. The caller has a reference to the layer. Freezing
 * the layer or dropping any reference to it ends the view, so a viewer never outlasts its disk's use of a
 * layer.
 */
void layer_show(struct layer *layer, struct viewer *viewer);
/* Ends the viewer's view, if it has one. */
void viewer_clear(struct layers *layers, struct viewer *viewer);

/* Whether it has more than one child. */
bool layer_forks(const struct layer *layer);
/* The bytes that the layer and its unpublished ancestors have in the log, and when the oldest was written. */
uint64_t layer_unsent_bytes(const struct layer *layer, uint64_t *since_ns);

/* For build.c: the targets, each an ancestor of the next, now have these maps. Needs a log reservation. */
void layers_rebase(struct layers *layers, struct layer **targets, const struct map_root *roots, size_t count);

/* Makes a frozen layer from its record, replays its writes, and returns it with a reference. */
struct layer *layer_restore(struct layers *layers, const struct saved *record, struct layer *parent);
