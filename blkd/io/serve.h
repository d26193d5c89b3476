/* Carries out guests' requests on an attachment: limits, reading ahead and counters. */
#pragma once

#include "blkd/io/attachment.h"

size_t serve_scratch_bytes(void);
void serve_submit(void *owner, struct vhost_io *io);
/* Fails the requests that wait for the store, the log or a limit. */
void serve_abort(struct attachment *attachment);
