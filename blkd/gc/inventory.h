/*
 * What one run knows of the packs: which exist, where compaction has moved their frames, and what is marked
 * in each. It covers a slice of the store, which is a range of pack ids. The slice begins without an end, and
 * is cut shorter whenever the inventory outgrows its memory. What is cut off is left to a later run.
 *
 * One thread at a time uses an inventory. Only the calls that take an err need a fiber.
 */
#pragma once

#include "blkd/gc/context.h"
#include "blkd/schema/forward.h"

struct slice {
	struct pack_id first, end;
	bool has_end;
};

/* A frame with live blocks. Maps know it by its original place, but compaction may have moved it. */
struct live_frame {
	struct known_pack *original;
	uint32_t original_offset;
	/* Where it is now, in the pack that lists it. These are as in a block pointer. */
	uint32_t offset;
	uint32_t len : 24;
	uint32_t others : 4;
	uint32_t sealed : 1;
	uint32_t may_be_missing : 1; /* no head reaches it */
};

/*
 * A pack of the slice that exists or has a forwarding object; or a pack outside the slice whose frames have
 * moved to one inside.
 */
struct known_pack {
	struct table_link by_id;
	struct pack_id id;
	struct forward *forward;  /* or NULL */
	uint64_t *marks;	  /* a bit for each item that was first written to it, wherever that is now */
	uint8_t mark_words;	  /* 0 if nothing is marked */
	bool has_changed_forward; /* the compaction under way has to write it */

	bool is_listed; /* it exists, and is in the slice. Only then does the rest apply. */
	/*
	 * A forwarding object points here while the original pack still exists, so this run leaves it alone.
	 */
	bool is_unfinished_copy;
	bool is_forwarded; /* this run has copied its live blocks, and written the forwarding objects */
	bool is_garbage;   /* this run will delete it */
	uint64_t size_bytes, modified_unix_ns;
	uint64_t live_items, live_parts; /* of what it holds now; see pack_live_bytes */
	/* In no order, and with repeats. Empty if the pack is dense, as it will not be compacted. */
	VEC(struct live_frame) live_frames;
};

/* The caller sets slice.first, and zeroes the rest. */
struct inventory {
	struct slice slice;
	uint64_t budget_bytes; /* exceeded only by a slice of one pack */
	uint64_t memory_bytes;
	VEC(struct known_pack *) packs;
	size_t packs_in_slice;
	struct table by_id;
};

enum mark_result {
	MARK_NEW,
	MARK_OLD,     /* all the items were marked already */
	MARK_OUTSIDE, /* they are no concern of this slice */
	MARK_ABSENT,  /* their pack was not listed, and has no forwarding object */
};

int pack_compare(struct pack_id a, struct pack_id b);
bool slice_has(const struct slice *slice, struct pack_id id);

/*
 * Waits while it lists the packs and reads every forwarding object. With `fences`, it also rewrites each of
 * those unchanged, so that no write of an earlier run can land on it any more.
 */
int inventory_read(struct inventory *inventory, const struct gc_context *gc, struct spacing *spacing,
		   bool fences, struct err *err);
/* Marks consecutive items of one frame, and counts them as alive in the pack that holds them now. */
enum mark_result inventory_mark(struct inventory *inventory, const struct block_ptr *first, size_t count,
				bool may_be_missing);
/* Cuts the slice shorter until the inventory is within its budget. That frees known packs. */
void inventory_fit(struct inventory *inventory);
/* Puts the packs in the order of their ids. */
void inventory_sort(struct inventory *inventory);
/* NULL if the pack is not known. */
struct known_pack *inventory_find(const struct inventory *inventory, struct pack_id id);
void inventory_free(struct inventory *inventory);

bool pack_has_mark(const struct known_pack *pack, struct block_addr addr);
/* A frame's stored bytes count as alive in proportion to its live items. */
uint64_t pack_live_bytes(const struct known_pack *pack);
/* Whether so much of the pack is alive that it stays as it is. */
bool pack_is_dense(const struct known_pack *pack);
/*
 * Waits while it reads the pack's first frame. Returns 0 if the pack is certainly no compaction's copy, 1 if
 * it may be one, or a negative errno.
 */
int pack_may_be_copy(struct bucket *bucket, const struct known_pack *pack, struct err *err);
