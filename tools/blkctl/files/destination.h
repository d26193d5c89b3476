/*
 * Where cp puts its copy. The copy is made in a private folder beside that place, and is renamed when it is
 * whole. So a failure leaves nothing, and no link that is there already is followed.
 */
#pragma once

#include "base/err.h"

struct destination {
	char *path;
	int folder_fd; /* the private folder, which is removed when blkctl ends */
};

/* `given` is DEST, and `source` is the PATH that the user typed. Close it even after an error. */
int destination_open(struct destination *destination, const char *given, const char *source, struct err *err);
/* For extract.check_top: refuses early what destination_commit could not do, or should not. */
int destination_check(void *destination, uint32_t mode, struct err *err);
int destination_commit(const struct destination *destination, struct err *err);
void destination_close(struct destination *destination);
