/* Answers peers' questions from this node's read cache and map pages, on a fiber of the owner thread. */
#pragma once

#include "blkd/layer/layer.h"
#include "blkd/pack/peer_wire.h"

/*
 * May wait for the cache device or the store. A block that cannot be had, or that fails its checksum, is
 * reported to the peer as missing.
 */
int share_answer(struct layers *layers, const struct peer_question *question, struct buf *answer,
		 struct err *err);
