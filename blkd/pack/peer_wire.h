/*
 * What nodes say to each other. A question has a verb and a list of wants. Its answer has the node's id,
 * and for each want a length and that many bytes: none if the node lacks it, else a frame, or for
 * PEER_HAVE one byte. For any thread.
 */
#pragma once

#include "base/err.h"
#include "base/mem.h"
#include "blkd/schema/block_ptr.h"

enum {
	PEER_BLOCKS_MAX = 1024
};
#define PEER_ANSWER_BYTES_MAX (24 * MIB)
#define PEER_STORED_BYTES_MAX (16 * MIB)

enum peer_verb {
	PEER_HAVE,
	PEER_GET,   /* from its cache */
	PEER_FETCH, /* and failing that, from the store */
	PEER_VERBS,
};

/* A map page or another blob; or a block, with any of its neighbours. */
struct peer_want {
	struct block_ptr ptr;
	uint16_t blocks; /* a set of addr_bit that has the ref's own */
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
/* parts[i] receives the bytes for want i. False if it is not an answer to that many. */
bool answer_decode(struct reader in, uint64_t *node_id, struct reader *parts, size_t count);
