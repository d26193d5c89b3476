/* Answers other nodes' questions from this node's read cache and map pages. */
#pragma once

#include "blkd/layer/layer.h"
#include "blkd/pack/peer_wire.h"

/* Waits. Whatever cannot be had, or does not match its checksum, is answered as lacking. */
int share_answer(struct layers *layers, const struct peer_question *question, struct buf *answer,
		 struct err *err);
