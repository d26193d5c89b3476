/* Tells whether an attachment that this program made is still there. */
#pragma once

#include "client/client.h"
#include "client/names.h"

/* Fails with -ESTALE unless the name is still that of a volume which is served for writing at this path. */
int attachment_check(struct client *client, const struct ref_name *ref, const char *path, struct err *err);
