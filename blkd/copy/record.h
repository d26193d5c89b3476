/*
 * The node record under which a node's copies write to another store. All of them share one, which is found
 * again by its name. It follows the rules of any node's record (docs/collection.md), and protects three
 * things:
 *
 * - new packs, by its watermark;
 * - the maps of replicas that a copy takes blocks or pages from, as GC roots;
 * - unfinished maps: those that have been sent, wholly or in part, but are in no head yet. These GC roots
 *   outlast a kill, and the next copy of the volume goes on from them.
 *
 * Between copies the record is closed: it reserves no pack counters, and protects only unfinished maps.
 * Calls with an err may wait.
 */
#pragma once

#include "blkd/copy/lock.h"
#include "blkd/pack/packer.h"
#include "blkd/schema/node_record.h"
#include "blkd/schema/origin.h"

struct unfinished_map {
	struct map_root root;
	struct origin origin; /* of the root's page, without the source's page */
};

/* What one copy of a volume needs protected while it runs. */
struct record_use {
	struct link link;
	struct pack_lease lease;
	VEC(struct gc_root) gc_roots;
};

struct copy_record {
	unsigned refcount;
	/* A write has failed, or a commit is in doubt. Nothing more is written until it is read anew. */
	bool is_lost;
	struct node_record stored;
	struct packs packs;
	struct list uses;
	VEC(struct unfinished_map) unfinished; /* oldest first; the store has all their packs */
	struct lock writing;
};

/*
 * Reads the record with this name. If it was left open, this first makes sure that nothing which its last
 * user sent can still change it or a head. packs gives the bucket, the keyring and the sizes.
 */
int copy_record_take(const struct packs *packs, const char *name, struct copy_record **out, struct err *err);
void copy_record_decref(struct copy_record *record);

/* The use may make packs once copy_record_write has succeeded. */
void copy_record_begin_use(struct copy_record *record, struct record_use *use);
void copy_record_end_use(struct record_use *use);
/* Stores all that is needed now. -ESTALE if the record is lost, as it is after any other failure too. */
int copy_record_write(struct copy_record *record, struct err *err);
/* Writes the record if it protects more than is needed. */
int copy_record_settle(struct copy_record *record, struct err *err);

/* Forgets a volume's unfinished maps; or only the one with this root, unless that is NULL. */
void copy_record_forget(struct copy_record *record, uint64_t volume, const struct map_root *root);
