/* The jobs behind ls, cat, cp and diff. tools/blkctl/files/entry.h has their requests and results. */
#pragma once

#include "tools/blkctl/files/confined/fs.h"

/* send.c */
void job_list(struct fs *const *fs, struct reader *request);
void job_cat(struct fs *const *fs, struct reader *request);
void job_copy(struct fs *const *fs, struct reader *request);

/* compare.c */
void job_diff(struct fs *const *fs, struct reader *request);

/* boot.c, for the first hot set of an import */
void job_boot(struct fs *const *fs, struct reader *request);
