/*
 * The named files of a folder or a seekable tar file, from which a container image or a disk image is taken.
 */
#pragma once

#include "base/mem.h"
#include "tools/blkctl/stream.h"

/* An entry of a tar file. */
struct member {
	char *name; /* normalised, with no "./" or ".." */
	char *link; /* the member that a link leads to, or NULL for a file */
	uint64_t offset_bytes, len_bytes;
	bool is_sparse;
};

struct bundle {
	int fd;
	bool is_folder;
	/* The rest is only for a tar file. */
	VEC(struct member) members;
	uint64_t file_count; /* of all that is not a folder, including what `members` leaves out */
};

/* Neither takes the descriptor over. This one fails if the tar file is damaged or cut short. */
int bundle_of_tar(struct bundle *bundle, struct file_range tar, struct err *err);
void bundle_of_folder(struct bundle *bundle, int fd);
void bundle_free(struct bundle *bundle);
#define AUTO_BUNDLE __attribute__((cleanup(bundle_free)))

/* Whether it has a file or link whose name matches this glob pattern. */
bool bundle_has(const struct bundle *bundle, const char *pattern);
/* Opens a regular file by a name that may be hostile. The caller closes file->fd. */
int bundle_open(const struct bundle *bundle, const char *name, struct file_range *file, struct err *err);

/* If the tar file holds nothing but one disk image, as cloud images come, returns that member. */
const struct member *bundle_only_disk(const struct bundle *bundle);
/* Writes that disk image to an empty file, with its holes. */
int bundle_extract_disk(const struct bundle *bundle, int out_fd, struct err *err);
