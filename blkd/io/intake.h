/*
 * Takes in guests' requests, on their disk's thread. It applies the volume's limits, counts, and serves the
 * reads that need only the local device. All else goes to the owner thread, through serve.h.
 */
#pragma once

#include "base/list.h"
#include "vhost/server.h"

/* The entry point of every request. `owner` is the attachment. It ends in one call of vhost_io_done. */
void intake_submit(void *owner, struct vhost_io *guest);
/* Answers a request that has come back from the owner thread. */
void intake_finish(struct link *request_link);
