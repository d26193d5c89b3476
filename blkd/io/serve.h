/*
 * Carries out guests' requests on an attachment: it applies the volume's limits, starts each read or write,
 * reads ahead and counts.
 */
#pragma once

#include "blkd/io/attachment.h"

/* The space that vhost must set aside with each request, so that serving one allocates nothing. */
size_t serve_scratch_bytes(void);
/* The entry point of every request. `owner` is the attachment. It ends in one call of vhost_io_done. */
void serve_submit(void *owner, struct vhost_io *guest);
/* Fails the requests that wait for the store, the log or a limit. */
void serve_abort(struct attachment *attachment);
