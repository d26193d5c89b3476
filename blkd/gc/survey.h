/* What the store holds, set against what is marked. */
#pragma once

#include "blkd/gc/mark.h"
#include "blkd/schema/forward.h"

/* A frame that is in use, under the name that maps know it by, and where it lies now. */
struct tenant {
	struct pack_id original;
	uint32_t original_offset;
	struct block_ptr at;
	bool may_be_missing;
};

struct stored_pack {
	struct pack_id id;
	uint64_t size_bytes, live_bytes, modified_unix_ns;
	bool is_suspect; /* an unfinished compaction names it, so it is left alone in this run */
	bool must_move;	 /* its own compaction was left unfinished */
	bool is_doomed;
	VEC(struct tenant) tenants;
};

struct stored_forward {
	struct pack_id id;
	struct forward forward;
	bool changed;
};

/* Zero is empty. Both are sorted by id. */
struct survey {
	VEC(struct stored_pack) packs;
	VEC(struct stored_forward) forwards;
};

/* Waits. Lists the packs, and reads every forwarding object. */
int survey_read(struct survey *survey, struct bucket *bucket, struct err *err);
/* Finds each pack's tenants and live bytes. */
void survey_weigh(struct survey *survey, const struct marks *marks);
struct stored_pack *survey_pack(const struct survey *survey, struct pack_id id);
struct stored_forward *survey_forward(const struct survey *survey, struct pack_id id);
/* Waits while it reads the pack's first frame. Returns 1 unless that proves it to be no compaction's copy. */
int survey_may_be_copy(struct bucket *bucket, const struct stored_pack *pack, struct err *err);
void survey_free(struct survey *survey);
