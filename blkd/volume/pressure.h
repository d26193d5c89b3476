/*
 * Starts uploads when the log or the deltas' memory is filling, whatever the checkpoint interval. Nothing
 * here waits. io/admission.h holds writers back by the same measures.
 */
#pragma once

#include "blkd/volume/volume.h"

void pressure_init(struct node *node);
/* Soon looks at how full the log is, and starts uploading whatever crowds it. */
void pressure_check(struct pressure *pressure);
/* The log's usage, with live_max_bytes lowered to leave the pinned blocks of the read cache their room. */
struct log_usage pressure_log_usage(const struct layers *layers);
/* Whether the volume has data in the log that no running commit is uploading. */
bool pressure_upload_would_help(const struct volume *volume);

/*
 * What the volume's own writes take in the log. A range of zeroes counts as a block, as it costs as much
 * memory.
 */
static inline uint64_t pressure_own_bytes(const struct volume *volume)
{
	const struct log_stream *stream = volume->active->stream;

	return (stream->live_blocks + stream->live_zeroes + volume->frozen_blocks) * BLOCK_BYTES;
}
