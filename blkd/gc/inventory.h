/* What the store holds, set against what is marked. */
#pragma once

#include "blkd/gc/mark.h"
#include "blkd/schema/forward.h"

/* A frame that is in use, under the name that maps know it by, and where it lies now. */
struct live_frame {
	struct pack_id original;
	uint32_t original_offset;
	struct block_ptr at;
	bool may_be_missing;
};

struct stored_pack {
	struct pack_id id;
	uint64_t size_bytes, live_bytes, modified_unix_ns;
	bool is_unfinished_copy; /* an unfinished compaction names it, so it is left alone in this run */
	bool must_move;		 /* its own compaction was left unfinished */
	bool is_forwarded;
	bool is_garbage;
	VEC(struct live_frame) live_frames;
};

struct stored_forward {
	struct pack_id id;
	struct forward forward;
	bool changed;
};

/* Zero is empty. Both are sorted by id. */
struct inventory {
	VEC(struct stored_pack) packs;
	VEC(struct stored_forward) forwards;
};

/* Waits. Lists the packs, and reads every forwarding object. */
int inventory_read(struct inventory *inventory, struct bucket *bucket, struct err *err);
/* Finds each pack's tenants and live bytes. */
void inventory_account(struct inventory *inventory, const struct marks *marks);
struct stored_pack *inventory_pack(const struct inventory *inventory, struct pack_id id);
struct stored_forward *inventory_forward(const struct inventory *inventory, struct pack_id id);
/* Waits while it reads the pack's first frame. Returns 1 unless that proves it to be no compaction's copy. */
int inventory_may_be_copy(struct bucket *bucket, const struct stored_pack *pack, struct err *err);
void inventory_free(struct inventory *inventory);
