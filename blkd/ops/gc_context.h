/* Lends the collector and the usage scan the few parts of a node that they use. */
#pragma once

#include "blkd/gc/context.h"
#include "blkd/volume/node.h"

static inline bool gc_are_guests_busy(void *pace)
{
	return pace_are_guests_busy(pace) || ONE_TIME_IN(8);
}

static inline struct gc_context gc_context_of(struct node *node)
{
	return (struct gc_context){
		.bucket = node->bucket,
		.pages = node->layers.pages,
		.fetcher = node->layers.fetcher,
		.meta = node->config.meta,
		.objects = &node->object_cache,
		.packs = &node->layers.packs,
		.upload_memory_bytes = node->config.upload_memory_bytes,
		.uploading_bytes = &node->layers.pace.queued_bytes,
		.memory_bytes = node->config.gc_memory_bytes,
		.summaries_bytes = node->config.summaries_bytes,
		.collections = &node->collections,
		.spacing = { gc_are_guests_busy, &node->layers.pace },
	};
}
