/*
 * The packs and forwarding objects that the store has, and how much of each pack the marks show to be alive.
 */
#pragma once

#include "blkd/gc/mark.h"
#include "blkd/schema/forward.h"

/* A frame with live blocks. Maps know it by its original place, but compaction may have moved it. */
struct live_frame {
	struct pack_id original;
	uint32_t original_offset;
	struct block_ptr at; /* where it is now */
	bool may_be_missing; /* no head reaches it */
};

struct stored_pack {
	struct pack_id id;
	uint64_t size_bytes, live_bytes, modified_unix_ns;
	/*
	 * A forwarding object points here while the original pack still exists, so this run leaves it alone.
	 */
	bool is_unfinished_copy;
	/* It has a forwarding object, so its compaction was left unfinished and must be done again. */
	bool must_move;
	bool is_forwarded; /* this run has copied its live blocks, and written the forwarding objects */
	bool is_garbage;   /* this run will delete it */
	VEC(struct live_frame) live_frames;
};

struct stored_forward {
	struct pack_id id;
	struct forward forward;
	bool changed; /* the compaction under way has to write it */
};

/* A zeroed inventory is empty. Both lists are sorted by id. */
struct inventory {
	VEC(struct stored_pack) packs;
	VEC(struct stored_forward) forwards;
};

/* Waits while it lists the packs and reads every forwarding object. */
int inventory_read(struct inventory *inventory, struct bucket *bucket, struct err *err);
/* Finds each pack's live frames and live bytes. It yields to the loop now and then. */
void inventory_account(struct inventory *inventory, const struct marks *marks);
struct stored_pack *inventory_pack(const struct inventory *inventory, struct pack_id id);
struct stored_forward *inventory_forward(const struct inventory *inventory, struct pack_id id);
/*
 * Waits while it reads the pack's first frame. Returns 0 if the pack is certainly no compaction's copy, 1 if
 * it may be one, or a negative errno.
 */
int inventory_may_be_copy(struct bucket *bucket, const struct stored_pack *pack, struct err *err);
void inventory_free(struct inventory *inventory);
