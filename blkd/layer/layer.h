/*
 * A layer is one state of a disk: a published map, with a delta over it. Reading one never looks at
 * another, whatever the depth. Layers form trees only until they are published:
 *
 *   - A volume writes to its tip. A cut freezes the tip and gives the volume a new one, as its child.
 *   - A snapshot holds a frozen layer, and a fork's first tip is one more child of that.
 *   - Publishing a layer uploads its delta and makes it a root, with no parent and no delta. Its
 *     descendants move onto its new map, and so share every uploaded block and page.
 *
 * Each layer's own writes are one stream in the log, and a note there names its parent or its map. That
 * is all that a restart needs. Everything here runs on the loop's thread.
 */
#pragma once

#include "base/table.h"
#include "blkd/catalogue/records.h"
#include "blkd/layer/pace.h"
#include "blkd/layer/protection.h"
#include "blkd/layer/read_state.h"
#include "blkd/map/delta.h"
#include "blkd/map/map.h"
#include "blkd/pack/packer.h"
#include "blkd/types.h"
#include "cache/cache.h"

struct layer {
	struct map_root base;
	struct delta delta;
	uint64_t published_seq; /* the base has every entry up to this one */
	uint64_t top_seq;	/* of its newest entry, own or inherited */
	struct log_stream *stream;
	uint64_t changed_ns; /* when it got its first own entry; 0 if it has none */

	uint64_t id, key_id;
	struct layer *parent; /* NULL if it is published */
	struct list children;
	struct link sibling, listed, untrimmed;
	unsigned refcount;
	bool frozen, building, is_saved;
	bool was_shared;       /* with a snapshot or a fork */
	uint64_t private_from; /* until then, no other map has blocks of this node's packs from here up; or 0
				*/
	struct protection protection;
};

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
	struct builds *builds; /* private to build.c */
	struct read_memory read_memory;
	struct read_stats read_stats;
};

void layers_init(struct layers *layers);

/* Each of these three returns a held layer. The last two put notes in the log, so it must have room. */
struct layer *layer_new_root(struct layers *layers, const struct map_root *root);
struct layer *layer_new_active(struct layers *layers, struct layer *parent, uint64_t key_id);
/* The tip's state as of now, frozen. It may replace *tip, whose owner must then note that at once. */
struct layer *layer_freeze(struct layers *layers, struct layer **active);
/* Makes sure that a note may name it. */
void layer_ensure_saved(struct layers *layers, struct layer *layer);

static inline struct layer *layer_incref(struct layer *layer)
{
	layer->refcount++;
	return layer;
}

/* Takes NULL too. */
void layer_decref(struct layers *layers, struct layer *layer);
/* Takes over the reference to the entry, which is in the tip's stream. */
void layer_apply(struct layers *layers, struct layer *active, struct log_entry *entry);

static inline bool layer_is_published(const struct layer *layer)
{
	return !layer->parent;
}

bool layer_forks(const struct layer *layer);
/* What it and its ancestors have in the log, and since when. */
uint64_t layer_unsent_bytes(const struct layer *layer, uint64_t *since_ns);

/* For build.c: the stops, each an ancestor of the next, now have these maps. */
void layers_rebase(struct layers *layers, struct layer **targets, const struct map_root *roots, size_t count);

/* Makes a frozen layer from its record, replays its writes, and returns it with a reference. */
struct layer *layer_restore(struct layers *layers, const struct saved *record, struct layer *parent);
