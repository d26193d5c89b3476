/*
 * The one owner of what keeps the collector from deleting the maps that this node uses. A published layer is
 * protected in one of three ways (docs/collection.md has the protocol):
 *
 *   - It is anchored: a head that this node owns names its map, as the volume's data or as a snapshot.
 *   - It is a GC root in the node's record in the store.
 *   - It was just made from a protected layer. Its new packs lie above the watermark, which moves only in a
 *     write of the record, and that write makes a GC root of every layer that is not anchored.
 *
 * So the record must be written only before a commit that would take a layer's anchor away, or move its map
 * from one head to another. Layers are indexed by head and by need, so that no commit looks at all of them.
 * Everything here runs on the loop's thread, and nothing waits.
 */
#pragma once

#include "base/loop.h"
#include "base/table.h"
#include "blkd/schema/node_record.h"

struct layer;

/* Part of each published layer. Only protection.c reads or writes it. */
struct protection {
	uint64_t head_key; /* the volume whose head names this map, or the map that it was made from; or 0 */
	bool in_root, in_snapshot; /* where that head names it; if in neither, it is not anchored */
	bool is_gc_root;
	bool becomes_gc_root;	 /* in the write of the record that is under way */
	bool may_be_gc_root;	 /* in a record from before a restart or a change of id */
	unsigned own_references; /* how many of the layer's references belong to the commit being checked */
	struct table_link by_head;
	struct link link;
};

struct protections {
	struct loop *loop;
	struct task *on_root_unused; /* deferred when the record has a GC root that is no longer needed */
	struct table by_head;
	struct list anchored;	    /* the layers that the record has nothing to do with */
	struct list rooted;	    /* all others: they are GC roots, or the next write makes them so */
	bool record_may_lack_roots; /* layers came back from the log, and it has not been written since */
};

enum anchor {
	IN_ROOT,
	IN_SNAPSHOT,
};

/* What a commit is about to do to one head. */
struct commit_scope {
	uint64_t head_key;
	struct layer *const *active; /* the volume's, which may change while the commit waits */
	struct layer *root;	     /* the new data; NULL for a tombstone */
	struct layer **snapshots; /* the new snapshots, each once for every reference that the commit ends */
	size_t snapshot_count;
	bool removes_snapshots, releases;
};

/* A layer has been published. `origin` is the published layer that it was made from, or NULL. */
void protection_add(struct protections *all, struct layer *layer, const struct layer *origin);
void protection_remove(struct protections *all, struct layer *layer);
/* The volume's head names the layer's map. */
void protection_anchor(struct protections *all, struct layer *layer, uint64_t head_key, enum anchor place);
/* The node has lost the volume, so its head protects nothing. */
void protection_lose_head(struct protections *all, uint64_t head_key);
/* The node has lost its id, so neither its heads nor its record protect anything. */
void protection_lose_all(struct protections *all);
/* After recovery has anchored what it can: the rest must become GC roots before the next commit. */
void protection_after_restart(struct protections *all);
/* A layer that forks use, that is a GC root with this map, and whose id is at least min_id; or NULL. */
struct layer *protection_find_gc_root(const struct protections *all, const struct map_root *root,
				      uint64_t min_id);

/*
 * Adds the GC roots that are needed now to the record. protection_end_write follows the attempt to write it.
 */
void protection_begin_write(struct protections *all, struct node_record *record);
void protection_end_write(struct protections *all, bool has_landed);

/*
 * Whether the record must be written before this commit is sent. If so, the next write has what is lacking.
 */
bool protection_blocks_commit(struct protections *all, const struct commit_scope *scope);
/* The commit has landed, and the node still owns the head. */
void protection_committed(struct protections *all, const struct commit_scope *scope);
