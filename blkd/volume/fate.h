/* Finds out what has become of an owned volume whose head is not as this node left it. */
#pragma once

#include "blkd/volume/volume.h"

enum fate {
	FATE_RELEASED, /* the node's own release or removal has landed */
	FATE_LOST,     /* another node has taken or removed it */
	FATE_TWIN,     /* a twin of this node has been at work */
	FATE_MISSING,  /* its head is gone, and no node can have deleted it */
};

/* `head` is what the store has under the volume's name. It may wait. */
int fate_find(struct volume *volume, const struct head *head, enum fate *out, struct err *err);
