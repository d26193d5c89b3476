/*
 * Where cp puts its copy. The copy is made in a private folder beside that place, and is renamed when it is
 * whole. So a failure leaves nothing, and no link that is there already is followed.
 */
#pragma once

#include "base/err.h"

struct target {
	char *path;
	int folder_fd; /* the private folder, which is removed when blkctl ends */
};

/* `given` is DEST, and `source` is the PATH that the user typed. Close it even after an error. */
int target_open(struct target *target, const char *given, const char *source, struct err *err);
/* For extract.check_top: refuses early what target_commit could not do, or should not. */
int target_check(void *target, uint32_t mode, struct err *err);
int target_commit(const struct target *target, struct err *err);
void target_close(struct target *target);
