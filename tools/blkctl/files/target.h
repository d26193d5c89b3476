/*
 * Where cp puts its copy. The copy is made in a private folder near that place, and is renamed when it is
 * whole. So a failure leaves nothing, and no link that is there already is followed.
 */
#pragma once

#include "base/err.h"

struct cp_target {
	char *path;
	bool takes_entries; /* path is a folder that exists, and gets the entries of the copied folder */
	int folder_fd;	    /* the private folder, which is removed when blkctl ends */
};

/* `given` is DEST, and `source` is the PATH that the user typed. Close it even after an error. */
int cp_target_open(struct cp_target *target, const char *given, const char *source, struct err *err);
/* For extract.check_top: refuses early what cp_target_commit could not do, or should not. */
int cp_target_check(void *target, uint32_t mode, struct err *err);
int cp_target_commit(const struct cp_target *target, struct err *err);
void cp_target_close(struct cp_target *target);
