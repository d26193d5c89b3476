/*
 * The messages between peers. A question has a verb and a list of wants. Its answer has the answering node's
 * id, and for each want a length and that many bytes: nothing if the node lacks the item, and otherwise a
 * frame, or for PEER_HAVE a single byte. Any thread may call these functions.
 */
#pragma once

#include "base/err.h"
#include "base/mem.h"
#include "blkd/schema/block_ptr.h"

enum {
	PEER_BLOCKS_MAX = 1024 /* in one question: 4 MiB, which is the fetcher's largest group */
};
/* A node adds no more frames to an answer beyond half of this, so the largest blob still fits. */
#define PEER_ANSWER_BYTES_MAX (24 * MIB)
/* Bounds what one question can make a node fetch. Any single frame is within it. */
#define PEER_STORED_BYTES_MAX (16 * MIB)

enum peer_verb {
	PEER_HAVE,  /* say which of the items you have */
	PEER_GET,   /* send them from your cache */
	PEER_FETCH, /* send them, and fetch from the store those that you lack */
	PEER_VERBS,
};

/* One item of a question: a blob such as a map page, or a block with any others of its frame. */
struct peer_want {
	struct block_ptr ptr;
	uint16_t blocks; /* the addr_bit of each wanted block, including that of ptr */
};

struct peer_question {
	enum peer_verb verb;
	VEC(struct peer_want) wants;
};

static inline struct block_addr want_block(const struct peer_want *want, unsigned index)
{
	return (struct block_addr){
		want->ptr.addr.node, want->ptr.addr.number - want->ptr.addr.number % FRAME_BLOCKS_MAX + index
	};
}

static inline bool want_covers(const struct peer_want *want, struct block_addr addr)
{
	return want->blocks & addr_bit(addr) &&
	       addr_equal(addr, want_block(want, (unsigned)(addr.number % FRAME_BLOCKS_MAX)));
}

void question_encode(struct buf *out, const struct peer_question *question);
/* The caller frees out->wants.items, whatever the result. */
int question_decode(struct reader in, struct peer_question *out, struct err *err);

void answer_begin(struct buf *out, uint64_t node_id);
void answer_add(struct buf *out, const void *data, size_t len);
/* parts[i] receives the bytes for want i. False unless this is an answer to exactly count wants. */
bool answer_decode(struct reader in, uint64_t *node_id, struct reader *parts, size_t count);
