/* Lends the collector and the usage scan the few parts of a node that they use. */
#pragma once

#include "blkd/gc/context.h"
#include "blkd/volume/node.h"

static inline struct gc_context gc_context_of(struct node *node)
{
	return (struct gc_context){ node->bucket, node->layers.pages, &node->layers.packs,
				    node->config.upload_memory_bytes };
}
